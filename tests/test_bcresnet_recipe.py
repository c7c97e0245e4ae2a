"""What `bcresnet_kws:paper` takes from its authors' code."""

import dataclasses

import jax
import numpy as np
from conftest import RATE, read_json, write_words

from kws_jax import cli
from kws_jax.config_file import read_config
from kws_jax.features.keyword_front_end import KeywordFrontEnd
from kws_jax.tasks.keywords import KeywordTask


def test_silence_is_redrawn_and_samples_are_clamped():
    class Waveforms:
        sample_rate = RATE

        def compute_features(self, samples, bin_gains):
            return samples

    front_end = KeywordFrontEnd.from_config(read_config("bcresnet_kws:paper"), window_seconds=0.25)
    front_end = dataclasses.replace(front_end, spectrogram=Waveforms())
    samples, keys = np.full((200, RATE // 4), 0.99), jax.random.split(jax.random.key(0), 200)
    is_silence = np.arange(200) < 100
    waveforms = front_end.augmented(
        samples, np.full(200, RATE // 4), keys, np.full(RATE, 0.5), is_silence
    )
    gains = np.sort(waveforms[:100].mean(1) / 0.5)
    np.testing.assert_allclose(gains, np.linspace(0, 1, 100), atol=0.15)
    assert waveforms[100:].max() == 1 and waveforms[100:].max(1).min() >= 0.99


def test_the_last_step_is_tested_although_dev_gets_worse(tmp_path, monkeypatch):
    errors = iter(np.linspace(0, 1, 100))
    monkeypatch.setattr(KeywordTask, "error", lambda self, scores: float(next(errors)))
    settings = {
        "data.path": write_words(tmp_path / "words", {"yes": "a", "no": "b"}),
        "data.words": "yes,no",
        "features.hop_samples": 1600,
        "model.name": "bilstm",  # It compiles sooner.
        "model.lstm_layers": 1,
        "model.lstm_cells": 4,
        "train.batch_size": 4,
        "train.max_steps": 4,
        "train.validate_every": 1,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    run = tmp_path / "run"
    assert cli.main(["train", "--config=bcresnet_kws:paper", f"--workdir={run}", *flags]) == 0
    results = read_json(run / "results.json")
    assert (results["best_step"], results["protocol"]["checkpoint"]) == (4, "last step")
