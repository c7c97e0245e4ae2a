"""Chooses the few padded lengths that a corpus is compiled for."""

import math
from collections.abc import Sequence

import numpy as np

from kws_jax.data.audio import SAMPLE_RATE

_GRID_SAMPLES = SAMPLE_RATE // 10
_MOST_BUCKETS = 12


def worthwhile_buckets(sample_counts: Sequence[int]) -> int:
    """Each must be compiled, which only a long run wins back in padding."""
    minutes = sum(sample_counts) / SAMPLE_RATE / 60
    return min(math.ceil(0.26 * minutes**0.75), _MOST_BUCKETS)


def bucket_lengths(sample_counts: Sequence[int], buckets: int, fewest_members: int) -> list[int]:
    """At most `buckets` rising lengths that give the least padding, by dynamic programming.

    Each bucket gets at least `fewest_members` utterances, unless the corpus itself has fewer.
    """
    on_grid = -(-np.asarray(sample_counts) // _GRID_SAMPLES) * _GRID_SAMPLES
    lengths, counts = np.unique(on_grid, return_counts=True)
    before = np.concatenate([[0], np.cumsum(counts)])
    # cost[i, j]: the padded size of one bucket that holds lengths i..j.
    members = before[None, 1:] - before[:-1, None]
    cost = np.where(members >= min(fewest_members, len(on_grid)), members * lengths, np.inf)

    # least[j] and ends[j]: the best cover of lengths 0..j with the buckets allowed so far.
    least, ends = cost[0], [[int(length)] for length in lengths]
    for _ in range(buckets - 1):
        options = np.concatenate([[0], least[:-1]])[:, None] + cost
        starts, least = options.argmin(0), options.min(0)
        ends = [
            [*(ends[start - 1] if start else []), int(length)]
            for start, length in zip(starts, lengths, strict=True)
        ]
    return ends[-1]
