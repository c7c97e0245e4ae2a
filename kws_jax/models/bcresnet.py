"""BC-ResNet: Kim, Chang, Lee and Sung, INTERSPEECH 2021, arXiv 2106.04140."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.bands import band_mean, to_every_band
from kws_jax.layers.convolution import KERNEL_INIT, Conv
from kws_jax.layers.depthwise import DepthwiseCollapse, DepthwiseConv
from kws_jax.layers.dropout import dropout
from kws_jax.layers.fusion import materialise
from kws_jax.layers.normalisation import MaskedBatchNorm

# Blocks, width as a multiple of 8 tau, and the first block's stride in frequency.
_STAGES = (2, 1.0, 1), (2, 1.5, 2), (4, 2.0, 2), (4, 2.5, 1)
_BAND_GROUPS = 5


class NormalisedConv(nn.Module):
    """Convolution, BatchNorm and ReLU."""

    channels: int
    size: int = 1
    strides: tuple[int, int] = (1, 1)

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        maps = Conv(self.channels, self.size, self.strides, use_bias=False, name="conv")(maps)
        return materialise(nn.relu(MaskedBatchNorm(learned=True, name="norm")(maps, mask, train)))


class BroadcastBlock(nn.Module):
    """Filters along frequency, and adds to every band a filter along time of the bands' mean."""

    channels: int
    band_stride: int
    dilation: int

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array, train: bool, kept: jax.Array) -> jax.Array:
        """`kept` [batch, 1, 1, channels] is the channel dropout of the broadcast part."""
        keeps_shape = maps.shape[-1] == self.channels and self.band_stride == 1
        if maps.shape[-1] != self.channels:
            maps = NormalisedConv(self.channels, name="transition")(maps, mask, train)
        spectral = DepthwiseConv((1, 3), (1, self.band_stride), name="frequency")(maps)
        norm = MaskedBatchNorm(learned=True, band_groups=_BAND_GROUPS, name="frequency_norm")
        spectral = norm(spectral, mask, train)

        temporal = band_mean(spectral)
        temporal = DepthwiseConv((3, 1), dilation=self.dilation, name="time")(temporal)
        temporal = nn.silu(MaskedBatchNorm(learned=True, name="time_norm")(temporal, mask, train))
        temporal = Conv(self.channels, 1, use_bias=False, name="mix")(temporal) * kept
        temporal = to_every_band(temporal, spectral.shape[2])
        return materialise(nn.relu(spectral + temporal + (maps if keeps_shape else 0)))


def classify(maps: jax.Array, mask: jax.Array, train: bool, width: int, classes: int) -> jax.Array:
    """BC-ResNet's last layers, which become part of the calling module: maps -> logits."""
    maps = DepthwiseCollapse(5, name="collapse")(maps)
    maps = NormalisedConv(width, name="widen")(maps, mask, train)
    return nn.Dense(classes, kernel_init=KERNEL_INIT, name="head")(maps.mean((1, 2)))


class BcResNet(nn.Module):
    classes: int
    tau: float
    dropout_rate: float

    @nn.compact
    def __call__(
        self, features: jax.Array, real_rows: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """Features [batch, time, bands] -> logits. `keys`, one for each row, select training."""
        base, mask, train = int(8 * self.tau), real_rows[:, None, None, None], keys is not None
        blocks = [
            BroadcastBlock(
                int(width * base), 1 if index else stride, 2**stage, name=f"block_{stage}_{index}"
            )
            for stage, (count, width, stride) in enumerate(_STAGES)
            for index in range(count)
        ]
        # One draw for all blocks, because each use of a key is slow to compile.
        rows = len(features) if train else 1
        ones = jnp.ones((rows, len(blocks), 1, blocks[-1].channels), features.dtype)
        kept = dropout(ones, self.dropout_rate, keys)

        maps = NormalisedConv(2 * base, 5, (1, 2), name="stem")(features[..., None], mask, train)
        for depth, block in enumerate(blocks):
            maps = block(maps, mask, train, kept[:, depth : depth + 1, :, : block.channels])
        return classify(maps, mask, train, 4 * base, self.classes)
