"""The path from clips, each at most a window long, to a keyword model's input."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from kws_jax.features.augmentation import (
    SpecAugment,
    add_noise,
    equaliser_gains,
    perturb_speed,
    uniform_draws,
)
from kws_jax.features.representations import Spectrogram

_WAVEFORM_DRAWS = _EQUALISER_DRAWS = 6


@dataclasses.dataclass(frozen=True)
class KeywordFrontEnd:
    spectrogram: Spectrogram
    window_samples: int
    centred: bool
    spec_augment: SpecAugment
    speed_percent: int
    probability: float
    shift_seconds: float
    noise_gain: float
    noise_is_relative: bool
    gain_db: float
    equaliser_db: float
    clamp: bool
    redraw_silence: bool

    @classmethod
    def from_config(cls, config: ConfigDict, window_seconds: float) -> "KeywordFrontEnd":
        augment = {key: value for key, value in config.augment.items() if "_mask" not in key}
        if config.data.negatives:  # A detector's windows come placed, and a shift would cut words.
            augment["shift_seconds"] = 0
        return cls(
            Spectrogram(**config.features),
            round(window_seconds * config.features.sample_rate),
            config.data.padding == "both",
            SpecAugment.from_config(config.augment),
            **augment,
        )

    @property
    def augments(self) -> bool:
        by_chance = self.probability and (self.shift_seconds or self.noise_gain)
        always = self.speed_percent, self.gain_db, self.equaliser_db, self.spec_augment.draw_count
        return bool(by_chance or any(always) or self.clamp or self.redraw_silence)

    def _placed(self, samples: jax.Array, count: jax.Array, shift: jax.Array | int) -> jax.Array:
        """A window with the clip in its middle or at its start, and then `shift` samples later."""
        window = self.window_samples
        start = jnp.maximum((count - window) // 2, -window if self.centred else 0) - shift
        return jax.lax.dynamic_slice(jnp.pad(samples, window), (start + window,), (window,))

    def windows(self, samples: jax.Array, sample_counts: jax.Array) -> jax.Array:
        return jax.vmap(self._placed, (0, 0, None))(samples, sample_counts, 0)

    def __call__(self, samples: jax.Array, sample_counts: jax.Array) -> jax.Array:
        """Features [batch, frames, bands]."""
        return self.spectrogram(self.windows(samples, sample_counts))

    def _disturbed(
        self, draws: jax.Array, samples: jax.Array, count: jax.Array, noise: jax.Array
    ) -> jax.Array:
        if self.speed_percent:
            room = jnp.pad(
                samples, (0, len(samples) * self.speed_percent // (99 - self.speed_percent))
            )
            samples, count = perturb_speed(draws[0], room, count, jnp.array(1), self.speed_percent)
        chosen = draws[1] < self.probability
        shift = chosen * (2 * draws[2] - 1) * self.shift_seconds * self.spectrogram.sample_rate
        samples = self._placed(samples, count, shift.astype(int))
        if self.noise_gain:
            most_gain = chosen * self.noise_gain
            samples = add_noise(draws[3:5], samples, noise, most_gain, self.noise_is_relative)
        return samples * 10 ** ((2 * draws[5] - 1) * self.gain_db / 20)

    def _bin_gains(self, draws: jax.Array) -> jax.Array:
        hertz = np.fft.rfftfreq(self.spectrogram.fft_samples, 1 / self.spectrogram.sample_rate)
        return equaliser_gains(draws, hertz, self.equaliser_db)

    def augmented(
        self,
        samples: jax.Array,
        sample_counts: jax.Array,
        keys: jax.Array,
        noise: jax.Array,
        is_silence: jax.Array | bool = False,
    ) -> jax.Array:
        """The same for training, with a key for each clip and a long stretch of `noise`.

        With `redraw_silence`, the rows where `is_silence` is true become noise at a gain up to 1.
        """
        draws = uniform_draws(
            keys, _WAVEFORM_DRAWS + _EQUALISER_DRAWS + self.spec_augment.draw_count
        )
        samples = jax.vmap(self._disturbed, (0, 0, 0, None))(draws, samples, sample_counts, noise)
        if self.redraw_silence:
            zeros, max_gain = jnp.zeros(self.window_samples), jnp.ones(())
            silence = jax.vmap(lambda row: add_noise(row[3:5], zeros, noise, max_gain, False))(
                draws
            )
            samples = jnp.where(jnp.reshape(is_silence, (-1, 1)), silence, samples)
        if self.clamp:
            samples = samples.clip(-1, 1)
        curve_draws, mask_draws = jnp.split(draws[:, _WAVEFORM_DRAWS:], [_EQUALISER_DRAWS], 1)
        gains = jax.vmap(self._bin_gains)(curve_draws) if self.equaliser_db else None
        features = self.spectrogram.compute_features(samples, gains)
        if not self.spec_augment.draw_count:
            return features
        # These features are not centred, so a mask of zeros could be the loudest thing in a clip.
        mean = features.mean((1, 2), keepdims=True)
        return mean + jax.vmap(self.spec_augment, (0, 0, None))(
            mask_draws, features - mean, features.shape[1]
        )
