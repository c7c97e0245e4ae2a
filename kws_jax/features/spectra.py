"""Short-time spectra and mel filters, as librosa computes them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

_WEIGHTS_IN_A_PRODUCT = 2**14


def windowed_sinc(distance: np.ndarray, cutoff: float | np.ndarray, halo: int) -> np.ndarray:
    """Low-pass weights for samples at `distance`. A `cutoff` of 1 is half the sample rate."""
    window = np.cos(np.clip(distance / halo, -1, 1) * np.pi / 2) ** 2
    return (cutoff * np.sinc(cutoff * distance) * window).astype(np.float32)


def framed(samples: jax.Array, frames: int, window_samples: int, hop_samples: int) -> jax.Array:
    """[batch, frames, window], with zeros past the end. Frame i starts at sample i * hop."""
    hops_per_window = -(-window_samples // hop_samples)
    length = (frames + hops_per_window - 1) * hop_samples
    samples = jnp.pad(samples[:, :length], [(0, 0), (0, max(length - samples.shape[1], 0))])
    hops = samples.reshape(samples.shape[0], -1, hop_samples)
    # A gather copies each hop once. Joining shifted slices would copy it three times.
    places = jnp.arange(frames)[:, None] + np.arange(hops_per_window)
    windows = jnp.take(hops, places, 1, mode="clip")
    return windows.reshape(*windows.shape[:2], hops_per_window * hop_samples)[..., :window_samples]


def _transformed(windows: jax.Array, fft_samples: int) -> jax.Array:
    """Each device transforms its own rows. Left alone, XLA would gather them all for an FFT."""
    transform = functools.partial(jnp.fft.rfft, n=fft_samples)
    if (mesh := jax.typeof(windows).sharding.mesh).size > 1:
        rows = jax.P(mesh.axis_names)
        return jax.shard_map(transform, mesh=mesh, in_specs=rows, out_specs=rows)(windows)
    return transform(windows)


def power_spectra(
    samples: jax.Array, frames: int, window_samples: int, hop_samples: int, fft_samples: int
) -> jax.Array:
    """[batch, frames, bins]: `framed`, under a periodic Hann window."""
    hann = np.hanning(window_samples + 1)[:-1].astype(np.float32)
    spectra = _transformed(framed(samples, frames, window_samples, hop_samples) * hann, fft_samples)
    return spectra.real**2 + spectra.imag**2


def _mel_points(top_hertz: float, count: int, htk: bool) -> np.ndarray:
    """In hertz, evenly spaced in mels from 0. Slaney's scale is linear up to 1 kHz."""
    if htk:
        return 700 * np.expm1(np.linspace(0, np.log1p(top_hertz / 700), count))
    growth, top = np.log(6.4) * 15 / 27, top_hertz / 1000
    mels = np.linspace(0, min(top, 1) + np.log(max(top, 1)) / growth, count)
    return 1000 * np.where(mels < 1, mels, np.exp(growth * (mels - 1)))


def _mel_filters(sample_rate: int, fft_samples: int, bands: int, htk: bool) -> np.ndarray:
    """[bins, bands]. Importing librosa's would take as long as all the rest of a prediction."""
    points = _mel_points(sample_rate / 2, bands + 2, htk)
    hertz = np.fft.rfftfreq(fft_samples, 1 / sample_rate)
    triangles = [np.interp(hertz, points[i : i + 3], [0, 1, 0]) for i in range(bands)]
    heights = 1 if htk else 2 / (points[2:] - points[:-2])
    return (np.stack(triangles, 1) * heights).astype(np.float32)


def to_mel(
    spectra: jax.Array, sample_rate: int, fft_samples: int, bands: int, htk: bool = False
) -> jax.Array:
    """Slaney's filters, of equal area, or HTK's, of equal height."""
    # An accelerator's default precision would bury the quiet bands under rounding noise.
    matmul = functools.partial(jnp.matmul, precision="highest")

    def filtered(filters: np.ndarray) -> jax.Array:
        """Neighbouring filters cover only a few of the bins."""
        covered = np.flatnonzero(filters.any(1))
        bins = slice(min(covered, default=0), max(covered, default=0) + 1)
        return matmul(spectra[..., bins], filters[bins])

    filters = _mel_filters(sample_rate, fft_samples, bands, htk)
    if (groups := filters.size // _WEIGHTS_IN_A_PRODUCT) < 2:
        return matmul(spectra, filters)
    return jnp.concatenate([*map(filtered, np.array_split(filters, groups, 1))], -1)
