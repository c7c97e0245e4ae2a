"""The path from padded waveforms to a recogniser's input."""

import dataclasses

import jax
import jax.numpy as jnp

from kws_jax.data.batch import Batch
from kws_jax.data.dc_offset import remove_dc_offset
from kws_jax.features.augmentation import SpecAugment, perturb_speed, uniform_draws
from kws_jax.features.log_mel import frame_counts, log_mel, normalise
from kws_jax.features.pitch import PITCH_FEATURES, pitch_features


@dataclasses.dataclass(frozen=True)
class FrontEnd:
    mel_bands: int
    speed_percent: int
    spec_augment: SpecAugment
    pitch: bool

    @property
    def bands(self) -> int:
        return self.mel_bands + PITCH_FEATURES * self.pitch

    def __call__(self, samples: jax.Array, sample_counts: jax.Array) -> tuple[jax.Array, jax.Array]:
        """(features [batch, frames, bands], frame counts)."""
        return self._compute_features(remove_dc_offset(jnp.asarray(samples)), sample_counts)

    def _compute_features(
        self, samples: jax.Array, sample_counts: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        counts = frame_counts(sample_counts)
        features = normalise(log_mel(samples, self.mel_bands), counts)
        if self.pitch:
            features = jnp.concatenate([features, pitch_features(samples, sample_counts)], -1)
        return features, counts

    def augmented(self, batch: Batch, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The same for training, with a key for each utterance."""
        draws = uniform_draws(keys, 1 + self.spec_augment.draw_count)
        samples, sample_counts = batch.samples, batch.sample_counts
        if self.speed_percent:
            samples, sample_counts = jax.vmap(perturb_speed, (0, 0, 0, 0, None))(
                draws[:, 0], samples, sample_counts, batch.fewest_samples, self.speed_percent
            )
        features, counts = self._compute_features(samples, sample_counts)
        return jax.vmap(self.spec_augment)(draws[:, 1:], features, counts), counts
