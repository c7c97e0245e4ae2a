"""The hand-designed recogniser that DARTS-ASR is compared with."""

import math

import flax.linen as nn
import jax

from kws_jax.layers.pooling import downsample_by_max
from kws_jax.models.conv_block import ConvBlock
from kws_jax.models.recogniser import Recogniser


class Vgg(Recogniser):
    """Pairs of 3x3 convolutions, with a max pool between each pair and the next."""

    channels: int
    pools: tuple[tuple[int, int], ...]

    @property
    def time_stride(self) -> int:
        return math.prod(time for time, _ in self.pools)

    @nn.nowrap
    def convolve(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        for stage, pool in enumerate(((1, 1), *self.pools)):
            maps, mask = downsample_by_max(maps, mask, pool), mask[:, :: pool[0]]
            for depth in 2 * stage, 2 * stage + 1:
                maps = ConvBlock(self.channels, 3, name=f"conv_{depth}")(maps, mask, train)
        return maps
