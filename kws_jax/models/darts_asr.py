"""The DARTS-ASR recogniser, whose convolutions are searched cells."""

import math

import flax.linen as nn
import jax

from kws_jax.models.architecture import Architecture
from kws_jax.models.cells import SCOPE, Cells
from kws_jax.models.recogniser import Recogniser


class DartsAsr(Recogniser):
    architecture: Architecture
    rematerialise: bool = False

    @property
    def time_stride(self) -> int:
        layout = self.architecture.layout
        steps = *layout.stem_strides, *layout.cell_pools, layout.pool
        return math.prod(time for time, _ in steps)

    @nn.nowrap
    def convolve(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        return Cells(self.architecture, self.rematerialise, name=SCOPE)(maps, mask, train)
