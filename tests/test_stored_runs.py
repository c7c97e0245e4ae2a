"""Runs that a release stored must open, whole, in this one."""

import shutil
from pathlib import Path

import pytest
from conftest import STORED_RUNS, read_json

import kws_jax
from kws_jax import cli
from kws_jax.config import with_changes
from kws_jax.data.corpus import read_corpus
from kws_jax.data.source import Source
from kws_jax.experiments.run import train_and_evaluate

RUNS = sorted(STORED_RUNS.parent.glob("*/*"))
ROOT = Path(__file__).parents[1]
MADE_SPLITS = ROOT / "tests/stored_made_splits"
BUILT_IN = Path(kws_jax.__file__).parent / "data/builtin"


def name_run(run):
    return f"{run.parent.name}-{run.name}"


def on_its_corpus(model):
    languages = getattr(model.task, "languages", ())
    return model.evaluate(BUILT_IN / ("digits" if languages else "commands"), ",".join(languages))


@pytest.mark.parametrize("run", RUNS, ids=name_run)
def test_a_stored_run_scores_what_it_scored(run):
    model, results = kws_jax.load(run), read_json(run / "results.json")
    assert on_its_corpus(model)["loss"] == pytest.approx(results["test"]["loss"], rel=1e-4)
    assert model.threshold == results.get("detection", {}).get("threshold")


@pytest.mark.parametrize("stored_run", RUNS, ids=name_run)
def test_a_stored_run_resumes(stored_run, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)  # A detector's negatives have a relative path.
    run = shutil.copytree(stored_run, tmp_path / "run")
    first_row = (run / "metrics.jsonl").read_text().splitlines()[0]
    config = with_changes(kws_jax.load(run).config, {"train.max_steps": 4})
    assert train_and_evaluate(config, run)["steps"] == 4
    assert (run / "metrics.jsonl").read_text().splitlines()[0] == first_row


def test_a_version_1_run_keeps_its_text_policy_and_made_splits(tmp_path):
    run = shutil.copytree(MADE_SPLITS / "run", tmp_path / "run")
    corpus, expected = MADE_SPLITS / "corpus.jsonl", read_json(run / "results.json")
    model = kws_jax.load(run)
    scores = model.evaluate(corpus)
    assert (scores["count"], scores["cer"]) == (expected["test"]["count"], expected["test"]["cer"])

    config = with_changes(model.config, {"data.path": str(corpus), "train.max_steps": 4})
    for _ in "migrated", "opened again":
        resumed = train_and_evaluate(config, run)
        assert resumed["data"]["dev"]["utterances"] == expected["data"]["dev"]["utterances"]
    current = read_corpus(Source.from_config(config))  # The control: today's rules differ.
    assert len(current.splits["test"]) != scores["count"] and "-" in current.splits["test"][0].text


def test_a_stored_language_model_decodes_as_it_did():
    run = STORED_RUNS / "vgg_recogniser"
    expected = read_json(run / "language_models/head.json")["test"]["lm"]
    assert on_its_corpus(kws_jax.load(run, lm=True))["cer"] == expected["cer"]


def test_stored_runs_make_a_report(tmp_path):
    assert cli.main(["report", *map(str, RUNS), "--output", str(tmp_path / "all.html")]) == 0
    assert all(run.name in (tmp_path / "all.html").read_text("utf-8") for run in RUNS)
