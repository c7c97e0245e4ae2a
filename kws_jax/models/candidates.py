"""The operations that a search chooses between on each edge. Each keeps its input's shape."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.convolution import Conv, Pair
from kws_jax.layers.depthwise import DepthwiseConv
from kws_jax.layers.fusion import materialise
from kws_jax.layers.pooling import average_pool_3x3, max_pool_3x3

Normalise = Callable[[jax.Array], jax.Array]
ZERO = "zero"


@dataclasses.dataclass(frozen=True)
class Learned:
    """A function of (maps, normalise) that makes Flax layers. The cell adds ReLU and BatchNorm.

    The maps are zero at padded frames. `normalise` is a BatchNorm that makes them so again.
    """

    apply: Callable[[jax.Array, Normalise], jax.Array]


@dataclasses.dataclass(frozen=True)
class ParameterFree:
    """A function of (maps, mask), which a node's outgoing edges share."""

    apply: Callable[[jax.Array, jax.Array], jax.Array]


def _conv(maps: jax.Array, _: Normalise, size: Pair, dilation: int = 1) -> jax.Array:
    return Conv(maps.shape[-1], size, dilation=dilation, name="conv")(maps)


def _separable(maps: jax.Array, _: Normalise, size: Pair, dilation: int = 1) -> jax.Array:
    filtered = DepthwiseConv(size, dilation=dilation, name="depthwise")(maps)
    return Conv(maps.shape[-1], 1, name="conv")(filtered)


def _broadcast_residual(maps: jax.Array, normalise: Normalise) -> jax.Array:
    """After BC-ResNet's block: channels are mixed once a frame, not once for each band."""
    spectral = DepthwiseConv((1, 3), name="frequency")(maps)
    temporal = DepthwiseConv((5, 1), name="time")(materialise(spectral.mean(2, keepdims=True)))
    temporal = Conv(maps.shape[-1], 1, name="conv")(nn.silu(normalise(temporal)))
    return materialise(maps + spectral + materialise(temporal))


def _sized(function: Callable[..., jax.Array], size: Pair, dilation: int = 1) -> Learned:
    return Learned(functools.partial(function, size=size, dilation=dilation))


CANDIDATES: dict[str, Learned | ParameterFree] = {
    "conv_3x3": _sized(_conv, (3, 3)),
    "conv_5x5": _sized(_conv, (5, 5)),
    "dilated_conv_3x3": _sized(_conv, (3, 3), dilation=2),
    "dilated_conv_5x5": _sized(_conv, (5, 5), dilation=2),
    "separable_conv_3x3": _sized(_separable, (3, 3)),
    "dilated_separable_conv_3x3": _sized(_separable, (3, 3), dilation=2),
    "time_conv_3": _sized(_conv, (3, 1)),
    "frequency_conv_3": _sized(_conv, (1, 3)),
    "broadcast_residual": Learned(_broadcast_residual),
    "average_pool_3x3": ParameterFree(average_pool_3x3),
    "max_pool_3x3": ParameterFree(max_pool_3x3),
    "skip": ParameterFree(lambda maps, mask: maps),
    ZERO: ParameterFree(lambda maps, mask: jnp.zeros_like(maps)),
}
PAPER_CANDIDATES = (
    "conv_3x3",
    "conv_5x5",
    "dilated_conv_3x3",
    "dilated_conv_5x5",
    "average_pool_3x3",
    "max_pool_3x3",
    "skip",
)


def is_parameter_free(name: str) -> bool:
    return isinstance(CANDIDATES.get(name), ParameterFree)
