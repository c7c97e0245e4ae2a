"""Batched inference, for validation, the test score and prediction alike."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from kws_jax import hosts
from kws_jax.data.batch import pad_rows
from kws_jax.data.clips import Clip, LoadedSplit, Skip
from kws_jax.data.prefetch import prefetch
from kws_jax.data.utterance import Problem
from kws_jax.tasks.task import Scored, Task, Variables
from kws_jax.training.mesh import replicated, shard_rows

_SECONDS_PER_DEVICE = 32


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")  # Not TF32 or bfloat16, so scores agree across devices.
def _logits(task: Task, variables: Variables, samples: jax.Array, counts: jax.Array) -> Any:
    return jax.lax.with_sharding_constraint(task.logits(variables, samples, counts), replicated())


class _Group(NamedTuple):
    indices: list[int]
    shape: tuple[int, int]


def _groups(task: Task, sample_counts: Sequence[int]) -> Iterator[_Group]:
    by_length = collections.defaultdict(list)
    for index, count in enumerate(sample_counts):
        by_length[task.padded_length(count)].append(index)
    devices = jax.device_count()
    for length, indices in by_length.items():
        full = max(_SECONDS_PER_DEVICE * task.sample_rate // length, 1) * devices
        rows = devices if len(indices) == 1 else full
        for start in range(0, len(indices), rows):
            yield _Group(indices[start : start + rows], (rows, length))


def _forward(
    task: Task,
    variables: Variables,
    sample_counts: Sequence[int],
    read: Callable[[int], np.ndarray | Problem],
) -> Iterator[tuple[list[int], Any, dict[int, Any]]]:
    """For each batch: (the utterances' indices, the task's logits, why any others are unread).

    A process reads only its own rows, and gets the logits of all.
    """

    def load(group: _Group) -> tuple[list[int], Any, list[Any]]:
        rows = hosts.own_rows(group.shape[0])
        found = {index: read(index) for index in group.indices[rows]}
        audio = [() if isinstance(own, Problem) else own for own in found.values()]
        inputs = pad_rows(audio, (rows.stop - rows.start, group.shape[1]), np.float32)
        faults = [(i, (p.reason, p.detail)) for i, p in found.items() if isinstance(p, Problem)]
        return group.indices, shard_rows(inputs), faults

    for indices, inputs, own_faults in prefetch(load, [*_groups(task, sample_counts)]):
        outputs = jax.device_get(_logits(task, variables, *inputs))
        if faults := dict(itertools.chain(*hosts.gather(own_faults))):
            unread = [row for row, index in enumerate(indices) if index in faults]
            last = np.argsort(np.isin(np.arange(len(inputs[0])), unread), stable=True)
            outputs = jax.tree.map(operator.itemgetter(last), outputs)
        yield [index for index in indices if index not in faults], outputs, faults


def predictions(
    task: Task, variables: Variables, recordings: Sequence[np.ndarray]
) -> list[dict[str, Any]]:
    audio = [task.fit(samples) for samples in recordings]
    found: dict[int, dict[str, Any]] = {}
    for indices, outputs, _ in _forward(task, variables, list(map(len, audio)), audio.__getitem__):
        found |= {index: task.prediction(outputs, row) for row, index in enumerate(indices)}
    return [found[index] for index in range(len(audio))]


def clip_outputs(
    task: Task, variables: Variables, clips: Sequence[Clip], skip: Skip
) -> Iterator[tuple[list[Clip], Any]]:
    """Yields (the clips, the task's logits) for each batch."""
    counts = [clip.sample_count for clip in clips]
    for indices, outputs, faults in _forward(task, variables, counts, lambda i: clips[i].read()):
        for index, fault in faults.items():
            skip(Problem(clips[index].utterance, *fault))
        yield [clips[index] for index in indices], outputs


def score(task: Task, variables: Variables, split: LoadedSplit) -> Scored:
    """Scores every utterance: one that could not be read counts as wholly missed."""
    missed = list(split.problems)
    return task.score(clip_outputs(task, variables, split.clips, missed.append), missed)
