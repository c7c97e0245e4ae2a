"""Keyword runs and the keyword study, through the commands that users type."""

import json
import shutil

import jax
import numpy as np
import pytest
import soundfile
from conftest import RATE, beeps, read_json, write_words

import kws_jax
from kws_jax import cli
from kws_jax.experiments import study as study_module

WORDS = {"Lights On": "ab", "ஒன்று": "ba", "other": "மம", "another": "aa"}
SMALL_FEATURES = [
    "--config.data.window_seconds=0.5",
    "--config.features.sample_rate=8000",
    "--config.features.fft_samples=128",
    "--config.features.window_samples=128",
    "--config.features.hop_samples=128",
    "--config.features.mel_bands=16",
    "--config.train.batch_size=8",
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    for split, clips in ("train", 16), ("dev", 4), ("test", 5):
        write_words(folder / split, WORDS, clips)
    return folder


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {
        "data.path": corpus,
        "data.words": "lights on,ஒன்று",
        "data.window_seconds": 0.6,
        "features.hop_samples": 320,
        "model.tau": 1,
        "train.batch_size": 16,
        "train.max_steps": 400,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert cli.main(["train", "--config=bcresnet_kws", f"--workdir={folder}", *flags]) == 0
    return folder


def test_the_run_learns_and_describes_itself(run):
    results = read_json(run / "results.json")
    counts = {word: about["count"] for word, about in results["test"]["words"].items()}
    assert counts == {"Lights On": 5, "ஒன்று": 5, "_unknown_": 10, "_silence_": 5}
    assert results["test"]["accuracy"] > 0.9
    assert results["protocol"]["name"] == "custom, 2-word with unknown and silence"
    assert set(kws_jax.load(run).variables) == {"params", "batch_stats"}
    assert (run / "confusion_matrix.svg").exists() and not (run / "architecture.json").exists()


def test_evaluate_prints_the_runs_test_score(run, corpus, capsys):
    assert cli.main(["evaluate", str(run), str(corpus), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == read_json(run / "results.json")["test"]
    assert cli.main(["evaluate", str(run), str(corpus)]) == 0
    assert "     10  _unknown_\n" in capsys.readouterr().out


def test_a_folder_without_splits_is_scored_whole_and_a_bad_clip_counts_as_wrong(run, tmp_path):
    corpus = write_words(tmp_path, {"lights on": "ab", "new": "மம"}, clips=2, seed=3)
    (corpus / "new" / "bad.wav").write_text("x")
    scores = kws_jax.load(run).evaluate(corpus)
    assert (scores["count"], scores["unreadable"], scores["accuracy"]) == (5, 1, 0.8)


def test_predict_finds_the_word_in_any_recording(run, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("late.flac", "early.wav", "nothing.wav")]
    late = np.pad(beeps("ab", 48000), (4 * 48000, 9000))
    soundfile.write(paths[0], np.stack([late] * 2, 1), 48000)
    soundfile.write(paths[1], np.pad(beeps("ba"), (0, 3 * RATE)), RATE)
    soundfile.write(paths[2], np.zeros(2 * RATE), RATE)
    words = ["Lights On", "ஒன்று", "_silence_"]
    assert cli.main(["predict", str(run), *paths]) == 0
    assert capsys.readouterr().out.splitlines() == list(map("{}\t{}".format, paths, words))
    assert cli.main(["predict", "--json", str(run), *paths]) == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [row["word"] for row in rows] == words and all(0.25 < r["confidence"] < 1 for r in rows)

    model = kws_jax.load(run)
    assert model.predict((late * 2**15).astype(np.int16), 48000) == "Lights On"
    (alone,) = model.predict_details([soundfile.read(paths[1])[0]], RATE)
    assert alone["confidence"] == pytest.approx(rows[1]["confidence"], abs=1e-4)


def test_the_study_resumes_and_continues_the_best_on_dev(corpus, tmp_path, monkeypatch, capsys):
    flags = ["--config=cnn_kws:paper", f"--config.data.path={corpus}", *SMALL_FEATURES]
    folder, prepared, prepare = tmp_path / "study", [], study_module.prepare
    command = ["study", "keywords", *flags, "--config.train.epochs=2", f"--workdir={folder}"]
    command += ["--more-epochs=3", "--vocabulary-sizes=4,2", "--json"]

    def interrupted_once(config, *arguments):
        prepared.append(config)
        if len(prepared) == 3:
            raise KeyboardInterrupt
        return prepare(config, *arguments)

    monkeypatch.setattr(study_module, "prepare", interrupted_once)
    assert cli.main(command) == 130
    assert cli.main(command) == cli.main(command) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    runs = {name: read_json(folder / name / "results.json") for name in summary["test_accuracy"]}
    assert len(prepared) - 1 == len(runs) == 4 + 1 + 3

    four = list(runs)[:4]
    best = max(four, key=lambda name: (runs[name]["dev"]["accuracy"], -runs[name]["dev"]["loss"]))
    assert [runs[name]["steps"] for name in (best, f"{best}-continued")] == [16, 40]
    assert runs["bilstm-2-words"]["test"]["count"] == runs["cnn-2-words"]["test"]["count"] == 10
    row = (folder / "table_1.csv").read_text("utf-8-sig").splitlines()[1]
    assert row.startswith("mel_db,2,") and row.endswith(",85.2,84.3")
    assert f"{100 * runs['mel_db']['test']['accuracy']:.1f} (" in row
    assert all((folder / name).stat().st_size for name in ("spectrograms.svg", "vocabulary.tex"))

    straight = [f"--config.features.representation={best}", "--config.train.epochs=5"]
    assert cli.main(["train", *flags, *straight, f"--workdir={tmp_path / 'straight'}"]) == 0
    shutil.rmtree(folder / f"{best}-continued/checkpoints/16")  # Only this run validated there.
    jax.tree.map(
        np.testing.assert_array_equal,
        kws_jax.load(folder / f"{best}-continued").variables,
        kws_jax.load(tmp_path / "straight").variables,
    )

    lacking = write_words(tmp_path / "lacking", {"other": "மம", "never heard": "b"}, clips=1)
    scores = kws_jax.load(folder / best).evaluate(lacking)
    assert scores["outside_vocabulary"] == 1 and scores["words"]["never heard"]["recall"] == 0
