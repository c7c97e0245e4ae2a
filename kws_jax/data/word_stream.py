"""Clips of words, spaced out in noise, as a stream whose every word has a known time."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kws_jax.data.clips import Clip
from kws_jax.data.cropping import word_span
from kws_jax.data.utterance import Problem


class Spoken(NamedTuple):
    word: str
    clip_start: int
    word_end: int
    """Like `clip_start`, in samples from the stream's start."""
    as_clip: np.ndarray | None
    """A window with the noisy word in its middle. None if the clip could not be read."""


@dataclasses.dataclass(frozen=True)
class WordStream:
    """Each clip has a stretch of noise to itself, whose power is `snr_db` under the clip's."""

    clips: Sequence[Clip]
    noise: np.ndarray
    snr_db: float
    window: int

    def __iter__(self) -> Iterator[tuple[Spoken, np.ndarray]]:
        rng, place = np.random.default_rng(0), 0
        for index in rng.permutation(len(self.clips)).tolist():
            clip = self.clips[index]
            if isinstance(samples := clip.read(), Problem):
                yield Spoken(clip.utterance.word, place, place, None), np.zeros(0, np.float32)
                continue
            # Words fall anywhere between two hops, and never share a window.
            lead = round(rng.uniform(0.6, 0.8) * self.window)
            start = lead + (self.window - len(samples)) // 2
            length = lead + round(1.6 * self.window)
            mixed = self.noise.take(np.arange(place, place + length), mode="wrap")
            power = np.square(mixed[start : start + len(samples)]).mean()
            mixed *= np.sqrt(np.square(samples).mean() / 10 ** (self.snr_db / 10) / (power + 1e-12))
            mixed[start : start + len(samples)] += samples
            first, end = (start + own for own in word_span(samples, clip.sample_rate))
            as_clip = mixed[(first + end - self.window) // 2 :][: self.window]
            yield Spoken(clip.utterance.word, place + start, place + end, as_clip), mixed
            place += length
