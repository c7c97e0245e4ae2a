"""The block that stems and VGGs are made of."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.convolution import Conv, Pair
from kws_jax.layers.fusion import materialise
from kws_jax.layers.normalisation import MaskedBatchNorm


class ConvBlock(nn.Module):
    """Convolution, ReLU and BatchNorm, zero at padded frames. `mask` is the input's."""

    channels: int
    size: int
    strides: Pair = (1, 1)

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        maps = nn.relu(Conv(self.channels, self.size, self.strides, name="conv")(maps))
        mask = mask[:, :: self.strides[0]]
        return materialise(jnp.where(mask, MaskedBatchNorm(name="norm")(maps, mask, train), 0))
