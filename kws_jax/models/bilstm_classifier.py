"""A keyword classifier on the recogniser's encoder: the CNN's recurrent rival."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.normalisation import MaskedBatchNorm
from kws_jax.models.encoder import Encoder


class BiLstmClassifier(nn.Module):
    classes: int
    lstm_layers: int
    lstm_cells: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self, features: jax.Array, real_rows: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """Features [batch, time, bands] -> logits. `keys`, one for each row, select training."""
        # With the bands as channels, each is standardised, so that dB values saturate no gate.
        frames = MaskedBatchNorm(epsilon=1e-3, name="norm")(
            features[:, :, None], real_rows[:, None, None, None], keys is not None
        )[:, :, 0]
        encoder = Encoder(self.lstm_layers, self.lstm_cells, self.dropout_rate, name="encoder")
        encoded = encoder(frames, jnp.ones((*frames.shape[:2], 1), bool), keys)
        return nn.Dense(self.classes, name="head")(encoded.mean(1))
