"""A 3x3 convolution, then a 2x2 max pool that drops an odd last frame or band."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.convolution import channel_products, convolve, weighted_sum
from kws_jax.layers.fusion import is_plain, materialise
from kws_jax.layers.pooling import largest, max_pool_tiles

_CORNERS = (0, 0), (0, 1), (1, 0), (1, 1)


@jax.custom_vjp
def _best_corner(patches: jax.Array, kernel: jax.Array) -> jax.Array:
    """4x4 patches [..., 16] -> the largest response of a [3, 3, out] kernel within each."""
    return _best_corner_forward(patches, kernel)[0]


def _best_corner_forward(patches: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple]:
    responses = [
        weighted_sum(
            [patches[..., 4 * (top + t) + left + f, None] for t in range(3) for f in range(3)],
            kernel.reshape(9, -1),
        )
        for top, left in _CORNERS
    ]
    best, winner = largest(responses)
    return best, (patches, kernel, winner)


def _best_corner_backward(saved: tuple, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    patches, kernel, winner = saved
    won = winner[..., None, :] == jnp.arange(4)[:, None]
    by_corner = jnp.where(won, gradient[..., None, :], 0).reshape(*gradient.shape[:-1], -1)

    def placed(kernel: jax.Array) -> jax.Array:
        """The kernel in each corner of a patch: [16, 4 out]."""
        widths = ([(top, 1 - top), (left, 1 - left), (0, 0)] for top, left in _CORNERS)
        return jnp.concatenate([jnp.pad(kernel, w) for w in widths], -1).reshape(16, -1)

    matrix, gather = jax.vjp(placed, kernel)
    return by_corner @ matrix.T, gather(channel_products(patches, by_corner))[0]


_best_corner.defvjp(_best_corner_forward, _best_corner_backward)


class PooledConv(nn.Module):
    """For maps of one fixed length. On one channel, the unpooled maps are never stored."""

    channels: int
    kernel_init: nn.initializers.Initializer

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (3, 3, maps.shape[-1], self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        kernel, bias = kernel.astype(maps.dtype), bias.astype(maps.dtype)
        if maps.shape[-1] > 1 or is_plain():
            return max_pool_tiles(convolve(maps, kernel), (2, 2)) + bias
        frames, bands = maps.shape[1] // 2 * 2, maps.shape[2] // 2 * 2
        padded = jnp.pad(maps, [(0, 0), (1, 1), (1, 1), (0, 0)])
        taps = [
            padded[:, t : t + frames : 2, f : f + bands : 2] for t in range(4) for f in range(4)
        ]
        return materialise(
            _best_corner(materialise(jnp.concatenate(taps, -1)), kernel[:, :, 0]) + bias
        )
