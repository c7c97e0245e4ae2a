"""Talk spliced from the words' own recordings.

If only other corpora held talk, a network could tell it from a keyword by the voice or the
microphone, and would fire on the talk of anyone new.
"""

import collections
from collections.abc import Sequence

import numpy as np

from kws_jax.data.batch import Example
from kws_jax.data.cropping import word_span
from kws_jax.data.utterance import Problem

MOST_OF_A_KEYWORD = 0.55
"""Up to this share of a keyword is no keyword."""
_SYLLABLE_SECONDS = 0.12, 0.3
_FADE_SECONDS = 0.02
_LEVEL_DB = 4


def _level(samples: np.ndarray) -> float:
    return float(np.sqrt(np.square(samples).mean())) + 1e-6


class MadeUpTalk:
    def __init__(self, words: Sequence[Example]) -> None:
        self._rate = words[0].clip.sample_rate
        self._fade = round(_FADE_SECONDS * self._rate)
        self._spans: dict[int, tuple[int, int]] = {}
        self._of_speaker = collections.defaultdict(list)
        for word in words:
            self._of_speaker[word.clip.utterance.speaker].append(word)

    def span(self, word: Example, samples: np.ndarray) -> tuple[int, int]:
        if word.id not in self._spans:
            self._spans[word.id] = word_span(samples, self._rate)
        return self._spans[word.id]

    def loud_part(self, word: Example, samples: np.ndarray) -> np.ndarray:
        """Without the breath and echo around it, which would be a pause in the talk."""
        spoken = samples[slice(*self.span(word, samples))]
        energy = np.cumsum(np.square(spoken))
        start, end = np.searchsorted(energy, (0.002 * energy[-1], 0.99 * energy[-1]))
        return spoken[start : end + 1]

    def syllable(self, voice: Example, rng: np.random.Generator) -> np.ndarray:
        """A part of any word by the same speaker, perhaps backwards."""
        choices = self._of_speaker[voice.clip.utterance.speaker]
        word = choices[rng.integers(len(choices))]
        length = round(rng.uniform(*_SYLLABLE_SECONDS) * self._rate)
        if isinstance(samples := word.clip.read(), Problem):
            return np.zeros(length, np.float32)
        spoken = self.loud_part(word, samples)
        if rng.random() < 0.5:
            spoken = spoken[::-1]
        else:
            length = min(length, 1 + round(MOST_OF_A_KEYWORD * len(spoken)))
        return spoken[rng.integers(max(len(spoken) - length, 0) + 1) :][:length]

    def syllables(self, voice: Example, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        return [self.syllable(voice, rng) for _ in range(count)]

    def joined(self, parts: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Each fades into the next, at about the loudest one's level."""
        fade, level = self._fade, max(map(_level, parts))
        talk, place = np.zeros(sum(map(len, parts)) + fade, np.float32), 0
        for part in parts:
            rising = np.minimum(np.arange(1, len(part) + 1, dtype=np.float32) / fade, 1)
            gain = level / _level(part) * 10 ** (-rng.uniform(0, 2 * _LEVEL_DB) / 20)
            talk[place : place + len(part)] += gain * part * np.minimum(rising, rising[::-1])
            place += max(len(part) - fade, 0)
        return talk[: place + fade]
