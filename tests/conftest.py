import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile

from kws_jax.data.corpus import read_corpus
from kws_jax.data.scoring_set import read_scoring_set
from kws_jax.data.source import Source

# Tiny networks do not repay the time that optimising their machine code takes.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
# On a GPU: share the device between workers, and skip autotuning.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] += " --xla_gpu_autotune_level=0"

STORED_RUNS = Path(__file__).parent / "stored_runs/1"
RATE = 16_000
PITCHES = {"a": 400, "b": 1100, "ம": 2500}
# Small enough that a step compiles in seconds.
TINY = {
    "model.nodes": 1,
    "model.channels": 4,
    "model.lstm_layers": 1,
    "model.lstm_cells": 24,
    "features.mel_bands": 16,
    "train.batch_size": 4,
    "train.learning_rate": 0.02,
}


def beeps(text, rate=RATE):
    """A language that a tiny network learns at once: each character is a tone."""
    time = np.arange(int(0.12 * rate)) / rate
    gap = np.zeros(int(0.06 * rate))
    tones = [0.3 * np.hanning(len(time)) * np.sin(2 * np.pi * PITCHES[c] * time) for c in text]
    return np.concatenate([gap, *(np.concatenate([tone, gap]) for tone in tones)])


def write_manifest(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def write_beep_corpus(folder, train=30, noise=0.0, spelling="abம", pause=0):
    """`spelling` has the characters that the three tones stand for. Odd rows have `pause`s."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    # Each file has its own gain, since audio that is in two splits is not trained on.
    for split, count, gain in ("train", train, 1), ("dev", 6, 1.01), ("test", 8, 1.02):
        rows = []
        for index in range(count):
            text = "".join(rng.choice(list(PITCHES), rng.integers(2, 5)))
            samples = np.pad(beeps(text), int(pause * RATE) * (index % 2))
            samples *= gain - index / 2000
            samples += np.random.default_rng(index).normal(0, noise, len(samples))
            soundfile.write(folder / f"{split}{index}.wav", samples, RATE)
            spelt = text.translate(str.maketrans("abம", spelling))
            rows.append({"audio_filepath": f"{split}{index}.wav", "text": spelt})
        write_manifest(folder / f"{split}.jsonl", rows)
    return folder


def write_words(folder, words, clips=12, speakers=0, seed=0):
    """A folder for each word, which is spelt in beeps or maps a name to its beeps."""
    rng = np.random.default_rng({"dev": 1, "test": 2}.get(folder.name, seed))
    for name, text in (words if isinstance(words, dict) else {w: w for w in words}).items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(clips):
            samples = np.pad(beeps(text), rng.integers(0, 800, 2)) * rng.uniform(0.3, 1)
            samples += rng.normal(0, 0.003, len(samples))
            stem = f"s{index % speakers}_nohash_{index}" if speakers else f"{index}"
            soundfile.write(folder / name / f"{stem}.wav", samples, RATE)
    return folder


def corpus_at(path, **choices):
    return read_corpus(Source(str(path), **choices))


def scored_at(path, **choices):
    (utterances,) = read_scoring_set(Source(str(path), **choices)).splits.values()
    return utterances


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def random_variables(init, rng):
    """No zero bias or mean, which could hide a leak from the padding."""
    variables = jax.tree.map(
        lambda shape: rng.normal(0, 0.3, shape.shape).astype(np.float32),
        jax.eval_shape(init, jax.random.key(0)),
    )
    return variables | {"batch_stats": jax.tree.map(np.exp, variables["batch_stats"])}


@pytest.fixture(autouse=True, scope="session")
def compile_each_step_once(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KWS_JAX_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "This starts servers, so it needs a network of its own: make test-cluster"


@pytest.fixture
def rng():
    return np.random.default_rng(0)
