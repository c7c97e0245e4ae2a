"""CTC prefix beam search (Hannun et al. 2014, arXiv 1408.2873)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kws_jax.data.text import BLANK, CharacterSet
from kws_jax.decoding.scorers import Scorer, Weights

DEFAULT_WIDTH = 32
# A trained network is sure of most frames, so these two leave little work.
_LEAST_CHANCE = 1e-3  # Of a character, against the best in its frame.
_LEAST_SHARE = 1e-4  # Of a hypothesis, against the best.
_LARGEST_EXPONENT = 200
_REMEMBERED_STEPS = 2**17
Hypothesis = tuple[str, float, float, int, Hashable]
"""(text, chance of ending in a blank, and in its last label, that label, the scorer's state)."""


def _factor(score: float) -> float:
    return math.exp(max(min(score, _LARGEST_EXPONENT), -_LARGEST_EXPONENT))


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    characters: CharacterSet
    width: int = DEFAULT_WIDTH
    scorer: Scorer = dataclasses.field(default_factory=Scorer)
    weights: Weights = dataclasses.field(default_factory=Weights)

    @functools.cached_property
    def _advance(self) -> Callable[[Hashable, str], tuple[Hashable, float]]:
        @functools.lru_cache(_REMEMBERED_STEPS)
        def advance(state: Hashable, character: str) -> tuple[Hashable, float]:
            state, score = self.scorer.advance(state, character, self.weights)
            return state, _factor(score)

        return advance

    def _grown(self, beam: list[Hypothesis], frame: list[float]) -> list[Hypothesis]:
        """The beam a frame later, scaled so that the best has a chance of 1."""
        grown: dict[str, list[Any]] = {
            text: [(blank + held) * frame[BLANK], held * frame[last], last, state]
            for text, blank, held, last, state in beam
        }
        numbered = enumerate(zip(frame[1:], self.characters.characters, strict=True), 1)
        likely = sorted(((p, k, c) for k, (p, c) in numbered if p > _LEAST_CHANCE), reverse=True)
        advance, best = self._advance, max(entry[0] + entry[1] for entry in grown.values())
        for text, blank, held, last, state in beam:
            for chance, label, character in likely:
                if chance * (blank + held) < _LEAST_SHARE * best:
                    break
                after, factor = advance(state, character)
                chance *= factor * (blank if label == last else blank + held)
                grown.setdefault(text + character, [0.0, 0.0, label, after])[1] += chance
                best = max(best, chance)
        ranked = sorted(grown.items(), key=lambda item: -item[1][0] - item[1][1])
        best = ranked[0][1][0] + ranked[0][1][1]
        return [
            (text, blank / best, held / best, last, state)
            for text, (blank, held, last, state) in ranked[: self.width]
            if blank + held > _LEAST_SHARE * best
        ]

    def __call__(self, logits: np.ndarray) -> list[int]:
        """The labels of the transcript with the best sum over its paths, plus its scorer's score.

        Chances are rescaled in every frame, which is faster than adding logarithms.
        """
        scores = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        beam: list[Hypothesis] = [("", 1.0, 0.0, BLANK, self.scorer.start)]
        for frame in np.exp(np.maximum(scores, -_LARGEST_EXPONENT)).tolist():
            beam = self._grown(beam, frame)
        text, *_ = max(
            beam, key=lambda h: (h[1] + h[2]) * _factor(self.scorer.finish(h[4], self.weights))
        )
        return list(self.characters.encode(text))
