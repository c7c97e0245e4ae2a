"""Augmentation, for one utterance: `jax.vmap` these over a batch.

They take uniform draws in place of keys, because each use of a key is slow to compile.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from kws_jax.features.spectra import windowed_sinc

_BLOCK = 100  # Output samples at a time. At a speed of p percent they span exactly p input samples.
_HALO = 16  # Half the length of the interpolation filter.
_MIN_PERCENT, _MAX_PERCENT = 70, 130
_SPAN = _MAX_PERCENT + 2 * _HALO


@functools.cache
def _resampling_filters() -> np.ndarray:
    """[speeds, span, block]: a windowed sinc for each output sample of a block."""
    percent = np.arange(_MIN_PERCENT, _MAX_PERCENT + 1)[:, None, None]
    distance = np.arange(_SPAN)[:, None] - _HALO - np.arange(_BLOCK) * percent / 100
    return windowed_sinc(distance, np.minimum(1, 100 / percent), _HALO)


def change_speed(
    samples: jax.Array, count: jax.Array, percent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Plays `samples[:count]` at a whole `percent` (70 to 130) of its speed, with the new count.

    Every block shares its filters, so the work is one matrix product.
    """
    length = len(samples)
    padded = jnp.pad(samples, (_HALO, _SPAN))
    starts = jnp.arange(-(-length // _BLOCK)) * percent
    blocks = jax.vmap(lambda start: jax.lax.dynamic_slice(padded, (start,), (_SPAN,)))(starts)

    filters = jnp.asarray(_resampling_filters())[percent - _MIN_PERCENT]
    resampled = jnp.matmul(blocks, filters, precision="highest").reshape(-1)[:length]
    count = count * 100 // percent
    return jnp.where(jnp.arange(length) < count, resampled, 0), count


def perturb_speed(
    draw: jax.Array, samples: jax.Array, count: jax.Array, fewest: jax.Array, spread_percent: int
) -> tuple[jax.Array, jax.Array]:
    """A random speed, at which the audio still fits its row and keeps `fewest` samples."""
    drawn = 100 - spread_percent + (draw * (2 * spread_percent + 1)).astype(int)
    slowest = -(-count * 100 // len(samples))
    fastest = jnp.maximum(count * 100 // jnp.maximum(fewest, 1), 100)
    return change_speed(samples, count, jnp.clip(drawn, slowest, fastest))


def add_noise(
    draws: jax.Array, samples: jax.Array, noise: jax.Array, most_gain: jax.Array, relative: bool
) -> jax.Array:
    """Adds a random stretch of `noise` at a random gain. It takes two draws.

    With `relative`, a gain of 1 makes the noise as loud as the samples.
    """
    start = (draws[0] * (len(noise) - len(samples))).astype(int)
    stretch = jax.lax.dynamic_slice(noise, (start,), samples.shape)
    gain = draws[1] * most_gain
    if relative:
        gain *= jnp.sqrt(jnp.square(samples).sum() / (jnp.square(stretch).sum() + 1e-6))
    return samples + gain * stretch


def equaliser_gains(draws: jax.Array, hertz: np.ndarray, most_db: float) -> jax.Array:
    """A smooth random response, as of another microphone or room: a power gain at each of `hertz`.

    Draw k weighs a cosine of k half periods along the mel scale, by up to `most_db` / k.
    """
    mels, orders = np.log1p(hertz / 700), np.arange(1, len(draws) + 1)[:, None]
    curves = np.cos(np.pi * orders * mels / mels[-1]) / orders
    return 10 ** (most_db / 10 * (2 * draws - 1) @ curves.astype(np.float32))


def mask_spans(
    draws: jax.Array, features: jax.Array, extent: jax.Array | int, axis: int, share: float
) -> jax.Array:
    """SpecAugment on [frames, bands]: zeroes spans, each up to `share` of the first `extent`.

    Each span takes two draws. Park et al. 2019, arXiv 1904.08779.
    """
    width_draws, start_draws = draws.reshape(2, len(draws) // 2, 1)
    widths = jnp.floor(width_draws * (share * extent + 1))
    starts = jnp.floor(start_draws * (extent - widths + 1))
    positions = jnp.arange(features.shape[axis])
    hidden = ((starts <= positions) & (positions < starts + widths)).any(0)
    return jnp.where(jnp.expand_dims(hidden, 1 - axis), 0, features)


@dataclasses.dataclass(frozen=True)
class SpecAugment:
    frequency_masks: int
    frequency_mask_share: float
    time_masks: int
    time_mask_share: float

    @classmethod
    def from_config(cls, augment: ConfigDict) -> "SpecAugment":
        return cls(*(augment[field.name] for field in dataclasses.fields(cls)))

    @property
    def draw_count(self) -> int:
        return 2 * (self.frequency_masks + self.time_masks)

    def __call__(self, draws: jax.Array, features: jax.Array, frames: jax.Array | int) -> jax.Array:
        band_draws, time_draws = jnp.split(draws, [2 * self.frequency_masks])
        features = mask_spans(band_draws, features, features.shape[1], 1, self.frequency_mask_share)
        return mask_spans(time_draws, features, frames, 0, self.time_mask_share)


def uniform_draws(keys: jax.Array, count: int) -> jax.Array:
    """[batch, count], from a key for each utterance."""
    return jax.vmap(lambda key: jax.random.uniform(key, (count,)))(keys)
