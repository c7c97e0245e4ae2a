"""SIGTERM and Ctrl-C, put off until every process has finished the same step."""

import signal
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax import hosts
from kws_jax.training.mesh import replicated, shard_rows


class StopRequests:
    """A second Ctrl-C does not wait. A scheduler may repeat SIGTERM, so that one always does."""

    def __init__(self) -> None:
        self._received: list[int] = []
        self._before: dict[int, Any] = {}
        self._vote: Any = 0
        self._highest = jax.jit(jnp.max, out_shardings=replicated())

    def _note(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.append(number)

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():  # No other gets signals.
            self._before = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def agreed(self) -> int:
        """The signal that any process has had, or 0. All call this after each step."""
        own = self._received[0] if self._received else 0
        if hosts.count() == 1:
            return own
        # The answer is a step old, so that nobody waits for the step that is running.
        votes = shard_rows(np.full(jax.local_device_count(), own, np.int32))
        last, self._vote = self._vote, self._highest(votes)
        return int(last)

    def agreed_at_last(self) -> int:
        return max(hosts.gather(self._received[0] if self._received else 0))
