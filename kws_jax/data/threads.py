"""Reading many files at once. The decoder, the resampler and the disk all release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from kws_jax import hosts

THREADS = min(max(os.cpu_count() or 1, 2), 8)
_CHUNK = 32


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """In order, with a progress bar if it takes a while."""
    chunks = (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
    bar = tqdm(
        desc=title,
        total=len(items),
        unit=" files",
        delay=5,
        mininterval=2,
        disable=not hosts.is_lead(),
    )
    threads = ThreadPoolExecutor(THREADS)
    try:
        for results in threads.map(lambda chunk: [*map(function, chunk)], chunks):
            bar.update(len(results))
            yield from results
    finally:
        threads.shutdown(cancel_futures=True)
        bar.close()
