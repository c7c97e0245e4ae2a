"""A keyword model's input: the CNN paper's four representations, and BC-ResNet's log-mel."""

import dataclasses

import jax
import jax.numpy as jnp

from kws_jax.data.dc_offset import remove_dc_offset
from kws_jax.features.spectra import power_spectra, to_mel

_RANGE_DB = 80


def _decibels(power: jax.Array) -> jax.Array:
    """Floored under each clip's own peak, so that a clip does not depend on its batch."""
    level = 10 * jnp.log10(jnp.maximum(power, 1e-10))
    return jnp.maximum(level, level.max((1, 2), keepdims=True) - _RANGE_DB)


@dataclasses.dataclass(frozen=True)
class Spectrogram:
    """The config's `features` section. Frames are centred, with the clip reflected at its ends."""

    representation: str
    power_as_amplitude: bool
    sample_rate: int
    fft_samples: int
    window_samples: int
    hop_samples: int
    mel_bands: int

    def __call__(self, samples: jax.Array) -> jax.Array:
        """[batch, samples] -> [batch, frames, bands], without any DC offset."""
        return self.compute_features(remove_dc_offset(jnp.asarray(samples)))

    def compute_features(self, samples: jax.Array, bin_gains: jax.Array | None = None) -> jax.Array:
        """Transforms `samples` unchanged. `bin_gains` [batch, bins] scale the power."""
        fft, window, hop = self.fft_samples, self.window_samples, self.hop_samples
        padded = jnp.pad(samples, [(0, 0), (fft // 2, fft // 2)], "reflect")
        frames = 1 + (padded.shape[1] - fft) // hop
        power = power_spectra(padded[:, (fft - window) // 2 :], frames, window, hop, fft)
        if bin_gains is not None:
            power *= bin_gains[:, None]

        def mel(spectra: jax.Array, htk: bool = False) -> jax.Array:
            return to_mel(spectra, self.sample_rate, fft, self.mel_bands, htk)

        match self.representation:
            case "log_mel":
                return jnp.log(mel(power, htk=True) + 1e-6)
            case "mel_db":
                # The CNN's authors gave power to the formula for amplitudes, which squares it.
                return _decibels(mel(power) ** (2 if self.power_as_amplitude else 1))
            case "mel_amplitude":
                return mel(jnp.sqrt(power))
            case "stft_db":
                return _decibels(power)
            case _:
                return jnp.sqrt(power)
