"""The recogniser's features: log-mel spectrograms of padded batches."""

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.features.spectra import power_spectra, to_mel

FFT_SAMPLES = 512
WINDOW_SAMPLES = 400
HOP_SAMPLES = 160
_TINY_POWER = 1e-24
_DYNAMIC_RANGE = 80 * np.log(10) / 10  # 80 dB, in natural-log units of power.


def frame_counts(sample_counts: jax.Array) -> jax.Array:
    """Frames are centred on samples 0, hop, 2 hop and so on, up to the last real sample."""
    return -(-sample_counts // HOP_SAMPLES)


def log_mel(samples: jax.Array, bands: int) -> jax.Array:
    """[batch, samples], zero where padded -> ln(mel power), [batch, frames, bands]."""
    centred = jnp.pad(samples, [(0, 0), (WINDOW_SAMPLES // 2, 0)])
    frames = -(-samples.shape[1] // HOP_SAMPLES)
    power = power_spectra(centred, frames, WINDOW_SAMPLES, HOP_SAMPLES, FFT_SAMPLES)
    return jnp.log(jnp.maximum(to_mel(power, SAMPLE_RATE, FFT_SAMPLES, bands), _TINY_POWER))


def normalise(features: jax.Array, counts: jax.Array) -> jax.Array:
    """Floors an utterance 80 dB under its peak, centres each band, and scales to unit variance.

    That removes the recording's level and channel. All bands share the scale, so that an empty
    band (above 4 kHz on a telephone line) is not blown up into noise. Padded frames become zero.
    """
    mask = (jnp.arange(features.shape[1]) < counts[:, None])[..., None]
    frames = jnp.maximum(counts, 1)[:, None, None]
    peak = jnp.where(mask, features, np.log(_TINY_POWER)).max((1, 2), keepdims=True)
    features = jnp.where(mask, jnp.maximum(features - peak, -_DYNAMIC_RANGE), 0)
    centred = jnp.where(mask, features - features.sum(1, keepdims=True) / frames, 0)
    variance = jnp.square(centred).mean(2, keepdims=True).sum(1, keepdims=True) / frames
    return centred * jax.lax.rsqrt(variance + 1e-5)
