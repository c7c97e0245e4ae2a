"""A keyword model's probabilities for each window of a stream, however the stream is cut."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.data.threads import THREADS
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Variables

Scorer = Callable[[np.ndarray, int], np.ndarray]
"""(samples, the hop) -> [windows, classes], for every window that the samples hold whole."""
_AT_ONCE, _AT_ONCE_ON_A_CPU = 32, 8


# Threads each take windows of their own. Splitting one window among them costs more than it saves.
@functools.partial(
    jax.jit, static_argnums=(0, 1), compiler_options={"xla_cpu_multi_thread_eigen": False}
)
@jax.default_matmul_precision("highest")  # As in evaluation, so that a threshold suits any device.
def _scored(
    task: KeywordTask, room: int, variables: Variables, samples: jax.Array, hop: int, count: int
) -> jax.Array:
    """Always in batches of one size, so that a window's bits never depend on the others'."""

    def window(index: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(samples, (index * hop,), (task.front_end.window_samples,))

    if jax.default_backend() != "cpu":  # There, a full batch costs about as much as one window.
        return task.probabilities(variables, jax.vmap(window)(jnp.arange(room)))

    def score(index: jax.Array, found: jax.Array) -> jax.Array:
        return found.at[index].set(task.probabilities(variables, window(index)[None])[0])

    return jax.lax.fori_loop(0, count, score, jnp.zeros((room, len(task.vocabulary.words))))


def window_scorer(task: KeywordTask, variables: Variables) -> Scorer:
    own = jax.device_put(jax.device_get(variables), jax.local_devices()[0])
    window = task.front_end.window_samples
    room = _AT_ONCE_ON_A_CPU if jax.default_backend() == "cpu" else _AT_ONCE

    def score_some(samples: np.ndarray, hop: int) -> np.ndarray:
        count = min((len(samples) - window) // hop + 1, room)
        padded = np.zeros(room * window // 4 + window, np.float32)
        padded[: len(samples)] = samples
        return np.asarray(_scored(task, room, own, padded, hop, count))[:count]

    def score(samples: np.ndarray, hop: int) -> np.ndarray:
        stride = min(room * window // 4 // hop, room) * hop
        starts = range(0, len(samples) - window + 1, stride)
        parts = [samples[start : start + stride - hop + window] for start in starts]
        if len(parts) == 1:
            return score_some(parts[0], hop)
        with ThreadPoolExecutor(THREADS) as pool:
            return np.concatenate([*pool.map(score_some, parts, [hop] * len(parts))])

    return score


class Windows:
    """Window i ends i + 1 hops into the stream, which silence comes before."""

    def __init__(self, scorer: Scorer, window: int, hop: int, classes: int) -> None:
        self._scorer, self._window, self._hop = scorer, window, hop
        self._unscored = np.zeros(window - hop, np.float32)
        self._none = np.zeros((0, classes), np.float32)

    def feed(self, samples: np.ndarray) -> np.ndarray:
        """[windows, classes], for those that these samples complete."""
        self._unscored = np.concatenate([self._unscored, samples])
        if len(self._unscored) < self._window:
            return self._none
        found = self._scorer(self._unscored, self._hop)
        self._unscored = self._unscored[len(found) * self._hop :]
        return found
