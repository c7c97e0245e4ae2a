"""Depthwise convolution as shifted multiply-adds, which beat `feature_group_count` on a CPU."""

import flax.linen as nn
import jax

from kws_jax.layers.bands import for_each_band
from kws_jax.layers.convolution import (
    KERNEL_INIT,
    Pair,
    shifted,
    standard_convolution,
    weighted_sum,
)
from kws_jax.layers.fusion import is_plain, materialise


class DepthwiseConv(nn.Module):
    """Filters each channel alone, with no bias. Each axis becomes ceil(n / stride)."""

    size: Pair
    strides: Pair = (1, 1)
    dilation: int = 1

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        kernel = self.param("kernel", KERNEL_INIT, (*self.size, 1, maps.shape[-1]))
        if is_plain():
            return standard_convolution(maps, kernel, self.strides, self.dilation)
        views = shifted(maps, self.size, self.strides, self.dilation)
        taps = kernel.reshape(len(views), 1, -1).astype(maps.dtype)
        return materialise(weighted_sum(views, for_each_band(taps, views[0].shape[2])))


class DepthwiseCollapse(nn.Module):
    """A depthwise convolution as tall as its input and padded in time only, so one band is left."""

    frames: int

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        kernel = self.param("kernel", KERNEL_INIT, (self.frames, maps.shape[2], 1, maps.shape[3]))
        if is_plain():
            return standard_convolution(maps, kernel, pads_bands=False)
        filtered = weighted_sum(shifted(maps, (self.frames, 1)), kernel[:, :, 0].astype(maps.dtype))
        return materialise(filtered).sum(2, keepdims=True)
