"""Dropout with a key for each utterance, so that a row's mask does not depend on its batch."""

import math

import jax
import jax.numpy as jnp

from kws_jax.layers.fusion import materialise


def dropout(frames: jax.Array, rate: float, keys: jax.Array | None) -> jax.Array:
    """Drops elements of [batch, time, ...], unless `keys` is None.

    Random bits are dear on a CPU, so each 32-bit draw decides four elements, and the rate is
    rounded down to a multiple of 1/256.
    """
    threshold = int(rate * 256)
    if keys is None or threshold == 0:
        return frames
    batch, length, width = *frames.shape[:2], math.prod(frames.shape[2:])
    words = jax.vmap(lambda key: jax.random.bits(key, (length, -(-width // 4)), jnp.uint32))(keys)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(batch, length, -1)[..., :width]
    kept = materialise((draws >= threshold) * (256 / (256 - threshold)))
    return (frames * kept.reshape(frames.shape)).astype(frames.dtype)


def channel_dropout(maps: jax.Array, rate: float, keys: jax.Array | None) -> jax.Array:
    """Drops whole channels of [batch, time, bands, channels], unless `keys` is None."""
    if keys is None:
        return maps
    return materialise(maps * dropout(jnp.ones_like(maps[:, :1, :1]), rate, keys))


def split_keys(keys: jax.Array | None, count: int) -> list[jax.Array | None]:
    """`count` new sets of a key for each utterance, or of None at inference."""
    if keys is None:
        return [None] * count
    return list(jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys))
