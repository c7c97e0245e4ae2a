"""Convolution whose output frames do not depend on how far the batch is padded."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from kws_jax.layers.fusion import is_plain, materialise
from kws_jax.layers.winograd import is_worthwhile, winograd_convolution

KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
Pair = tuple[int, int]


def shifted(
    maps: jax.Array, size: Pair, strides: Pair = (1, 1), dilation: int = 1, fill: float = 0
) -> list[jax.Array]:
    """What each tap of an odd kernel sees, in row-major order, with `fill` past the edges."""
    _, frames, bands, _ = maps.shape
    widths = [(0, 0), *((taps // 2 * dilation,) * 2 for taps in size), (0, 0)]
    padded = jnp.pad(maps, widths, constant_values=fill)
    return [
        padded[:, row : row + frames : strides[0], column : column + bands : strides[1]]
        for row in range(0, size[0] * dilation, dilation)
        for column in range(0, size[1] * dilation, dilation)
    ]


def weighted_sum(views: Sequence[jax.Array], taps: jax.Array) -> jax.Array:
    """The sum of each view times its row of `taps`, which XLA fuses into one pass."""
    return functools.reduce(jnp.add, (view * tap for view, tap in zip(views, taps, strict=True)))


def channel_products(left: jax.Array, right: jax.Array) -> jax.Array:
    """[left channels, right channels], summed over every position.

    As one long, thin product this runs on one core, after a transpose. Row by row it does not.
    """
    left, right = (maps.reshape(len(maps), -1, maps.shape[-1]) for maps in (left, right))
    return materialise(jnp.einsum("bnl,bnr->blr", left, right)).sum(0)


def standard_convolution(
    maps: jax.Array,
    kernel: jax.Array,
    strides: Pair = (1, 1),
    dilation: int = 1,
    pads_bands: bool = True,
) -> jax.Array:
    """A kernel with fewer input channels than the maps filters them in groups."""
    # Spelled out, because under a stride "SAME" shifts with the input's length.
    frames, bands = (size // 2 * dilation for size in kernel.shape[:2])
    padding, groups = [(frames,) * 2, (bands * pads_bands,) * 2], maps.shape[3] // kernel.shape[2]
    return lax.conv_general_dilated(
        maps, kernel, strides, padding, None, (dilation,) * 2, ("NHWC", "HWIO", "NHWC"), groups
    )


def _plain(maps: jax.Array, kernel: jax.Array, strides: Pair, dilation: int) -> jax.Array:
    if kernel.shape[:2] == strides == (1, 1):
        return maps @ kernel[0, 0]
    return standard_convolution(maps, kernel, strides, dilation)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _unstrided(maps: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    return _plain(maps, kernel, (1, 1), dilation)


def _unstrided_backward(
    dilation: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The input's frequency shifts times the gradient's time shifts give all taps in one product.

    On a CPU, that is up to three times as fast as XLA's own kernel gradient.
    """
    maps, kernel = saved
    rows, columns, inputs, outputs = kernel.shape
    products = channel_products(
        jnp.concatenate(shifted(maps, (1, columns), dilation=dilation), -1),
        jnp.concatenate(shifted(gradient, (rows, 1), dilation=dilation)[::-1], -1),
    )
    return (
        _plain(gradient, kernel[::-1, ::-1].swapaxes(2, 3), (1, 1), dilation),
        products.reshape(columns, inputs, rows, outputs).transpose(2, 0, 1, 3),
    )


_unstrided.defvjp(
    lambda maps, kernel, dilation: (_plain(maps, kernel, (1, 1), dilation), (maps, kernel)),
    _unstrided_backward,
)


def convolve(
    maps: jax.Array, kernel: jax.Array, strides: Pair = (1, 1), dilation: int = 1
) -> jax.Array:
    """Convolves with an odd [time, frequency, in, out] kernel: n becomes ceil(n / stride)."""
    if is_plain():
        return standard_convolution(maps, kernel, strides, dilation)
    if maps.shape[-1] == 1:
        # On one channel, XLA's convolution and its gradient are slower than a product of patches.
        size = kernel.shape[0], kernel.shape[1]
        maps = jnp.concatenate(shifted(maps, size, strides, dilation), -1)
        kernel, strides = kernel.reshape(1, 1, maps.shape[-1], -1), (1, 1)
    if strides == (1, 1) and jax.default_backend() == "cpu":
        fast = winograd_convolution if is_worthwhile(maps, kernel) else _unstrided
        return fast(maps, kernel, dilation)
    return _plain(maps, kernel, strides, dilation)


class Conv(nn.Module):
    """Its input must be zero at padded frames."""

    channels: int
    size: int | Pair
    strides: Pair = (1, 1)
    dilation: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        shape = (*size, maps.shape[-1], self.channels)
        kernel = self.param("kernel", KERNEL_INIT, shape).astype(maps.dtype)
        maps = convolve(maps, kernel, self.strides, self.dilation)
        if self.use_bias:
            maps += self.param("bias", nn.initializers.zeros, (self.channels,)).astype(maps.dtype)
        return maps
