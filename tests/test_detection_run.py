"""From a folder of words to a detector and its exports, through the commands that users type."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from conftest import RATE, STORED_RUNS, beeps, read_json, write_manifest, write_words
from processes import assert_same_bits

import kws_jax
from kws_jax import cli
from kws_jax.experiments.detection import Detection
from kws_jax.inference.windows import window_scorer

EXAMPLE = Path(__file__).parents[1] / "examples/onnx_detector.py"
WORDS = {"up": "ab", "down": "ba", "other": "மம"}
TALK = "aaa", "bb", "மaம", "bம", "a", "மb"


def recorded(samples, rng):
    """With the hiss that the training clips have."""
    return samples + rng.normal(0, 0.003, len(samples))


def talk(rng, phrases):
    parts = [np.pad(beeps(rng.choice(TALK)), (0, 6000)) for _ in range(phrases)]
    return recorded(np.concatenate(parts), rng)


def write_talk(folder, seed, count):
    rng = np.random.default_rng(seed)
    rows = [{"audio_filepath": f"{index}.wav", "text": "some talk"} for index in range(count)]
    write_manifest(folder / "train.jsonl", [rows[0] | {"text": "wake up"}, *rows[1:]])
    for row in rows:
        soundfile.write(folder / row["audio_filepath"], talk(rng, 5), RATE)
    return folder


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    words = tmp_path_factory.mktemp("words")
    for split, clips in ("train", 16), ("dev", 4), ("test", 5):
        write_words(words / split, WORDS, clips)
    settings = {
        "data.path": words,
        "data.words": "up,down",
        "data.negatives": write_talk(tmp_path_factory.mktemp("talk"), 0, 20),
        "data.window_seconds": 0.75,
        "features.hop_samples": 320,
        "augment.frequency_masks": 0,
        "augment.time_masks": 0,
        "model.channels": 8,
        "train.batch_size": 16,
        "train.max_steps": 400,
    }
    return ["train", "--config=resnet_kws", *(f"--config.{k}={v}" for k, v in settings.items())]


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert cli.main([*command, f"--workdir={folder}"]) == 0
    return folder


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """(its file, the time at which each keyword ends). The last one ends the recording."""
    rng, parts, ends = np.random.default_rng(1), [], []
    for word in "up", "down", "down", "up":
        parts += [talk(rng, 3), recorded(beeps(WORDS[word]), rng)]
        ends.append((word, sum(map(len, parts)) / RATE - 0.06))
        parts.append(recorded(np.zeros(6000), rng))
    path = tmp_path_factory.mktemp("recording") / "talk.wav"
    soundfile.write(path, np.concatenate(parts[:-1]), RATE)
    return path, ends


def printed_events(text):
    return [(float(t), word, float(s)) for t, word, s in map(str.split, text.splitlines())]


def piped(arguments, path):
    pcm = soundfile.read(path, dtype="int16")[0].tobytes()
    done = subprocess.run([sys.executable, *arguments], input=pcm, capture_output=True, check=True)
    return printed_events(done.stdout.decode())


def test_each_keyword_gives_one_timely_event_and_talk_gives_none(run, recording, capsys):
    path, ends = recording
    assert cli.main(["detect", str(run), str(path)]) == 0
    events = printed_events(capsys.readouterr().out)
    assert [word for _, word, _ in events] == [word for word, _ in ends]
    assert all(abs(event[0] - end) < 0.3 for event, (_, end) in zip(events, ends, strict=True))
    assert piped(["-m", "kws_jax", "detect", run, "-"], path) == events


def test_a_streamed_window_scores_what_it_scores_as_a_clip(run, recording):
    model, (samples, _) = kws_jax.load(run), soundfile.read(recording[0], dtype="float32")
    window, hop = model.detector_settings.window_samples, 1234
    score = window_scorer(model.task, model.variables)
    streamed = score(samples, hop)
    clips = [samples[index * hop :][:window] for index in range(len(streamed))]
    np.testing.assert_array_equal(streamed, [score(clip, hop)[0] for clip in clips])
    confidences = [own["confidence"] for own in model.predict_details(clips, RATE)]
    np.testing.assert_allclose(streamed.max(1), confidences, atol=1e-4)


def test_the_run_stores_its_threshold_and_the_hours_behind_each_rate(run, tmp_path):
    results = read_json(run / "results.json")
    found, negatives = results["detection"], results["data"]["negatives"]
    assert kws_jax.load(run).threshold == found["threshold"] == found["test"]["threshold"]
    assert negatives["with_keyword"] == 1
    assert found["dev"]["negative_hours"] == pytest.approx(negatives["hours"]["dev"], rel=0.02)
    assert (found["test"]["keywords"], found["test"]["repeated_events"]) == (10, 0)
    assert len((run / "hard_negatives.jsonl").read_text().splitlines()) == 3
    assert cli.main(["report", str(run), "--output", str(tmp_path / "report.html")]) == 0
    assert "false accepts" in (tmp_path / "report.html").read_text("utf-8")


def test_evaluate_counts_the_false_accepts_that_detect_gives(run, tmp_path, capsys):
    model, rng = kws_jax.load(run), np.random.default_rng(2)
    keyword = recorded(np.pad(beeps("ab"), (0, RATE)), rng)
    untranscribed = np.concatenate([talk(rng, 4), keyword, talk(rng, 4)])
    soundfile.write(path := tmp_path / "radio.wav", untranscribed, RATE)
    given = [str(run), model.config.data.path, "--negatives", str(path), "--json"]
    assert cli.main(["evaluate", *given]) == 0
    found = json.loads(capsys.readouterr().out)["detection"]
    assert found["false_accepts"] == len(model.detect(untranscribed, RATE)) == 1
    assert found["false_accepts_per_hour"] == pytest.approx(3600 * RATE / len(untranscribed), 0.02)
    assert found["misses"] == read_json(run / "results.json")["detection"]["test"]["misses"]


def test_a_model_that_has_heard_no_talk_is_refused_as_a_detector(recording, capsys):
    assert cli.main(["detect", str(STORED_RUNS / "bcresnet"), str(recording[0])]) == 1
    assert "--config.data.negatives" in capsys.readouterr().err


def test_a_resume_keeps_the_hard_negatives(command, tmp_path, monkeypatch):
    command = [*command, "--config.train.max_steps=20", "--config.train.checkpoint_every=4"]
    assert cli.main([*command, f"--workdir={tmp_path / 'straight'}"]) == 0
    mine, calls = Detection._hard_starts, []

    def interrupted_once(*arguments):
        calls.append(arguments[-1])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return mine(*arguments)

    monkeypatch.setattr(Detection, "_hard_starts", interrupted_once)
    assert [cli.main([*command, f"--workdir={tmp_path / 'cut'}"]) for _ in "12"] == [130, 0]
    assert calls == [6, 11, 16, 16]
    assert_same_bits(tmp_path / "straight", tmp_path / "cut", 20)


def test_the_onnx_example_gives_the_events_of_detect(run, recording, tmp_path):
    exported = tmp_path / "detector.onnx"
    assert cli.main(["export", str(run), str(exported)]) == 0
    expected = kws_jax.load(run).detect(*soundfile.read(recording[0]))
    found = piped([EXAMPLE, exported], recording[0])
    assert len(found) == len(expected) == 4
    for event, own in zip(found, expected, strict=True):
        assert event == pytest.approx(tuple(own), abs=0.006)


def test_int8_is_quantised_and_measured_beside_the_model(run, tmp_path, capsys):
    assert cli.main(["export", str(run), str(path := tmp_path / "8.onnx"), "--int8", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["model"] == read_json(run / "results.json")["test"]
    assert found["export"]["loss"] != found["model"]["loss"]
    assert found["export"]["accuracy"] > 0.8
    assert found["metadata"]["threshold"] == found["detection"]["threshold"]
    assert onnx.TensorProto.INT8 in {own.data_type for own in onnx.load(path).graph.initializer}
