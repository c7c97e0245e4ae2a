"""Estimates an n-gram model with interpolated, modified Kneser-Ney (Chen and Goodman, 1998)."""

import collections
import math
from collections.abc import Iterable

from kws_jax.decoding.ngram import END, MOST_NGRAMS, SPACE, START, UNKNOWN, NgramModel, Tokens
from kws_jax.errors import UserError

Counts = collections.Counter[Tokens]
_USUAL_DISCOUNTS = 0.5, 1.0, 1.5


def tokenise(text: str, unit: str) -> list[str]:
    return text.split() if unit == "word" else [c if c != " " else SPACE for c in text]


def _adjusted_counts(sentences: Iterable[list[str]], order: int) -> list[Counts]:
    """By length. Below the full order, an n-gram counts the different tokens that precede it."""
    counts: list[Counts] = [collections.Counter() for _ in range(order)]
    for sentence in sentences:
        tokens = START, *sentence, END
        for stop in range(2, len(tokens) + 1):
            key = tokens[max(stop - order, 0) : stop]
            counts[len(key) - 1][key] += 1
    for length in reversed(range(1, order)):
        counts[length - 1].update(key[1:] for key in counts[length])
    return counts


def _discounts(counts: Counts) -> tuple[float, ...]:
    """For counts of 1, 2, and 3 or more. A little text can leave the estimates impossible."""
    n = collections.Counter(counts.values())
    if not all(n[count] for count in (1, 2, 3)):
        return _USUAL_DISCOUNTS
    scale = n[1] / (n[1] + 2 * n[2])
    found = tuple(k - (k + 1) * scale * n[k + 1] / n[k] for k in (1, 2, 3))
    return found if min(found) > 0 else _USUAL_DISCOUNTS


def estimate(texts: Iterable[str], unit: str, order: int) -> NgramModel:
    """From normalised sentences, over "word" or "character" units."""
    by_length = _adjusted_counts((tokenise(text, unit) for text in texts if text), order)
    if (size := sum(map(len, by_length)) + 2) > MOST_NGRAMS:
        raise UserError(f"The text has {size:,} n-grams, over {MOST_NGRAMS:,}: lower --order.")
    chances: dict[Tokens, float] = {(): 1 / (len(by_length[0]) + 1)}  # Uniform, with UNKNOWN.
    back_offs: dict[Tokens, float] = {}
    for counts in by_length:
        discounts, totals = _discounts(counts), Counts()
        spared: dict[Tokens, float] = collections.defaultdict(float)
        for key, count in counts.items():
            totals[key[:-1]] += count
            spared[key[:-1]] += discounts[min(count, 3) - 1]
        back_offs |= {context: spared[context] / total for context, total in totals.items()}
        for key, count in counts.items():
            own = (count - discounts[min(count, 3) - 1]) / totals[key[:-1]]
            chances[key] = own + back_offs[key[:-1]] * chances[key[1:]]
    chances[UNKNOWN,] = back_offs[()] * chances.pop(())
    scores = {(START,): -math.inf} | {key: math.log(chance) for key, chance in chances.items()}
    return NgramModel({key: (s, math.log(back_offs.get(key, 1))) for key, s in scores.items()})
