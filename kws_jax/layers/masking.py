"""Masks that tell an utterance's frames from its batch's padding."""

import jax
import jax.numpy as jnp


def frame_mask(frame_counts: jax.Array, maps: jax.Array) -> jax.Array:
    """True at the real frames of `maps` [batch, time, ...], shaped to broadcast against it."""
    mask = jnp.arange(maps.shape[1]) < frame_counts[:, None]
    return mask.reshape(mask.shape + (1,) * (maps.ndim - 2))
