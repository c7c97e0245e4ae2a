"""Background noise, for augmentation and for the silence class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kws_jax.data.audio import MAX_SECONDS, read_audio
from kws_jax.data.clips import Clip
from kws_jax.data.utterance import SPLITS, Utterance
from kws_jax.data.vocabulary import SILENCE
from kws_jax.errors import UserError

_MOST_SECONDS = 600  # The training share is a constant in the compiled step.
_FEWEST_SECONDS = 6  # More than the longest window.
_TENTHS = {"train": (0, 8), "dev": (8, 9), "test": (9, 10)}


def _generated(sample_rate: int) -> list[np.ndarray]:
    """White, pink and brown noise, about as loud as Speech Commands' recordings of it."""
    length, rng = 20 * sample_rate, np.random.default_rng(0)
    hertz = np.maximum(np.fft.rfftfreq(length, 1 / sample_rate), 50)
    noises = (np.fft.irfft(np.fft.rfft(rng.normal(size=length)) / hertz**k) for k in (0, 0.5, 1))
    return [(0.1 * noise / noise.std()).astype(np.float32) for noise in noises]


def read_noise(files: Sequence[Path], split: str, sample_rate: int) -> np.ndarray:
    """This split's own stretch of each recording, end to end; generated, if there are none."""
    recordings = [] if files else _generated(sample_rate)
    for file in files:
        try:
            seconds = min(_MOST_SECONDS / len(files), MAX_SECONDS)
            recordings.append(read_audio(file, sample_rate=sample_rate, at_most_seconds=seconds))
        except UserError as error:
            raise UserError(f"The background noise {file} is unusable: {error}.") from error
    first, last = _TENTHS[split]
    noise = np.concatenate([r[len(r) * first // 10 : len(r) * last // 10] for r in recordings])
    return np.resize(noise, max(len(noise), _FEWEST_SECONDS * sample_rate))


def silence_clips(
    files: Sequence[Path], split: str, count: int, sample_rate: int, window_samples: int
) -> list[Clip]:
    """Stretches of noise at gains from 0 to 1, with a tenth of them wholly silent."""
    noise = read_noise(files, split, sample_rate)
    rng = np.random.default_rng(SPLITS.index(split))
    starts = rng.integers(len(noise) - window_samples, size=count)
    gains = (np.maximum(rng.uniform(-1 / 9, 1, count), 0) ** 2).astype(np.float32)
    utterance = Utterance(Path(SILENCE), "", "", label=SILENCE)
    return [
        Clip(utterance, window_samples, gain * noise[start : start + window_samples], sample_rate)
        for start, gain in zip(starts, gains, strict=True)
    ]
