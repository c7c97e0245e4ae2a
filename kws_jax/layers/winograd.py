"""Winograd's convolution (Lavin and Gray, arXiv 1509.09308), for wide layers on a CPU.

Each 6x6 tile of the output takes 64 products in place of 324 for a 3x3 kernel, and 100 in place of
900 for a 5x5. Both gradients save as much, and all three are plain matrix products.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.layers.fusion import materialise

_TILE_SIZES = 4, 6  # Larger ones would magnify rounding too much.
_FEWEST_CHANNELS = 32
_FEWEST_PLACES = 1000  # Or transforming the kernel outweighs the rest.
_FEW_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5
_MANY_POINTS = 0, 1.25, -1.25, 0.8, -0.8, 2.5, -2.5, 0.4, -0.4
# Tiles are [time point, band point, batch, time, time phase, bands, band phase and channel].
_TIME, _BANDS = -4, -2
_shared = contextvars.ContextVar[dict[Any, Any] | None]("shared", default=None)


def _evaluation(points: int, terms: int) -> np.ndarray:
    """A polynomial's terms -> its values at the points, of which the last is infinity."""
    finite = np.array(_MANY_POINTS if points > 8 else _FEW_POINTS)[: points - 1]
    return np.vstack([finite[:, None] ** np.arange(terms), np.eye(terms)[-1]])


def _mixed(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """`matrix` times `parts`, along a new `axis`, in one pass."""
    parts = [jnp.expand_dims(part, axis) for part in parts]
    columns = np.expand_dims(matrix.T, tuple(range(2, parts[0].ndim + 1))).swapaxes(1, axis + 1)
    terms = (part * c.astype(part.dtype) for part, c in zip(parts, columns, strict=True))
    return materialise(functools.reduce(jnp.add, terms))


def _spread(matrix: np.ndarray, maps: jax.Array, axis: int, size: int) -> jax.Array:
    """`matrix` times a window that starts at each tile of `axis`, along a new first axis."""
    reach, axis = (matrix.shape[1] - 1) // size, axis % maps.ndim
    tiles = maps.reshape(*maps.shape[:axis], -1, size, *maps.shape[axis + 1 :])
    before, count = (slice(None),) * axis, tiles.shape[axis] - reach
    places = (divmod(column, size) for column in range(matrix.shape[1]))
    return _mixed(matrix, [tiles[*before, slice(t, t + count), i] for t, i in places], 0)


def _gathered(matrix: np.ndarray, points: jax.Array, axis: int, size: int) -> jax.Array:
    """The transpose of `_spread`."""
    reach, axis = (matrix.shape[1] - 1) // size, axis % (points.ndim - 1)
    widths = [(reach * (own == axis + 1),) * 2 for own in range(points.ndim)]
    padded, count = jnp.pad(points, widths), points.shape[axis + 1] + reach
    parts = [
        padded[point, *(slice(None),) * axis, reach - tile : reach - tile + count]
        for tile in range(reach + 1)
        for point in range(len(points))
    ]
    by_tile = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % size)]).T.reshape(reach + 1, size, -1)
    tiles = _mixed(np.hstack([*by_tile]), parts, axis + 1)
    return tiles.reshape(*tiles.shape[:axis], -1, *tiles.shape[axis + 2 :])


@functools.cache
def _transform(points: int, size: int, is_output: bool) -> Callable[[jax.Array], jax.Array]:
    """Along both axes. Autodiff would pad and add each slice, so it is told the transpose."""
    matrix = (
        _evaluation(points, size) if is_output else np.linalg.inv(_evaluation(points, points)).T
    )
    spread = jax.jit(lambda maps: _spread(matrix, _spread(matrix, maps, _BANDS, size), _TIME, size))
    gather = jax.jit(
        lambda tiles: _gathered(matrix, _gathered(matrix, tiles, _TIME, size), _BANDS, size)
    )
    forward, backward = (gather, spread) if is_output else (spread, gather)
    linear = jax.custom_vjp(forward)
    linear.defvjp(lambda own: (forward(own), None), lambda _, gradient: (backward(gradient),))
    return linear


@contextlib.contextmanager
def shared_transforms() -> Iterator[None]:
    """Convolutions of one array transform it once, and transform its gradient back once."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def _tile_size(maps: jax.Array, taps: int, dilation: int) -> int:
    """The one with the fewest products, since the last tiles reach past the maps."""

    def products(size: int) -> int:
        return math.prod(-(-n // (size * dilation)) * (size + taps - 1) for n in maps.shape[1:3])

    return min(_TILE_SIZES, key=products)


def _input_points(maps: jax.Array, taps: int, dilation: int) -> jax.Array:
    known = {} if (shared := _shared.get()) is None else shared
    if (key := (id(maps), taps, dilation)) not in known:
        tile = _tile_size(maps, taps, dilation)
        points, halo, span = tile + taps - 1, taps // 2 * dilation, tile * dilation
        widths = [(halo, -size % span + span - halo) for size in maps.shape[1:3]]
        padded = jnp.pad(maps, [(0, 0), *widths, (0, 0)])
        # A dilated convolution is a plain one on each phase.
        batch, frames, bands, _ = padded.shape
        phases = padded.reshape(batch, frames // dilation, dilation, bands // dilation, -1)
        known[key] = maps, _transform(points, tile, False)(phases)  # Holding it keeps its id.
    return known[key][1]


def is_worthwhile(maps: jax.Array, kernel: jax.Array) -> bool:
    """With fewer channels, or few bands to fill the tiles, the transforms cost what they save."""
    return (
        kernel.shape[:2] in ((3, 3), (5, 5))
        and min(kernel.shape[2:]) >= _FEWEST_CHANNELS
        and maps.shape[2] >= 8
        and maps.size // maps.shape[3] >= _FEWEST_PLACES
        and maps.dtype.itemsize > 2  # They also magnify rounding, by ten to a hundred times.
    )


def winograd_convolution(maps: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    """Unstrided, with a 3x3 or 5x5 kernel."""
    (batch, frames, bands, _), (taps, _, inputs, outputs) = maps.shape, kernel.shape
    tiles = _input_points(maps, taps, dilation)
    evaluation = _evaluation(points := len(tiles), taps)
    both_axes = np.kron(evaluation, evaluation).astype(kernel.dtype)
    kernels = (both_axes @ kernel.reshape(taps**2, -1)).reshape(-1, inputs, outputs)
    # In forward mode this is a sum of two, which XLA would fuse across the reshape, unvectorised.
    products = materialise(tiles.reshape(points**2, -1, inputs) @ kernels)
    phases = _transform(points, points - taps + 1, True)(products.reshape(*tiles.shape[:-1], -1))
    return phases.reshape(batch, phases.shape[1] * dilation, -1, outputs)[:, :frames, :bands]
