import jax
import numpy as np
import pytest
from conftest import RATE

from kws_jax.data.batch import pad_rows
from kws_jax.features.pitch import pitch_features, track_pitch


def voice(hertz):
    """A buzz whose fundamental is weaker than its second harmonic, as on a telephone."""
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    return sum(gain * np.sin(k * phase) for k, gain in enumerate([0.3, 1, 0.6, 0.3], 1))


def batch(*rows, length=RATE):
    return pad_rows(rows, (len(rows), length), np.float32)


def test_the_track_follows_known_pitches_through_noise(rng):
    true = [np.geomspace(*ends, RATE) for ends in ((70, 140), (300, 150), (220, 220), (380, 330))]
    noisy = [voice(hertz) + rng.normal(0, 0.3, RATE) for hertz in true]
    hertz, correlation, _ = jax.jit(track_pitch)(*batch(*noisy))
    np.testing.assert_allclose(hertz[:, 4:-4], np.array(true)[:, ::160][:, 4:-4], rtol=0.025)
    assert correlation[:, 4:-4].min() > 0.85


def test_the_features_show_voicing_and_tone_but_not_the_speakers_register_or_level(rng):
    rise = np.geomspace(100, 150, RATE)
    rows = voice(rise), 1e-3 * voice(2 * rise), voice(rise[::-1]), rng.normal(size=RATE)
    low, high, falling, noise = np.array(jax.jit(pitch_features)(*batch(*rows)))[:, 5:-5]
    np.testing.assert_allclose(low[:, 1], high[:, 1], atol=0.1)
    assert low[0, 1] < -0.4 < 0.4 < low[-1, 1]
    assert low[:, 2].mean() == pytest.approx(40 * np.log(1.5) / 100, rel=0.1)
    assert falling[:, 2].mean() == pytest.approx(-low[:, 2].mean(), rel=0.1)
    assert min(low[:, 0].min(), high[:, 0].min()) > 1 > 0 > noise[:, 0].mean()


def test_padding_and_silence_do_not_show(rng):
    speech = voice(np.geomspace(120, 200, 5003)) + rng.normal(0, 0.1, 5003)
    (alone,) = jax.jit(pitch_features)(*batch(speech, length=5003))
    padded = jax.jit(pitch_features)(*batch(speech, np.zeros(4000), [], np.ones(1)))
    np.testing.assert_allclose(padded[0, : len(alone)], alone, atol=1e-3)
    assert np.isfinite(padded).all() and not padded[0, len(alone) :].any()
