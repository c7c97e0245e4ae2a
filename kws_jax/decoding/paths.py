"""CTC paths, which give each frame a label, and the words that they spell."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kws_jax.data.text import BLANK, CharacterSet
from kws_jax.data.text_policy import tidy_spacing

Decoder = Callable[[np.ndarray], Sequence[int]]
"""Logits [frames, classes] -> the labels of a transcript."""


class Word(NamedTuple):
    text: str
    first_frame: int
    last_frame: int


def greedy(logits: np.ndarray) -> list[int]:
    """The best path, with repeats merged and blanks dropped."""
    return [label for label, _ in itertools.groupby(logits.argmax(-1).tolist()) if label != BLANK]


def align(logits: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """On the best path that spells `labels`, each frame's index into them, or -1 for a blank."""
    if greedy(logits) == list(labels):  # Nearly always, and then no search is needed.
        best = logits.argmax(-1)
        starts = (best != BLANK) & (np.diff(best, prepend=BLANK) != 0)
        return np.where(best != BLANK, starts.cumsum() - 1, -1)
    states = np.full(2 * len(labels) + 1, BLANK)
    states[1::2] = labels
    cannot_skip = np.r_[True, True, states[2:] == states[:-2]][: len(states)]
    totals = np.full(len(states) + 2, -np.inf)  # Two impossible states come before the first.
    totals[2] = 0
    moves = np.zeros((len(logits), len(states)), np.int8)
    for frame, scores in enumerate(logits[:, states]):
        options = np.stack([totals[2:], totals[1:-1], np.where(cannot_skip, -np.inf, totals[:-2])])
        moves[frame], totals[2:] = options.argmax(0), options.max(0) + scores
    state, path = len(states) - 1 - int(totals[-2] > totals[-1]), np.zeros(len(logits), int)
    for frame in reversed(range(len(logits))):
        path[frame] = state
        state -= int(moves[frame, state])
    return np.where(path % 2, path // 2, -1)


def timed_words(logits: np.ndarray, labels: Sequence[int], characters: CharacterSet) -> list[Word]:
    """Each word of the transcript, from its first character's frame to its last's."""
    places = align(logits, labels)
    frames = np.flatnonzero(places >= 0)
    starts = np.searchsorted(places[frames], np.arange(len(labels) + 1))
    words, place = [], 0
    for spelt in characters.decode(labels).split(" "):
        span = frames[starts[place] : starts[place + len(spelt)]]
        words += [Word(text, int(span[0]), int(span[-1])) for text in tidy_spacing(spelt).split()]
        place += len(spelt) + 1
    return words
