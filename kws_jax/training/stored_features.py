"""With no augmentation, a clip has the same features in every epoch, so they are computed once."""

import math
from collections.abc import Callable

import jax
import numpy as np

from kws_jax.data.batch import Example, pad_rows
from kws_jax.data.clips import HELD_BYTES
from kws_jax.data.utterance import Problem
from kws_jax.features.keyword_front_end import KeywordFrontEnd


class StoredFeatures:
    """An example -> its [frames, bands]. Those that do not fit are computed each time."""

    def __init__(self, front_end: KeywordFrontEnd, held_bytes: int = HELD_BYTES) -> None:
        self._window = front_end.window_samples
        self._features: Callable[..., jax.Array] = jax.jit(front_end.__call__)
        self.shape: tuple[int, ...] = jax.eval_shape(front_end, *self._row(np.zeros(0))).shape[1:]
        self._room = held_bytes // (np.float32().nbytes * math.prod(self.shape))
        self._held: dict[int, np.ndarray] = {}

    def _row(self, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        return pad_rows([samples], (1, self._window), np.float32)

    def __call__(self, example: Example) -> np.ndarray | Problem:
        if example.id in self._held:
            return self._held[example.id]
        if isinstance(samples := example.clip.read(), Problem):
            return samples
        # Alone, so that its bits do not depend on the batch that first asked for it.
        features = np.array(self._features(*self._row(samples)))[0]
        if len(self._held) < self._room:
            self._held[example.id] = features
        return features
