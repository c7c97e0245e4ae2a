"""The CNN paper's four representations, from WAV files, beside a librosa loop."""

import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile

from kws_jax.config_file import read_config
from kws_jax.data.batch import Example
from kws_jax.data.clips import Clip
from kws_jax.data.prefetch import prefetch
from kws_jax.data.utterance import Utterance
from kws_jax.features.keyword_front_end import KeywordFrontEnd
from kws_jax.features.representations import Spectrogram
from kws_jax.training.runtime import start_runtime
from kws_jax.training.stored_features import StoredFeatures

_CLIPS, _BATCH = 512, 32


def _librosa(own: Spectrogram, path: Path) -> np.ndarray:
    samples, rate = librosa.load(path, sr=own.sample_rate)
    framing = {"n_fft": own.fft_samples, "hop_length": own.hop_samples, "pad_mode": "reflect"}
    is_db = own.representation.endswith("db")
    if own.representation.startswith("mel"):
        found = librosa.feature.melspectrogram(
            y=samples, sr=rate, n_mels=own.mel_bands, power=1 + is_db, **framing
        )
    else:
        found = np.abs(librosa.stft(samples, **framing))
    return (librosa.amplitude_to_db(found) if is_db else found).T


def _ours(features: StoredFeatures, examples: list[Example]) -> Iterator[Any]:
    """As a run's first epoch computes them."""

    def batch(start: int) -> list[Any]:
        return [*map(features, examples[start : start + _BATCH])]

    return itertools.chain.from_iterable(prefetch(batch, range(0, len(examples), _BATCH)))


def _seconds(features: Iterator[np.ndarray]) -> float:
    started = time.perf_counter()
    for _ in features:
        pass
    return time.perf_counter() - started


def compare(rounds: int) -> Iterator[dict]:
    """On one-second clips at 16 kHz, as Speech Commands has them, which both sides resample."""
    start_runtime()
    with tempfile.TemporaryDirectory() as scratch:
        paths, rng = [Path(scratch, f"{i}.wav") for i in range(_CLIPS)], np.random.default_rng(0)
        for path in paths:
            soundfile.write(path, rng.normal(0, 0.1, 16_000), 16_000)
        for name in "mel_db", "mel_amplitude", "stft_db", "stft_amplitude":
            config = read_config("cnn_kws:paper", {"features.representation": name})
            own = (front_end := KeywordFrontEnd.from_config(config, 1)).spectrogram
            clips = (
                Clip(Utterance(p, "", ""), own.sample_rate, None, own.sample_rate) for p in paths
            )
            examples = [Example(index, clip, ()) for index, clip in enumerate(clips)]
            ours = functools.partial(_ours, StoredFeatures(front_end, held_bytes=0), examples)
            peer = functools.partial(map, functools.partial(_librosa, own), paths)
            one, other = next(ours()), next(peer())
            if np.abs(one - other).max() > 1e-3 * np.ptp(other):
                sys.exit(f"librosa gives another {name}.")
            turns = [(_seconds(ours()), _seconds(peer())) for _ in range(rounds)]
            mine, theirs = 1e3 * np.median(turns, 0) / _CLIPS
            yield {
                "representation": f"`{name}`",
                "kws_jax, ms a clip": f"{mine:.2f}",
                "librosa": f"{theirs:.2f}",
                "ratio": f"{theirs / mine:.1f}",
            }
