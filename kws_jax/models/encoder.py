"""The recurrent encoder."""

import flax.linen as nn
import jax

from kws_jax.layers.dropout import dropout, split_keys
from kws_jax.layers.lstm import BiLstm


class Encoder(nn.Module):
    """Stacked BiLSTMs, with dropout around each when there are `keys`, one for each utterance."""

    layers: int
    cells: int
    dropout_rate: float

    @nn.compact
    def __call__(self, frames: jax.Array, mask: jax.Array, keys: jax.Array | None) -> jax.Array:
        *layer_keys, last_keys = split_keys(keys, self.layers + 1)
        for depth in range(self.layers):
            frames = dropout(frames, self.dropout_rate, layer_keys[depth])
            frames = BiLstm(self.cells, name=f"lstm_{depth}")(frames, mask)
        return dropout(frames, self.dropout_rate, last_keys)
