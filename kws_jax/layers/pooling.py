"""Pooling that ignores padded frames, from shifted slices: `reduce_window`'s gradient is slow."""

import functools

import jax
import jax.numpy as jnp

from kws_jax.layers.convolution import shifted
from kws_jax.layers.fusion import materialise


def _neighbours(maps: jax.Array, fill: float) -> list[jax.Array]:
    """The 3x3 window around each element, as nine maps. Maps k and 8 - k are opposite shifts."""
    return shifted(maps, (3, 3), fill=fill)


def _add_neighbours(maps: jax.Array) -> jax.Array:
    return functools.reduce(jnp.add, _neighbours(maps, 0))


# The sum is its own transpose; autodiff would pad nine times in place of once.
_sum_3x3 = jax.custom_vjp(_add_neighbours)
_sum_3x3.defvjp(
    lambda maps: (_add_neighbours(maps), None), lambda _, gradient: (_add_neighbours(gradient),)
)


def average_pool_3x3(maps: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean of the real elements in each window. `maps` must be zero at padded frames."""
    real = jnp.broadcast_to(mask, (*maps.shape[:3], 1)).astype(maps.dtype)
    return _sum_3x3(maps) * materialise(real / jnp.maximum(_add_neighbours(real), 1))


def largest(options: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """(the largest option at each element, its index). A tie goes to the last."""
    best, winner = options[0], jnp.zeros_like(options[0])
    for index, option in enumerate(options[1:], 1):
        best, winner = jnp.maximum(best, option), jnp.where(option >= best, index, winner)
    return best, materialise(winner)


@jax.custom_vjp
def _max_3x3(maps: jax.Array) -> jax.Array:
    return _max_3x3_forward(maps)[0]


def _max_3x3_forward(maps: jax.Array) -> tuple[jax.Array, jax.Array]:
    return largest(_neighbours(maps, -jnp.inf))


def _max_3x3_backward(winner: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    windows = zip(_neighbours(winner, -1), _neighbours(gradient, 0), strict=True)
    shares = [jnp.where(won == 8 - index, share, 0) for index, (won, share) in enumerate(windows)]
    return (functools.reduce(jnp.add, shares),)


_max_3x3.defvjp(_max_3x3_forward, _max_3x3_backward)


def max_pool_3x3(maps: jax.Array, mask: jax.Array) -> jax.Array:
    """The largest real element in each window, and zero at padded frames."""
    return jnp.where(mask, _max_3x3(jnp.where(mask, maps, -jnp.inf)), 0)


@jax.custom_vjp
def _max_in_tiles(tiles: jax.Array) -> jax.Array:
    """The maximum over axes 2 and 4 of [batch, time, height, frequency, width, channels]."""
    return _max_in_tiles_forward(tiles)[0]


def _max_in_tiles_forward(tiles: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    height, width = tiles.shape[2], tiles.shape[4]
    best, winner = largest([tiles[:, :, t, :, f] for t in range(height) for f in range(width)])
    return best, (winner, jnp.arange(height * width).reshape(height, 1, width, 1))


def _max_in_tiles_backward(
    saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array]:
    winner, places = saved
    won = jnp.expand_dims(winner, (2, 4)) == places
    return (jnp.where(won, jnp.expand_dims(gradient, (2, 4)), 0),)


_max_in_tiles.defvjp(_max_in_tiles_forward, _max_in_tiles_backward)


def max_pool_tiles(maps: jax.Array, window: tuple[int, int]) -> jax.Array:
    """Max pooling over windows that do not overlap. Each axis becomes floor(n / size)."""
    (batch, frames, bands, channels), (height, width) = maps.shape, window
    whole = maps[:, : frames - frames % height, : bands - bands % width]
    tiles = whole.reshape(batch, frames // height, height, bands // width, width, channels)
    return materialise(_max_in_tiles(tiles))


def downsample_by_max(maps: jax.Array, mask: jax.Array, window: tuple[int, int]) -> jax.Array:
    """`max_pool_tiles` over the real frames alone. Each axis becomes ceil(n / size)."""
    if window == (1, 1):
        return maps
    _, frames, bands, _ = maps.shape
    widths = [(0, 0), (0, -frames % window[0]), (0, -bands % window[1]), (0, 0)]
    maps = jnp.pad(jnp.where(mask, maps, -jnp.inf), widths, constant_values=-jnp.inf)
    return jnp.where(mask[:, :: window[0]], max_pool_tiles(maps, window), 0)
