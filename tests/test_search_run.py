"""From data to a fixed keyword model, and the controls, through the commands that users type."""

import json
import re
import shutil

import jax
import numpy as np
import pytest
from conftest import RATE, beeps, read_json, write_words

import kws_jax
from kws_jax import cli
from kws_jax.architecture_file import read_architecture
from kws_jax.experiments import phase
from kws_jax.experiments.searching import layer_costs
from kws_jax.training.metrics_log import read_alpha, read_metrics

BUDGET = 60_000
SETTINGS = {
    "model.nodes": 1,
    "model.channels": 6,
    "model.stem_strides": "((2,2),)",
    "model.cell_pools": "((2,2),(2,2))",
    "model.widening": 1.5,
    "model.candidates": "conv_3x3,time_conv_3,skip,zero",
    "search.max_multiplies": BUDGET,
    "search.max_parameter_free": 1,
    "search.length_share": 0.5,
    "features.mel_bands": 16,
    "data.window_seconds": 0.5,
    "augment.speed_percent": 0,
    "augment.time_masks": 0,
    "augment.frequency_masks": 0,
    "augment.equaliser_db": 0,
    "train.optimizer": "adamw",
    "train.batch_size": 8,
    "train.epochs": 30,
}


def command(words, corpus, folder, **changes):
    settings = SETTINGS | {"data.path": corpus} | changes
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return cli.main([*words, "--config=darts_kws", f"--workdir={folder}", *flags])


def train(corpus, run, **changes):
    return command(["train"], corpus, run, **changes)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    for split, clips in ("train", 16), ("dev", 3), ("test", 4):
        write_words(folder / split, ["aa", "bb", "மம"], clips)
    return folder


