"""Examples -> padded arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kws_jax.data.clips import Clip


class Example(NamedTuple):
    id: int
    """Keys the example's randomness, whichever batch and device it lands on."""
    clip: Clip
    labels: tuple[int, ...]
    fewest_samples: int = 0
    """The shortest audio that has frames enough for the labels."""
    head: int = 0


class BatchShape(NamedTuple):
    rows: int
    samples: int
    labels: int


class Batch(NamedTuple):
    """Arrays with a row for each utterance. A row with no samples is padding."""

    ids: Any
    samples: Any
    """Or features that were stored: then [rows, frames, bands], and the counts are of frames."""
    sample_counts: Any
    fewest_samples: Any
    labels: Any
    label_counts: Any
    heads: Any


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pad_rows(rows: Sequence[Any], shape: tuple[int, ...], dtype: type) -> tuple[np.ndarray, ...]:
    """(the rows in one zero-padded array, their lengths)."""
    padded: np.ndarray = np.zeros(shape, dtype)
    lengths = np.zeros(shape[0], np.int32)
    for index, row in enumerate(rows):
        padded[index, : len(row)], lengths[index] = row, len(row)
    return padded, lengths


def collate(
    rows: Sequence[tuple[Example, np.ndarray]], shape: BatchShape, of_features: Sequence[int] = ()
) -> Batch:
    """`of_features` is the shape of a row, if the rows are features."""

    def column(values: list[int]) -> np.ndarray:
        return np.pad(np.array(values, np.int32), (0, shape.rows - len(values)))

    examples, audio = [example for example, _ in rows], [samples for _, samples in rows]
    samples, sample_counts = pad_rows(
        audio, (shape.rows, *(of_features or [shape.samples])), np.float32
    )
    transcripts = [example.labels for example in examples]
    labels, label_counts = pad_rows(transcripts, (shape.rows, shape.labels), np.int32)
    ids = column([example.id for example in examples])
    fewest_samples = column([example.fewest_samples for example in examples])
    heads = column([example.head for example in examples])
    return Batch(ids, samples, sample_counts, fewest_samples, labels, label_counts, heads)
