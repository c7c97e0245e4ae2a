"""Sums and broadcasts along the bands of [batch, time, bands, channels].

A CPU sums slowly over an axis when only a few channels follow it, and autodiff makes such a sum of
every broadcast.
"""

import functools

import jax
import jax.numpy as jnp

from kws_jax.layers.fusion import is_tuned, materialise


def for_each_band(values: jax.Array, bands: int) -> jax.Array:
    """[..., groups, channels] -> [..., bands, channels]. Its gradient sums the bands last."""
    if values.shape[-2] == 1 and not is_tuned():
        return values
    return materialise(values.repeat(bands // values.shape[-2], -2))


def _added(maps: jax.Array) -> jax.Array:
    return materialise(functools.reduce(jnp.add, jnp.split(maps, maps.shape[2], 2)))


def _repeated(column: jax.Array, bands: int) -> jax.Array:
    return jnp.broadcast_to(column, (*column.shape[:2], bands, column.shape[3]))


# Each is the other's transpose.
_spread = jax.custom_vjp(_repeated, nondiff_argnums=(1,))
_spread.defvjp(lambda own, bands: (_repeated(own, bands), None), lambda _, __, g: (_added(g),))
_summed = jax.custom_vjp(lambda maps, _: _added(maps), nondiff_argnums=(1,))
_summed.defvjp(lambda maps, _: (_added(maps), None), lambda bands, _, g: (_repeated(g, bands),))


def band_mean(maps: jax.Array) -> jax.Array:
    """[batch, time, 1, channels]."""
    if not is_tuned():
        return maps.mean(2, keepdims=True)
    return _summed(maps, maps.shape[2]) / maps.shape[2]


def to_every_band(column: jax.Array, bands: int) -> jax.Array:
    return _spread(materialise(column), bands) if is_tuned() else column
