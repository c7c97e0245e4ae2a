"""What a detector trains on: windows as a stream would show them, drawn afresh at every step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soxr

from kws_jax.data.batch import Example
from kws_jax.data.clips import Clip
from kws_jax.data.made_up_talk import MOST_OF_A_KEYWORD, MadeUpTalk
from kws_jax.data.negatives import Tape
from kws_jax.data.utterance import Problem, Utterance
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, Vocabulary

_NEGATIVES_FOR_EACH_KEYWORD = 1.5
_SHARES = {"cut": 0.15, "talk": 0.15, "longer": 0.15, "hard": 0.25, "tape": 0.3}
_CUT_OTHER_WORDS = 0.2
_CUT_WORD_KEEPS = 0.1, MOST_OF_A_KEYWORD
_JITTER_SECONDS = 0.1
_MARGIN_SECONDS = 0.1  # So that a change of speed does not push the word out.
_VOICE_OCTAVES = 0.4


def negative_clip(samples: np.ndarray, sample_rate: int) -> Clip:
    utterance = Utterance(Path(UNKNOWN), "", "", label=UNKNOWN)
    return Clip(utterance, len(samples), samples, sample_rate)


class DetectionWindows:
    """A window is a keyword if the whole word is in it, with a pause on each side.

    `examples` are the words, and then blanks that each step fills with a negative.
    """

    def __init__(
        self, words: Sequence[Example], tape: Tape, vocabulary: Vocabulary, window: int, seed: int
    ) -> None:
        self.tape, self._window, self._seed = tape, window, seed
        self.hard_starts: Sequence[int] = ()
        """Where on the tape the network has come nearest to hearing a keyword."""
        self._unknown, self._silence = ((vocabulary.index(name),) for name in (UNKNOWN, SILENCE))
        self._keywords = [w for w in words if w.labels not in (self._unknown, self._silence)]
        self._rate, self._first_blank = words[0].clip.sample_rate, len(words)
        self._talk = MadeUpTalk([word for word in words if word.labels != self._silence])
        blank = negative_clip(np.zeros(window, np.float32), self._rate)
        count = round(_NEGATIVES_FOR_EACH_KEYWORD * len(self._keywords))
        label = (vocabulary.words.index(UNKNOWN),)
        self.examples = [*words, *(Example(len(words) + i, blank, label) for i in range(count))]

    def _from(self, samples: np.ndarray, start: float) -> np.ndarray:
        return np.pad(samples, self._window)[self._window + int(start) :][: self._window]

    def _around(
        self, samples: np.ndarray, start: int, end: int, rng: np.random.Generator
    ) -> np.ndarray:
        """A window that holds from `start` to `end` at any place, or as much as fits."""
        spare = self._window - (end - start)
        margin = min(_MARGIN_SECONDS * self._rate, spare / 2)
        return self._from(samples, start - margin - rng.random() * (spare - 2 * margin))

    def _cut(self, word: Example, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Only the word's start, as it comes into the window, or only its end."""
        start, end = self._talk.span(word, samples)
        kept = rng.uniform(*_CUT_WORD_KEEPS) * (end - start)
        return self._from(
            samples, start + kept - self._window if rng.random() < 0.5 else end - kept
        )

    def _longer(self, word: Example, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The keyword as a part of a longer word, as "no" is of "nobody"."""
        before, after = divmod(int(rng.integers(1, 9)), 3)
        parts = self._talk.syllables(word, before + after, rng)
        parts.insert(before, self._talk.loud_part(word, samples))
        talk = self._talk.joined(parts, rng)
        return self._around(talk, 0, len(talk), rng)

    def _made_up(self, voice: Example, rng: np.random.Generator) -> np.ndarray:
        talk = self._talk.joined(self._talk.syllables(voice, int(rng.integers(2, 7)), rng), rng)
        return self._from(talk, rng.uniform(-0.7 * self._window, len(talk) - 0.3 * self._window))

    def _taped(self, start: int, speed: float) -> np.ndarray:
        """Another speed gives another pitch and another length of vocal tract."""
        samples = self.tape.read(max(start, 1 - self._window), round(speed * self._window))
        return self._from(soxr.resample(samples, speed, 1, "QQ"), 0)

    def _negative(self, rng: np.random.Generator) -> np.ndarray:
        kind = rng.choice([*_SHARES], p=[*_SHARES.values()])
        word = self._keywords[rng.integers(len(self._keywords))]
        if kind == "talk":
            return self._made_up(word, rng)
        if kind in ("cut", "longer") and not isinstance(samples := word.clip.read(), Problem):
            return (self._cut if kind == "cut" else self._longer)(word, samples, rng)
        if kind == "hard" and self.hard_starts:
            jitter = rng.uniform(-1, 1) * _JITTER_SECONDS * self._rate
            start = self.hard_starts[int(rng.integers(len(self.hard_starts)))] + round(jitter)
            return self._taped(start, 2 ** (_VOICE_OCTAVES / 2 * rng.uniform(-1, 1)))
        start = int(rng.integers(len(self.tape))) - self._window // 2
        return self._taped(start, 2 ** (_VOICE_OCTAVES * rng.uniform(-1, 1)))

    def __call__(self, step: int, example: Example, samples: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([self._seed, step, example.id])
        if example.id >= self._first_blank:
            return self._negative(rng)
        if example.labels == self._silence:
            return samples
        if example.labels == self._unknown and rng.random() < _CUT_OTHER_WORDS:
            return self._cut(example, samples, rng)
        return self._around(samples, *self._talk.span(example, samples), rng)
