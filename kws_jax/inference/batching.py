"""Predictions for any number of recordings of any length, in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from kws_jax.errors import UserError
from kws_jax.inference.pieces import Piece
from kws_jax.tasks.task import Task, Variables
from kws_jax.training.evaluation import predictions

Details = dict[str, Any]
_SAMPLES_IN_MEMORY = 10_000_000


def _numbered(recordings: Iterable[Iterable[Piece]]) -> Iterator[tuple[int, Any]]:
    """Each recording's number, with None (it may have no pieces), its pieces, and any error."""
    for number, pieces in enumerate(recordings):
        yield number, None
        try:
            yield from ((number, piece) for piece in pieces)
        except UserError as error:
            yield number, error


def _predicted(
    task: Task, variables: Variables, items: Iterator[tuple[int, Any]]
) -> Iterator[tuple[int, Any]]:
    """`items`, with each piece turned into (its start in seconds, its prediction)."""
    for first in items:
        waiting, audio, samples = [], [], 0
        for number, item in itertools.chain([first], items):
            waiting.append((number, item))
            if isinstance(item, Piece):
                audio.append(item.samples)
                if (samples := samples + len(item.samples)) >= _SAMPLES_IN_MEMORY:
                    break
        found = iter(predictions(task, variables, audio))
        for number, item in waiting:
            is_piece = isinstance(item, Piece)
            yield number, (item.start / task.sample_rate, next(found)) if is_piece else item


def predict_recordings(
    task: Task, variables: Variables, recordings: Iterable[Iterable[Piece]]
) -> Iterator[Details | UserError]:
    """In order, each recording's prediction, or the error that reading it raised."""
    results = _predicted(task, variables, _numbered(recordings))
    for _, group in itertools.groupby(results, key=lambda result: result[0]):
        _, *parts = (part for _, part in group)
        yield parts[-1] if parts and isinstance(parts[-1], UserError) else task.joined(parts)
