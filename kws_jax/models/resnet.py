"""A small residual network of full convolutions, which a CPU runs faster than depthwise ones."""

from typing import NamedTuple

import flax.linen as nn
import jax

from kws_jax.layers.convolution import KERNEL_INIT, Conv, Pair
from kws_jax.layers.dropout import dropout
from kws_jax.layers.fusion import materialise
from kws_jax.layers.normalisation import MaskedBatchNorm


class Stage(NamedTuple):
    width: float
    """As a multiple of the network's channels."""
    size: Pair
    strides: Pair = (1, 1)
    dilation: int = 1
    is_residual: bool = False


# These share their weights between bands, so what they learn of one voice serves for others.
SPECTRAL = (
    Stage(0.75, (5, 5), (2, 2)),
    Stage(1, (3, 3), (1, 2)),
    Stage(1, (3, 3), is_residual=True),
    Stage(1.5, (3, 3), (2, 2)),
    Stage(1.5, (3, 3), is_residual=True),
)
# These take all of a frame's bands as channels, and come to span the window.
TEMPORAL = (
    Stage(8 / 3, (1, 1)),
    *(Stage(8 / 3, (3, 1), dilation=2**depth, is_residual=True) for depth in range(4)),
)


class ResNet(nn.Module):
    classes: int
    channels: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self, features: jax.Array, real_rows: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """Features [batch, time, bands] -> logits. `keys`, one for each row, select training."""
        maps, mask, train = features[..., None], real_rows[:, None, None, None], keys is not None
        for depth, (width, size, strides, dilation, is_residual) in enumerate(SPECTRAL + TEMPORAL):
            if depth == len(SPECTRAL):
                maps = maps.reshape(*maps.shape[:2], 1, maps.shape[2] * maps.shape[3])
            channels = round(width * self.channels)
            conv = Conv(channels, size, strides, dilation, use_bias=False, name=f"conv_{depth}")
            filtered = MaskedBatchNorm(learned=True, name=f"norm_{depth}")(conv(maps), mask, train)
            maps = materialise(nn.relu(filtered + maps if is_residual else filtered))
        pooled = dropout(maps.mean(1), self.dropout_rate, keys)[:, 0]
        return nn.Dense(self.classes, kernel_init=KERNEL_INIT, name="head")(pooled)