@pytest.fixture(scope="module")
def study(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert command(["study", "search", "--seeds=0,1", "--random=1"], corpus, folder) == 0
    return folder


@pytest.fixture(scope="module")
def run(study):
    return study / "searched-0"


def test_the_runs_model_is_the_derived_network_and_holds_only_what_was_chosen(run, corpus, capsys):
    results, mixed = read_json(run / "results.json"), read_json(run / "search/results.json")
    assert results["test"]["accuracy"] > 0.8 and results["protocol"]["network"] == "fixed"
    assert results["mixed"] == mixed["test"] and mixed["steps"] < results["steps"]
    assert results["multiplies"] == mixed["derived_multiplies"] <= BUDGET < mixed["multiplies"]
    assert results["params"] == mixed["derived_params"]

    model, edges = kws_jax.load(run), read_json(run / "architecture.json")["edges"]
    assert set(model.variables) == {"params", "batch_stats"}
    learned = {
        f"cell_{e['cell']}_edge_0_1_{e['operation']}" for e in edges if "conv" in e["operation"]
    }
    assert {name for name in model.variables["params"]["cells"] if "edge" in name} == learned
    assert results["parameter_free_share"] == 1 - len(learned) / 2
    assert model.predict(beeps("bb"), RATE) == "bb"
    assert "alpha" in kws_jax.load(run / "search").variables
    assert cli.main(["evaluate", str(run), str(corpus), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == results["test"]


def test_a_run_stopped_between_its_phases_resumes_to_the_same_bits(run, corpus, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints")
    assert train(corpus, copy) == 0
    assert read_json(copy / "results.json") == read_json(run / "results.json")
    jax.tree.map(np.testing.assert_array_equal, *(kws_jax.load(r).variables for r in (run, copy)))


def test_a_longer_run_keeps_the_architecture_that_it_began_to_retrain(run, corpus, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert train(corpus, copy, **{"train.epochs": 32}) == 0
    before, after = (read_json(folder / "results.json") for folder in (run, copy))
    assert after["steps"] > before["steps"] and after["mixed"] == before["mixed"]
    assert read_metrics(copy / "search") == read_metrics(run / "search")


def test_fine_tuning_starts_from_the_searchs_weights(corpus, tmp_path, monkeypatch):
    starts, original = [], phase.Loop.run

    def noting_the_start(loop, state, pauses):
        starts.append(jax.tree.map(np.array, state.variables["params"]))
        original(loop, state, pauses)

    monkeypatch.setattr(phase.Loop, "run", noting_the_start)
    assert train(corpus, tmp_path, **{"search.fine_tune": True}) == 0
    searched = kws_jax.load(tmp_path / "search").variables["params"]
    searched["cells"] = {name: searched["cells"][name] for name in starts[1]["cells"]}
    jax.tree.map(np.testing.assert_array_equal, starts[1], searched)


def test_a_narrow_search_is_steered_by_the_budget_at_full_width(corpus, tmp_path, capsys):
    assert train(corpus, tmp_path / "run", **{"search.max_multiplies": 1}) == 1
    least = int(re.search(r"takes ([\d,]+)", capsys.readouterr().err)[1].replace(",", ""))
    narrow = {"search.channel_share": 0.5, "search.retrain": False, "train.epochs": 10}
    assert train(corpus, tmp_path / "run", **narrow, **{"search.max_multiplies": least}) == 0
    for weights in read_alpha(tmp_path / "run")[-1]["edges"].values():
        assert weights["conv_3x3"] < weights["skip"] > weights["time_conv_3"]
    model, results = kws_jax.load(tmp_path / "run"), read_json(tmp_path / "run/results.json")
    assert model.variables["params"]["cells"]["stem_0"]["conv"]["bias"].shape == (3,)
    derived = model.task.with_architecture(read_architecture(tmp_path / "run"))
    assert derived.architecture.layout.channels == 6 and results["derived"]["count"]
    multiplies = sum(layer_costs(derived)["multiplies"].values())
    assert results["derived_multiplies"] == multiplies == least
    fixed = {"init_from": tmp_path / "run", "model.architecture": tmp_path / "run"}
    assert train(corpus, tmp_path / "adapted", **fixed) == 1
    assert "do not fit a derived network" in capsys.readouterr().err


def test_the_architecture_trains_on_another_corpus(run, tmp_path, capsys):
    other, again = write_words(tmp_path / "other", ["aa", "bம"]), tmp_path / "again"
    fixed = {"model.architecture": run / "architecture.json"}
    assert train(other, again, **fixed) == 0
    assert kws_jax.load(again).task.architecture == kws_jax.load(run).task.architecture
    results = read_json(again / "results.json")
    assert results["test"]["accuracy"] > 0.8 and "mixed" not in results
    assert not (again / "search").exists() and results["data"]["train"]["held_out"] == 0

    assert train(other, again, **{"model.architecture": again}) == 0  # The same, moved.
    edited = read_json(again / "architecture.json")
    edited["edges"][0]["operation"] = "max_pool_3x3"
    (tmp_path / "edited.json").write_text(json.dumps(edited))
    for changes in {"model.architecture": tmp_path / "edited.json"}, {}:
        assert train(other, again, **changes) == 1
        assert "a run of another model.architecture" in capsys.readouterr().err


def test_the_study_compares_derived_with_random_networks_and_resumes(study, corpus):
    errors = read_json(study / "study.json")["errors"]
    results = [read_json(study / f"searched-{seed}/results.json") for seed in (0, 1)]
    for group, field in ("derived", "test"), ("mixed", "mixed"):
        wrong = [1 - own[field]["accuracy"] for own in results]
        expected = {"mean": np.mean(wrong), "deviation": np.std(wrong, ddof=1)}
        assert errors[group]["test"] == pytest.approx(expected)
    random = read_json(study / "random-0/results.json")
    assert random["multiplies"] <= BUDGET and random["steps"] == results[0]["steps"]
    assert "| random | 1 |" in (study / "study.md").read_text("utf-8")

    written = (study / "random-0/results.json").stat().st_mtime_ns
    assert command(["study", "search", "--seeds=0,1", "--random=1"], corpus, study) == 0
    assert (study / "random-0/results.json").stat().st_mtime_ns == written


def test_the_report_shows_the_search_behind_a_retrained_run(run, tmp_path):
    assert cli.main(["report", str(run), f"--output={tmp_path / 'page.html'}"]) == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(words in page for words in ("alpha moved", "cell 1, node 0 to node 1", "Cell 1"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"search.max_multiplies": 100}, "search.max_multiplies=100 is too small: the cheapest"),
        ({"search.max_params": 100}, "search.max_params=100 is too small"),
        ({"search.channel_share": 0.5, "search.fine_tune": True}, "weights of full width"),
        ({"model.candidates": "conv_5x5"}, "search.max_multiplies=60,000 is too small"),
        (
            {"model.candidates": "conv_5x5,skip", "search.max_parameter_free": 0.2},
            "fits search.max_multiplies=60,000 and search.max_parameter_free=0.2",
        ),
        ({"model.candidates": "zero"}, "needs more than zero"),
        ({"model.architecture": "nowhere.json"}, "There is no architecture nowhere.json"),
        ({"search.retrain": False, "search.fine_tune": True}, "needs search.retrain"),
    ],
)
def test_an_impossible_search_is_refused_before_it_starts(changes, cause, corpus, tmp_path, capsys):
    assert train(corpus, tmp_path / "run", **changes) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()
