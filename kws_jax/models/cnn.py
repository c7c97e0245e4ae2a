"""The keyword CNN of Hickey et al., Korea Computer Congress 2020."""

import flax.linen as nn
import jax

from kws_jax.layers.dropout import dropout, split_keys
from kws_jax.layers.fusion import materialise
from kws_jax.layers.normalisation import MaskedBatchNorm
from kws_jax.layers.pooled_convolution import PooledConv

_STAGES, _FILTERS, _HIDDEN = 4, 32, 128
_GLOROT = nn.initializers.glorot_uniform()


class Cnn(nn.Module):
    classes: int
    dropout_rate: float
    head_dropout_rate: float

    @nn.compact
    def __call__(
        self, features: jax.Array, real_rows: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """Features [batch, time, bands] -> logits. `keys`, one for each row, select training."""
        head_keys, *stage_keys = split_keys(keys, _STAGES)
        maps = nn.relu(PooledConv(_FILTERS, _GLOROT, name="conv_0")(features[..., None]))
        norm = MaskedBatchNorm(learned=True, momentum=0.99, epsilon=1e-3, name="norm")
        maps = materialise(norm(maps, real_rows[:, None, None, None], keys is not None))
        for stage in range(1, _STAGES):
            maps = nn.elu(PooledConv(_FILTERS, _GLOROT, name=f"conv_{stage}")(maps))
            maps = materialise(dropout(maps, self.dropout_rate, stage_keys[stage - 1]))
        hidden = nn.Dense(_HIDDEN, kernel_init=_GLOROT, name="hidden")(
            maps.reshape(maps.shape[0], -1)
        )
        hidden = dropout(nn.elu(hidden)[:, None], self.head_dropout_rate, head_keys)[:, 0]
        return nn.Dense(self.classes, kernel_init=_GLOROT, name="head")(hidden)
