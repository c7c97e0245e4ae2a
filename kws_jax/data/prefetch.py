"""Batches are read from disk while earlier steps run."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from kws_jax.data.threads import THREADS


def prefetch[Item, Result](
    load: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map(load, items)`, computed a few items early on other threads. No result may be None."""
    if len(items) < 2:  # One prediction need not wait for grain's import.
        yield from map(load, items)
        return
    import grain

    options = grain.ReadOptions(num_threads=THREADS, prefetch_buffer_size=THREADS)
    dataset = grain.MapDataset.source(items).map(load).to_iter_dataset(options)
    with contextlib.closing(iter(dataset)) as results:
        yield from results
