"""Pretraining, adaptation, language models and the report, through the commands that users type.

The languages give the same three tones different spellings, so a wrong head cannot go unnoticed.
"""

import json
import shutil

import jax
import numpy as np
import pytest
import soundfile
from conftest import RATE, TINY, beeps, corpus_at, read_json, write_beep_corpus

import kws_jax
from kws_jax import cli
from kws_jax.decoding.ngram import read_arpa
from kws_jax.errors import UserError
from kws_jax.training.metrics_log import read_alpha, read_metrics

SPELLINGS = {"ta.in": "அஆஇ", "vi": "ộab", "new": "xba"}
SETTINGS = TINY | {"search.mode": "joint", "train.optimizer": "adamw", "train.max_steps": 4}


def train(corpora, run, **changes):
    settings = SETTINGS | {"data.path": corpora, "data.languages": "new"} | changes
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return cli.main(["train", "--config=darts_asr", f"--workdir={run}", *flags])


def printed(capsys, *command):
    capsys.readouterr()
    assert cli.main([*map(str, command), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *command):
    capsys.readouterr()
    assert cli.main(list(map(str, command))) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for (language, spelling), count in zip(SPELLINGS.items(), (48, 12, 12), strict=True):
        write_beep_corpus(folder / language, count, spelling=spelling, pause=0.25)
    return folder


@pytest.fixture(scope="module")
def run(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert train(corpora, folder, **{"data.languages": "ta.in,vi", "train.max_steps": 400}) == 0
    return folder


def test_each_language_has_its_own_head_and_metrics(run):
    results, params = read_json(run / "results.json"), kws_jax.load(run).variables["params"]
    assert [params[f"head_{name}"]["bias"].shape for name in ("ta.in", "vi")] == [(4,), (4,)]
    assert [(s["count"], s["cer"] < 0.1) for s in results["test"]["languages"].values()] == [
        (8, True)
    ] * 2
    assert results["data"]["train"]["languages"]["vi"]["repeats"] == pytest.approx(2, rel=0.1)
    assert {"dev_cer/vi", "dev_loss/ta.in"} < read_metrics(run)[-1].keys()
    last = read_alpha(run)[-1]
    assert last["step"] == 400 and sum(last["edges"]["cell_0_edge_0_1"].values()) == pytest.approx(
        1, abs=1e-3
    )


def test_predict_takes_a_language_and_asks_for_one(run, tmp_path, capsys):
    soundfile.write(file := tmp_path / "clip.wav", beeps("abம"), RATE)
    assert printed(capsys, "predict", run, file, "--language=vi")["text"] == "ộab"
    assert "ta.in, vi: choose one with --language" in refusal(capsys, "predict", run, file)
    assert "no language de, only: ta.in, vi" in refusal(
        capsys, "predict", run, file, "--language=de"
    )
    model = kws_jax.load(run, "ta.in", beam=4)
    assert (model.predict(beeps("ba"), RATE), model.predict(beeps("ba"), RATE, "vi")) == (
        "ஆஅ",
        "aộ",
    )
    with pytest.raises(UserError, match="choose one"):
        kws_jax.load(run).predict(beeps("ab"), RATE)


def test_evaluate_finds_each_folders_language(run, corpora, tmp_path, capsys):
    test = read_json(run / "results.json")["test"]
    assert printed(capsys, "evaluate", run, corpora) == test
    renamed, own = shutil.copytree(corpora / "vi", tmp_path / "talk"), test["languages"]["vi"]
    for data in [corpora / "vi"], [corpora, "--language=vi"], [renamed, "--language=vi"]:
        scores = printed(capsys, "evaluate", run, *data)
        assert (scores["count"], scores["loss"]) == (8, pytest.approx(own["loss"], abs=1e-4))
    assert "choose one with --language" in refusal(capsys, "evaluate", run, renamed)
    assert "no language new" in refusal(capsys, "evaluate", run, corpora, "--language=new")


def test_a_long_recording_gives_each_word_its_time(run, tmp_path, capsys):
    # These languages have no spaces, so each piece is one word.
    spoken = {2.0: "abமb", 17.5: "baமa", 400.0: "மbab"}
    samples = np.zeros(410 * RATE)
    for seconds, text in spoken.items():
        samples[int(seconds * RATE) :][: len(beeps(text))] = beeps(text)
    soundfile.write(tmp_path / "long.flac", samples, RATE)
    found = printed(capsys, "predict", run, tmp_path / "long.flac", "--language=vi")
    assert found["text"] == "ộaba aộbộ baộa"
    for word, seconds in zip(found["words"], spoken, strict=True):
        assert (word["start"], word["end"]) == pytest.approx((seconds, seconds + 0.75), abs=0.35)


def test_a_language_model_is_tuned_on_dev_and_used_on_request(run, corpora, tmp_path, capsys):
    run, command = shutil.copytree(run, tmp_path / "run"), [corpora, "--language=vi", "--lm"]
    assert "kws-jax lm makes one" in refusal(capsys, "evaluate", run, *command)
    record = printed(capsys, "lm", run, "--language=vi", "--unit=character")
    assert record["dev"]["lm"]["cer"] <= record["dev"]["greedy"]["cer"]
    assert printed(capsys, "evaluate", run, *command) == record["test"]["lm"]

    arpa = shutil.copy(run / "language_models/head_vi.arpa", tmp_path)
    given = printed(capsys, "lm", run, "--language=vi", f"--arpa={arpa}")
    assert given == record | {"source": "head_vi.arpa"}
    assert "choose one with --language" in refusal(capsys, "lm", run, f"--arpa={arpa}")
    assert "is not the corpus" in refusal(
        capsys, "lm", run, f"--data={write_other(corpora, tmp_path)}"
    )

    (text := tmp_path / "more.txt").write_text("Ba, ba!\r\n\r\n" + held_back(corpora), "utf-8-sig")
    printed(capsys, "lm", run, "--language=vi", f"--text={text}", "--unit=word")
    words = read_arpa(run / "language_models/head_vi.arpa").vocabulary
    assert "ba" in words and held_back(corpora) not in words

    shutil.copy(arpa, run / "language_models")
    insistent = record | {"weights": {"model": 0, "bonus": -100, "spelling": 0}}
    (run / "language_models/head_vi.json").write_text(json.dumps(insistent))
    assert printed(capsys, "evaluate", run, *command)["cer"] > 0.2


def held_back(corpora):
    splits = corpus_at(corpora / "vi").splits
    return max(
        {u.text for u in splits["test"]} - {u.text for u in splits["train"]},
        key=lambda t: (len(t), t),
    )


def write_other(corpora, tmp_path):
    other = shutil.copytree(corpora, tmp_path / "other")
    shutil.copy(corpora / "vi/test.jsonl", other / "vi/dev.jsonl")
    shutil.copy(corpora / "vi/dev.jsonl", other / "vi/test.jsonl")
    return other


@pytest.fixture(scope="module")
def adapted(run, corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    source = shutil.copytree(run, folder / "source")
    for adapt in "weights", "arch", "pruned":
        # So slow that the weights stay where they started.
        slow = {"train.learning_rate": 1e-7, "search.learning_rate": 1e-4}
        assert train(corpora, folder / adapt, init_from=source, adapt=adapt, **slow) == 0
    shutil.rmtree(source)
    return folder


def test_adaptation_starts_from_the_source_and_treats_alpha_as_asked(run, adapted):
    source = kws_jax.load(run)
    alpha = np.array(source.variables["alpha"]["cells"]["cell_0_edge_0_1"])
    models = {name: kws_jax.load(adapted / name) for name in ("weights", "arch", "pruned")}
    frozen, trained, pruned = (
        m.variables["alpha"]["cells"]["cell_0_edge_0_1"] for m in models.values()
    )
    assert np.array(frozen).tobytes() == alpha.tobytes()
    assert 0 < np.abs(trained - alpha).max() < 1e-3
    kept = np.sort(np.argsort(-alpha)[:3])
    np.testing.assert_allclose(pruned, alpha[kept], atol=1e-3)
    names = np.take(source.task.search_space.edges[0].candidates, kept).tolist()
    assert [*read_json(adapted / "pruned/architecture.json")["mixed_edges"][0]["weights"]] == names
    convolutions = {f"cell_0_edge_0_1_{name}" for name in names if "conv" in name}
    assert {n for n in models["pruned"].variables["params"]["cells"] if "edge" in n} == convolutions
    costs = [read_json(adapted / name / "results.json")["multiplies"] for name in models]
    assert costs[0] == costs[1] > costs[2]

    for model in models.values():
        jax.tree.map(
            lambda new, old: np.testing.assert_allclose(new, old, atol=1e-5),
            *(m.variables["params"]["encoder"] for m in (model, source)),
        )
    # The classes are blank, a, b, x here, and blank, a, b, ộ in vi.
    head, old = models["arch"].variables["params"]["head"], source.variables["params"]
    np.testing.assert_allclose(head["kernel"][:, 1:3], old["head_vi"]["kernel"][:, 1:3], atol=1e-5)
    blanks = [old[name]["bias"][0] for name in ("head_vi", "head_ta.in")]
    assert head["bias"][0] == pytest.approx(np.mean(blanks), abs=1e-5)


def test_an_adapted_run_resumes_without_its_source_but_not_from_another(adapted, corpora, capsys):
    same = {"adapt": "pruned", "train.learning_rate": 1e-7, "search.learning_rate": 1e-4}
    assert train(corpora, adapted / "pruned", init_from=adapted / "source", **same) == 0
    assert train(corpora, adapted / "pruned", init_from=adapted / "arch", **same) == 1
    assert "started from other weights" in capsys.readouterr().err
    assert train(corpora, adapted / "x", init_from=adapted / "arch", **{"model.nodes": 2}) == 1
    assert "use model.nodes=1 (not 2)" in capsys.readouterr().err


def test_the_report_compares_runs_and_overwrites_only_its_own_page(run, adapted, tmp_path, capsys):
    page = tmp_path / "pages/both.html"
    for _ in range(2):
        assert printed(capsys, "report", run, adapted / "arch", "-o", page) == {"path": str(page)}
    text = page.read_text("utf-8")
    assert text.count("<svg") == 2 + 2 * 3 and "ta.in, greedy" in text and "<del>" in text
    page.write_text("mine")
    assert "is not a report" in refusal(capsys, "report", run, "-o", page)
    assert "not a run folder" in refusal(capsys, "report", tmp_path)
