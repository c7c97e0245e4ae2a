"""A keyword model whose convolutions are searched cells."""

import flax.linen as nn
import jax

from kws_jax.layers.dropout import channel_dropout
from kws_jax.layers.fusion import materialise
from kws_jax.layers.normalisation import MaskedBatchNorm
from kws_jax.models.architecture import Architecture
from kws_jax.models.bcresnet import classify
from kws_jax.models.cells import SCOPE, Cells


class DartsKws(nn.Module):
    classes: int
    dropout_rate: float
    architecture: Architecture
    rematerialise: bool = False

    @nn.compact
    def __call__(
        self, features: jax.Array, real_rows: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """Features [batch, time, bands] -> logits. `keys`, one for each row, select training."""
        mask, train = real_rows[:, None, None, None], keys is not None
        # The stem's ReLU comes before its BatchNorm, and keyword features are far from centred.
        maps = materialise(MaskedBatchNorm(name="standardise")(features[..., None], mask, train))
        maps = Cells(self.architecture, self.rematerialise, name=SCOPE)(maps, mask, train)
        maps = channel_dropout(maps, self.dropout_rate, keys)
        return classify(maps, mask, train, 2 * self.architecture.layout.widths[-1], self.classes)
