"""What a language model adds to a hypothesis, one character at a time."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from kws_jax.decoding.ngram import END, SPACE, START, UNKNOWN, NgramModel, Tokens


class Weights(NamedTuple):
    """Scores are in nats."""

    model: float = 0.5
    """Multiplies the model's log probabilities."""
    bonus: float = 1.0
    """For each of its tokens, against its liking for short transcripts."""
    spelling: float = 1.0
    """The cost of each character of a word that it lacks."""


class Scorer:
    """No language model: every character is free."""

    start: Hashable = ()

    def advance(self, state: Any, character: str, weights: Weights) -> tuple[Hashable, float]:
        return state, 0.0

    def finish(self, state: Any, weights: Weights) -> float:
        return 0.0


@dataclasses.dataclass(frozen=True)
class CharacterScorer(Scorer):
    model: NgramModel
    start = (START,)

    def advance(self, state: Tokens, character: str, weights: Weights) -> tuple[Tokens, float]:
        if character == " " and SPACE not in self.model.vocabulary:
            return state, 0.0
        context, score = self.model.advance(state, SPACE if character == " " else character)
        return context, weights.model * score + weights.bonus

    def finish(self, state: Tokens, weights: Weights) -> float:
        return weights.model * self.model.advance(state, END)[1]


@dataclasses.dataclass(frozen=True)
class WordScorer(Scorer):
    """The state is (the context, the unfinished word). Words outside the model can be spelt too.

    An unfinished word is charged its likeliest ending in advance, and refunded when it ends, so
    that hypotheses compete fairly and a misspelling falls out of the beam early.
    """

    model: NgramModel
    start = ((START,), "")

    @functools.cached_property
    def _best_endings(self) -> dict[str, float]:
        rising = sorted(self.model.vocabulary.items(), key=lambda item: item[1])
        prefixes = {word[:n]: score for word, score in rising for n in range(1, len(word) + 1)}
        return prefixes | {"": 0.0}

    def _advance_charge(self, word: str, weights: Weights) -> float:
        if word in self._best_endings:
            return weights.model * self._best_endings[word]
        return weights.model * self.model.advance((), UNKNOWN)[1] - weights.spelling * len(word)

    def advance(
        self, state: tuple[Tokens, str], character: str, weights: Weights
    ) -> tuple[tuple[Tokens, str], float]:
        context, word = state
        refund = -self._advance_charge(word, weights)
        if character != " ":
            longer = word + character
            return (context, longer), refund + self._advance_charge(longer, weights)
        if not word:
            return state, 0.0
        context, score = self.model.advance(context, word)
        spelling = weights.spelling * len(word) * (word not in self.model.vocabulary)
        return (context, ""), refund + weights.model * score + weights.bonus - spelling

    def finish(self, state: tuple[Tokens, str], weights: Weights) -> float:
        (context, _), score = self.advance(state, " ", weights)
        return score + weights.model * self.model.advance(context, END)[1]


def make_scorer(model: NgramModel) -> Scorer:
    return WordScorer(model) if model.unit == "word" else CharacterScorer(model)
