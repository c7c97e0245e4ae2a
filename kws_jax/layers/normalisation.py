"""BatchNorm that leaves padding out of its statistics."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.bands import for_each_band


class MaskedBatchNorm(nn.Module):
    """Normalises each channel over the real frames of the global batch, then multiplies by `gain`.

    The gain is folded into one coefficient for each channel, so its gradient costs no pass over
    the maps beyond BatchNorm's own. Padded frames of the output mean nothing: callers mask them.
    """

    learned: bool = False
    """Adds a scale and a shift. A search goes without, because a scale would absorb alpha."""
    band_groups: int = 1
    """Equal groups of bands with statistics of their own: sub-spectral normalisation."""
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(
        self, maps: jax.Array, mask: jax.Array, train: bool, gain: jax.Array | float = 1.0
    ) -> jax.Array:
        """`mask` is [batch, time, 1, 1], or [batch, 1, 1, 1] where only whole rows are padding."""
        groups, (_, frames, bands, channels) = self.band_groups, maps.shape
        size, dtype = groups * channels, maps.dtype
        maps = maps.astype(jnp.promote_types(dtype, jnp.float32))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, size)
        running_variance = self.variable("batch_stats", "var", jnp.ones, size)

        # Summing first over what the mask does not tell apart saves a pass over the maps.
        unmasked = 1 if mask.shape[1] == 1 else 2 if groups == 1 else ()

        def average(values: jax.Array) -> jax.Array:
            by_band = jnp.where(mask, values.sum(unmasked, keepdims=True), 0).sum((0, 1))
            count = mask.sum() * (frames // mask.shape[1]) * (bands // groups)
            return by_band.reshape(groups, -1, channels).sum(1).ravel() / count

        if train:
            mean = average(maps)
            variance = jnp.maximum(average(jnp.square(maps)) - mean**2, 0)
            for running, value in (running_mean, mean), (running_variance, variance):
                running.value = self.momentum * running.value + (1 - self.momentum) * value
        else:
            mean, variance = running_mean.value, running_variance.value
        scale, shift = gain * jax.lax.rsqrt(variance + self.epsilon), jnp.zeros(size)
        if self.learned:
            scale *= self.param("scale", nn.initializers.ones, (size,))
            shift = gain * self.param("bias", nn.initializers.zeros, (size,))

        coefficients = jnp.stack([scale, shift - mean * scale]).reshape(2, groups, channels)
        # A recogniser's maps are wide enough to be quicker without.
        copies = bands if groups > 1 or mask.shape[1] == 1 else 1
        scale, shift = (for_each_band(own, copies) for own in coefficients)
        return (maps * scale + shift).astype(dtype)
