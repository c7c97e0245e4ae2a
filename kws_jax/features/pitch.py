"""Three pitch features for each frame, after Ghahremani et al., ICASSP 2014.

No frame is declared unvoiced: the track runs on through silence, and a voicing feature says how far
to trust it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.features.log_mel import HOP_SAMPLES, WINDOW_SAMPLES, frame_counts
from kws_jax.features.spectra import framed, windowed_sinc
from kws_jax.layers.fusion import materialise

PITCH_FEATURES = 3
HERTZ = np.geomspace(400, 50, 140)
"""The pitches that are told apart, 1.5% from one another."""
_DECIMATION, _CUTOFF_HERTZ, _FILTER_HALO = 4, 1000, 32
_RATE, _HOP, _WINDOW = (n // _DECIMATION for n in (SAMPLE_RATE, HOP_SAMPLES, WINDOW_SAMPLES))
_LAG_HALO = 5
_LAGS = np.arange(_RATE // 400 - _LAG_HALO, _RATE // 50 + _LAG_HALO + 1)
_BALLAST = 0.7  # Pulls the correlations of frames that are quiet, for their utterance, to zero.
_LOW_PITCH_COST_HERTZ = 10  # Twice the period correlates as well as the period does.
_JUMP_COST = 10
_MEAN_FRAMES = 151
_Pair = tuple[jax.Array, jax.Array]


def _correlations(samples: jax.Array, sample_counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each frame's normalised correlation at each of HERTZ, with ballast and without."""
    matmul = functools.partial(jnp.matmul, precision="highest")
    frames, span = -(-samples.shape[1] // HOP_SAMPLES), _WINDOW + int(_LAGS[-1])
    taps = np.arange(-_FILTER_HALO, _FILTER_HALO + 1)
    low_pass = windowed_sinc(taps, 2 * _CUTOFF_HERTZ / SAMPLE_RATE, _FILTER_HALO)
    centred = jnp.pad(samples, [(0, 0), (WINDOW_SAMPLES // 2 + _FILTER_HALO, 0)])
    low = matmul(framed(centred, frames * _HOP + span, len(taps), _DECIMATION), low_pass)
    power = jnp.square(low).sum(1) * _DECIMATION / jnp.maximum(sample_counts, 1)
    # At unit power, the result does not depend on the recording's level.
    windows = framed(low * jax.lax.rsqrt(power + 1e-20)[:, None], frames, span, _HOP)
    windows = materialise(windows - windows[..., :_WINDOW].mean(-1, keepdims=True))

    def at_lag(lag: jax.Array) -> tuple[jax.Array, jax.Array]:
        later = jax.lax.dynamic_slice_in_dim(windows, lag, _WINDOW, 2)
        return (windows[..., :_WINDOW] * later).sum(-1), jnp.square(later).sum(-1)

    products, energies = (jnp.moveaxis(part, 0, -1) for part in jax.lax.map(at_lag, _LAGS))
    energies *= jnp.square(windows[..., :_WINDOW]).sum(-1, keepdims=True)
    to_hertz = windowed_sinc(_LAGS[:, None] - _RATE / HERTZ, 1, _LAG_HALO)
    return (
        matmul(products * jax.lax.rsqrt(energies + _BALLAST * _WINDOW**2), to_hertz),
        matmul(products * jax.lax.rsqrt(energies + 1e-10), to_hertz),
    )


def _best_path(costs: jax.Array, real: jax.Array) -> jax.Array:
    """Viterbi over one utterance's [frames, pitches]. Padded frames cost nothing and never jump."""
    jumps = (_JUMP_COST * np.log(HERTZ[:, None] / HERTZ) ** 2).astype(np.float32)

    def advance(totals: jax.Array, frame: _Pair) -> _Pair:
        best = (totals[:, None] + jumps).min(0) + frame[0]
        totals = jnp.where(frame[1], best - best.min(), totals)
        return totals, totals

    def retreat(later: jax.Array, frame: _Pair) -> _Pair:
        totals, next_is_real = frame
        state = (totals + next_is_real * jnp.asarray(jumps)[later]).argmin()
        return state, state

    _, totals = jax.lax.scan(advance, jnp.zeros(len(HERTZ)), (costs, real))
    frames = totals, jnp.append(real[1:], False)
    return jax.lax.scan(retreat, jnp.zeros((), int), frames, reverse=True)[1]


def track_pitch(samples: jax.Array, sample_counts: jax.Array) -> tuple[jax.Array, ...]:
    """(hertz, the correlation at that period, whether the frame is real), each [batch, frames]."""
    ballasted, plain = _correlations(samples, sample_counts)
    real = jnp.arange(plain.shape[1]) < frame_counts(sample_counts)[:, None]
    costs = 1 - ballasted * (1 - _LOW_PITCH_COST_HERTZ / HERTZ).astype(np.float32)
    path = jax.vmap(_best_path)(costs, real)
    correlation = jnp.take_along_axis(plain, path[..., None], -1)[..., 0]
    return jnp.asarray(HERTZ, samples.dtype)[path], jnp.clip(correlation, 0, 1), real


def pitch_features(samples: jax.Array, sample_counts: jax.Array) -> jax.Array:
    """[batch, frames, 3]: voicing, log pitch less its mean over 1.5 s, and log pitch's slope.

    Each is scaled to about the spread of the mel features, and is zero at padded frames.
    """
    hertz, correlation, real = track_pitch(samples, sample_counts)
    log_pitch = jnp.log(hertz / 150)
    trust = jnp.where(real, jax.nn.sigmoid(12 * (correlation - 0.75)), 0)

    def nearby_sum(values: jax.Array) -> jax.Array:
        return jax.lax.reduce_window(values, 0.0, jax.lax.add, (1, _MEAN_FRAMES), (1, 1), "SAME")

    def ahead(frames: int) -> jax.Array:
        places = jnp.arange(real.shape[1]) + frames
        last = jnp.maximum(real.sum(1, keepdims=True) - 1, 0)
        return jnp.take_along_axis(log_pitch, jnp.clip(places, 0, last), 1)

    mean = nearby_sum(trust * log_pitch) / (nearby_sum(trust) + 1e-10)
    slope = (ahead(1) - ahead(-1) + 2 * (ahead(2) - ahead(-2))) / 10
    voicing = 1 - 2 * jnp.sqrt(1 - correlation + 1e-4)
    features = jnp.stack([2 * voicing, 4 * (log_pitch - mean), 40 * slope], -1)
    return jnp.where(real[..., None], features, 0)
