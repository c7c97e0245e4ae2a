"""What every recogniser has after its convolutions: a BiLSTM encoder, and a head per language."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.fusion import materialise
from kws_jax.layers.masking import frame_mask
from kws_jax.models.encoder import Encoder

_IMPOSSIBLE = -1e9  # Finite, because the CTC loss multiplies it by zero.


class Recogniser(nn.Module):
    """A subclass supplies the convolutional module."""

    lstm_layers: int
    lstm_cells: int
    dropout_rate: float
    heads: tuple[tuple[str, int], ...]
    """Each head's name and number of classes."""

    @property
    def time_stride(self) -> int:
        """Feature frames for each output frame."""
        raise NotImplementedError

    @nn.nowrap
    def convolve(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        """[batch, time, bands, 1] -> [batch, time', bands', channels], both zero where padded."""
        raise NotImplementedError

    @nn.compact
    def __call__(
        self, features: jax.Array, frame_counts: jax.Array, keys: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Features [batch, time, bands] -> logits [batch, heads, time', classes], frame counts.

        Passing `keys`, one for each utterance, selects training: dropout and batch statistics.
        Every head is computed, which costs little and lets one batch mix languages.
        """
        maps = features[..., None]
        mask = frame_mask(frame_counts, maps)
        maps = self.convolve(materialise(jnp.where(mask, maps, 0)), mask, keys is not None)
        frames, mask = maps.reshape(*maps.shape[:2], -1), mask[:, :: self.time_stride, 0]
        encoder = Encoder(self.lstm_layers, self.lstm_cells, self.dropout_rate, name="encoder")
        encoded, widest = encoder(frames, mask, keys), max(classes for _, classes in self.heads)
        logits = [
            jnp.pad(
                nn.Dense(classes, name=name)(encoded),
                [(0, 0), (0, 0), (0, widest - classes)],
                constant_values=_IMPOSSIBLE,
            )
            for name, classes in self.heads
        ]
        return jnp.stack(logits, 1), mask.sum((1, 2))
