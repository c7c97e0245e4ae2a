"""Which examples each step trains on: a pure function of the seed and the step."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from kws_jax import hosts
from kws_jax.data.batch import Batch, BatchShape, Example, collate, round_up
from kws_jax.data.clips import Skip
from kws_jax.data.utterance import Problem
from kws_jax.errors import UserError

_HOLD_OUT, _SHUFFLE, _DRAW = range(3)


class Bucket(NamedTuple):
    """Examples of similar length. Both of a step's batches come from one, to keep shapes few."""

    train: list[Example]
    held_out: list[Example]
    shape: BatchShape
    held_out_shape: BatchShape


Vary = Callable[[Example, np.ndarray], np.ndarray]
"""An example and its audio -> what this step hears of it."""


class Features(Protocol):
    shape: tuple[int, ...]

    def __call__(self, example: Example) -> np.ndarray | Problem: ...


class Draw(NamedTuple):
    bucket: Bucket
    train: list[Example]
    held_out: list[Example]
    vary: Vary | None = None

    def load(self, skip: Skip, features: Features | None = None) -> tuple[Batch, Batch | None]:
        """This process's rows of each batch: their audio, or else their `features`."""

        def load(drawn: list[Example], others: list[Example], shape: BatchShape) -> Batch:
            rows = hosts.own_rows(shape.rows)
            read = [_read(example, others, skip, features) for example in drawn[rows]]
            if self.vary:
                read = [(example, self.vary(example, samples)) for example, samples in read]
            own_shape = shape._replace(rows=rows.stop - rows.start)
            return collate(read, own_shape, features.shape if features else ())

        bucket = self.bucket
        batch = load(self.train, bucket.train, bucket.shape)
        if not bucket.held_out:
            return batch, None
        return batch, load(self.held_out, bucket.held_out, bucket.held_out_shape)


def _read(
    example: Example, others: list[Example], skip: Skip, features: Features | None
) -> tuple[Example, np.ndarray]:
    """If it cannot be read, another stands in. Which one depends on no process or batch."""
    stand_ins = (others[(example.id + turn) % len(others)] for turn in range(len(others)))
    for own in itertools.chain([example], stand_ins):
        if not isinstance(samples := features(own) if features else own.clip.read(), Problem):
            return own, samples
        skip(samples)
    raise UserError(f"No utterance of a batch's length can be read any more. The last: {samples}.")


def _language_repeats(examples: Sequence[Example], exponent: float) -> np.ndarray:
    """How often an epoch visits each head's examples, so that its share is its size ** exponent."""
    heads, sizes = [e.head for e in examples], [e.clip.sample_count for e in examples]
    totals = np.bincount(heads, sizes)
    return (totals.max() / np.maximum(totals, 1)) ** (1 - exponent)


def _membership(
    sample_counts: list[int], lengths: Sequence[int], batch_size: int, held_of: Callable[[int], int]
) -> np.ndarray:
    """Each example's bucket. The longest few move up one, which costs less than empty rows do."""
    membership, rising = (
        np.searchsorted(lengths, sample_counts),
        np.argsort(sample_counts, stable=True),
    )
    for index in range(len(lengths) - 1):
        kept = len(members := rising[membership[rising] == index])
        while (trained := kept - held_of(kept)) > batch_size and trained % batch_size:
            kept -= 1
        membership[members[kept:]] += 1
    return membership


def held_out_size(batch_size: int, held_out_share: float) -> int:
    """Alpha goes through its share at about the pace that the weights go through theirs."""
    return min(max(round(batch_size * held_out_share / (1 - held_out_share)), 2), batch_size)


class Sampler:
    """Each epoch visits every example that is not held out, in batches from one bucket.

    It visits the largest language once, and smaller ones more often. Batches mix the languages, so
    that BatchNorm's statistics are the same in training as afterwards. `lengths` are the buckets'
    padded lengths, rising.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        *,
        batch_size: int,
        lengths: Sequence[int],
        held_out_share: float,
        seed: int,
        devices: int,
        language_exponent: float = 1,
        vary: Callable[[int, Example, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        if held_out_share and len(examples) < 2:
            raise UserError("A bilevel search needs two training utterances: one is held out.")
        self._batch_size, self._seed, self._vary = batch_size, seed, vary
        self.repeats = _language_repeats(examples, language_exponent)
        self._held_out_size = held_out_size(batch_size, held_out_share)

        def held_of(members: int) -> int:
            return min(math.ceil(held_out_share * members), members - 1)

        sample_counts = [example.clip.sample_count for example in examples]
        membership = _membership(sample_counts, lengths, batch_size, held_of)
        rng = np.random.default_rng([seed, _HOLD_OUT])
        self.buckets = []
        for index, length in enumerate(lengths):
            members = [
                examples[int(i)] for i in rng.permutation(np.flatnonzero(membership == index))
            ]
            held = held_of(len(members))
            labels = max(len(example.labels) for example in members)
            shape = BatchShape(round_up(batch_size, devices), length, labels)
            held_out_shape = shape._replace(rows=round_up(self._held_out_size, devices))
            self.buckets.append(Bucket(members[held:], members[:held], shape, held_out_shape))
        self._held_out_visits = [self._visits(b.held_out, rng) for b in self.buckets]
        self._epoch = functools.lru_cache(2)(self._shuffle)
        self.steps_per_epoch = len(self._epoch(0))

    def _visits(self, examples: list[Example], rng: np.random.Generator) -> np.ndarray:
        """Each index of `examples`, and the smaller languages' again. The length is fixed."""
        heads, visits = np.array([e.head for e in examples]), [np.arange(len(examples))]
        for head in np.flatnonzero(self.repeats > 1):
            members = rng.permutation(np.flatnonzero(heads == head))
            visits.append(np.resize(members, round(len(members) * (self.repeats[head] - 1))))
        return np.concatenate(visits)

    def _shuffle(self, epoch: int) -> list[tuple[int, np.ndarray]]:
        rng, batches = np.random.default_rng([self._seed, _SHUFFLE, epoch]), []
        for index, bucket in enumerate(self.buckets):
            visits = rng.permutation(self._visits(bucket.train, rng))
            # Even batches: a last batch of one utterance would give a noisy step.
            parts = np.array_split(visits, math.ceil(len(visits) / self._batch_size))
            batches += [(index, rows) for rows in parts]
        return [batches[index] for index in rng.permutation(len(batches))]

    def draw(self, step: int) -> Draw:
        """Steps are counted from 0."""
        epoch, position = divmod(step, self.steps_per_epoch)
        index, rows = self._epoch(epoch)[position]
        bucket, pool = self.buckets[index], self._held_out_visits[index]
        rng = np.random.default_rng([self._seed, _DRAW, step])
        held = rng.choice(pool, min(self._held_out_size, len(pool)), replace=False)
        drawn = [bucket.train[i] for i in rows], [bucket.held_out[i] for i in held]
        return Draw(bucket, *drawn, functools.partial(self._vary, step) if self._vary else None)

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        return map(self.draw, range(start, stop))
