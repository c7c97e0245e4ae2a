"""Every kind of network, with random weights, in ONNX and in JAX's format."""

import json

import jax
import numpy as np
import onnxruntime
import pytest
from conftest import STORED_RUNS, TINY, random_variables

from kws_jax import cli
from kws_jax.config_file import read_config
from kws_jax.inference.export import onnx_file
from kws_jax.inference.export.signature import signature
from kws_jax.inference.model import Model, load
from kws_jax.models.candidates import CANDIDATES
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask

SHORT_FFT = {f"features.{size}_samples": 256 for size in ("fft", "window", "hop")}
EVERY_CANDIDATE = {"model.candidates": ",".join(CANDIDATES), "model.nodes": 1}
KEYWORD_MODELS = {
    "bcresnet": ("bcresnet_kws", {"model.tau": 1}),
    "cnn": ("cnn_kws:paper", {"features.mel_bands": 24}),
    "cnn on an STFT": ("cnn_kws", SHORT_FFT | {"features.representation": "stft_amplitude"}),
    "resnet": ("resnet_kws", {"model.channels": 6}),
    "bilstm": ("cnn_kws", {"model.name": "bilstm", "model.lstm_cells": 8}),
    "mixed": ("darts_kws", EVERY_CANDIDATE | {"model.cell_pools": ((2, 2),), "model.channels": 4}),
    "derived": ("darts_kws", {"model.architecture": "kws_small"}),
}
RECOGNISERS = {
    "vgg": ("vgg_asr", {"model.channels": 4, "model.lstm_cells": 8, "features.pitch": True}),
    "mixed": ("darts_asr", TINY | EVERY_CANDIDATE),
}


def lively(path, array):
    """So that the input reaches the scores, and does not saturate them."""
    if "kernel" in path[-1].key:
        return array * np.float32(3.7 / np.sqrt(np.prod(array.shape[:-1])))
    return array / 10 + (path[-1].key in ("scale", "var"))


def in_onnx(config, task, rng):
    variables = jax.tree.map_with_path(lively, random_variables(task.init, rng))
    model_signature = signature(Model(config, task, variables, 0, record=None, run_directory=None))
    return variables, onnx_file.runner(
        onnx_file.with_metadata(onnx_file.float_model(model_signature), {})
    )


@pytest.mark.parametrize("name", KEYWORD_MODELS)
@jax.default_matmul_precision("highest")
def test_a_keyword_model_gives_the_same_scores_in_onnx(name, rng):
    config = read_config(*KEYWORD_MODELS[name])
    task = KeywordTask.from_config(config, ["a", "b", "c"], 0.5)
    variables, exported = in_onnx(config, task, rng)
    windows = rng.normal(0, 0.01, (3, task.front_end.window_samples)).astype(np.float32)
    windows[1] = np.sin(np.arange(windows.shape[1]) * 0.3) / 2 + windows[1] / 10
    windows[2, :2000] = 0
    expected = jax.jit(task.logits)(variables, windows, np.full(3, windows.shape[1]))
    found = np.log(exported(windows))
    np.testing.assert_allclose(found, jax.nn.log_softmax(expected), rtol=1e-3, atol=1e-4)
    assert not np.allclose(found[0], found[1], atol=1e-3)


@pytest.mark.parametrize("name", RECOGNISERS)
def test_a_recogniser_gives_the_same_scores_at_any_length(name, rng):
    config = read_config(*RECOGNISERS[name])
    task = CtcTask.from_config(config, {"xx": "abc"})
    variables, exported = in_onnx(config, task, rng)
    lengths = np.array([1, 639, 640, 641, 5000, 12_345])
    tone = np.sin(np.cumsum(np.linspace(0.04, 0.1, task.padded_length(12_345))))
    padded = 0.3 * tone + rng.normal(0, 0.01, (len(lengths), len(tone)))
    padded = np.where(np.arange(len(tone)) < lengths[:, None], padded, 0).astype(np.float32)
    logits, counts = jax.jit(task.logits)(variables, padded, lengths)
    for row, length in enumerate(lengths):
        expected = jax.nn.log_softmax(logits[row, 0, : counts[row]])
        np.testing.assert_allclose(exported(padded[row, None, :length])[0], expected, atol=2e-3)


def test_the_file_describes_the_chosen_language(tmp_path):
    run, path = STORED_RUNS / "mixed_recogniser", tmp_path / "ta.onnx"
    assert cli.main(["export", str(run), str(path), "--language", "ta"]) == 0
    session = onnxruntime.InferenceSession(path)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (about["language"], about["sample_rate"], about["format_version"]) == ("ta", 16000, 1)
    assert about["labels"] == ["", *load(run).task.characters[1].characters]
    (scores,) = session.run(None, {"samples": np.zeros((2, 9 * about["frame_samples"]), "f")})
    assert scores.shape == (2, 9, len(about["labels"]))


def test_a_jax_export_serves_without_the_package(tmp_path, rng):
    run, path = STORED_RUNS / "derived_keywords", tmp_path / "words.jax"
    assert cli.main(["export", str(run), str(path)]) == 0
    about = json.loads((tmp_path / "words.jax.json").read_text("utf-8"))
    windows = rng.normal(0, 0.1, (3, about["window_samples"])).astype(np.float32)
    scores = jax.export.deserialize(bytearray(path.read_bytes())).call(windows)
    expected = load(run).predict_details(windows, about["sample_rate"])
    np.testing.assert_allclose(scores.max(1), [own["confidence"] for own in expected], atol=1e-4)
    assert [about["labels"][i] for i in scores.argmax(1)] == [own["word"] for own in expected]


def test_an_export_that_drifts_is_not_written(tmp_path, monkeypatch, capsys):
    runner = onnx_file.runner
    monkeypatch.setattr(onnx_file, "runner", lambda model: lambda x: runner(model)(x) + 0.01)
    assert cli.main(["export", str(STORED_RUNS / "cnn"), str(tmp_path / "words.onnx")]) == 1
    assert "differ from the model's" in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("run", "arguments", "cause"),
    [
        ("cnn", ["model.tflite"], ".onnx or .jax"),
        ("vgg_recogniser", ["model.onnx", "--int8"], "for keyword models"),
        ("mixed_recogniser", ["model.onnx"], "language"),
    ],
)
def test_what_cannot_be_exported_gets_one_line(run, arguments, cause, tmp_path, capsys):
    output, *options = arguments
    assert cli.main(["export", str(STORED_RUNS / run), str(tmp_path / output), *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
