"""Control over what XLA recomputes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

# Part of the key of JAX's tracing caches, so a jitted or scanned function is traced in each form.
_is_plain = jax.make_user_context(default_value=False)


@contextlib.contextmanager
def plain_layers() -> Iterator[None]:
    """Traces layers as standard operations, for an export or a MAC count."""
    with _is_plain(True):
        yield


def is_plain() -> bool:
    return _is_plain.value


def is_tuned() -> bool:
    """Whether layers take the forms that are tuned for XLA on a CPU."""
    return jax.default_backend() == "cpu" and not is_plain()


def materialise(values: jax.Array) -> jax.Array:
    """The identity, but on a CPU the value and its gradient are each computed once and stored.

    There, XLA copies cheap arithmetic into every consumer, which in a cell with dozens of
    consumers makes a step many times slower.
    """
    return jax.lax.optimization_barrier(values) if is_tuned() else values


def recomputed(block: nn.Module, maps: jax.Array, mask: jax.Array, *others: Any) -> jax.Array:
    """`block(maps, mask, *others)`, shaped like `maps`, storing nothing for the backward pass."""
    call = nn.remat(lambda block, maps: block(maps, mask, *others))
    if jax.default_backend() != "cpu":
        return call(block, maps)
    # Outside a branch, XLA would schedule many recomputations at once, and hold them all.
    return nn.cond(mask.any(), call, lambda _, maps: jnp.zeros_like(maps), block, maps)
