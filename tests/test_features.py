import jax
import jax.numpy as jnp
import librosa
import numpy as np
import pytest
import soxr

from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import Source, read_corpus
from kws_jax.features.augmentation import change_speed, mask_spans, perturb_speed
from kws_jax.features.log_mel import frame_counts, log_mel, normalise


@pytest.fixture(scope="module")
def speech():
    return load_clips(read_corpus(Source()).splits["dev"][:1])[0][0].samples()


@pytest.mark.parametrize(("length", "bands"), [(8000, 40), (8001, 80), (7919, 40)])
def test_log_mel_matches_librosa(speech, length, bands, rng):
    samples = speech[:length] + rng.normal(0, 1e-3, length).astype(np.float32)
    power = librosa.feature.melspectrogram(
        y=samples, sr=16000, n_fft=512, hop_length=160, win_length=400, window="hann", center=True,
        pad_mode="constant", power=2.0, n_mels=bands, fmin=0, fmax=8000, htk=False, norm="slaney",
    )  # fmt: skip
    features = log_mel(samples[None], bands)[0]
    assert len(features) == frame_counts(length) == np.ceil(length / 160)
    np.testing.assert_allclose(features, np.log(power.T[: len(features)]), atol=2e-3)


def test_normalised_features_ignore_level_and_padding(speech):
    count = frame_counts(np.array([len(speech)]))
    alone = normalise(log_mel(speech[None], 40), count)[0]
    quiet_and_padded = normalise(log_mel(np.pad(1e-5 * speech, (0, 999))[None], 40), count)[0]
    np.testing.assert_allclose(quiet_and_padded[: len(alone)], alone, atol=1e-3)
    assert not quiet_and_padded[len(alone) :].any()
    np.testing.assert_allclose(alone.mean(0), 0, atol=1e-4)
    assert alone.var() == pytest.approx(1, abs=1e-3)


def test_silence_and_empty_rows_give_zeros():
    np.testing.assert_array_equal(normalise(log_mel(jnp.zeros((2, 800)), 40), np.array([5, 0])), 0)


@pytest.mark.parametrize("percent", [70, 90, 100, 107, 130])
def test_speed_change_matches_soxr(percent, rng):
    samples = soxr.resample(rng.normal(size=2000), 1, 2).astype(np.float32) * np.hanning(4000)
    changed, count = change_speed(np.pad(samples, (0, 2000)), 4000, percent)
    assert count == 4000 * 100 // percent
    np.testing.assert_allclose(
        changed[:count], soxr.resample(samples, percent, 100)[:count], atol=5e-3
    )
    assert not changed[count:].any()


def test_speeding_up_does_not_alias():
    tone = np.sin(2 * np.pi * 7600 / 16000 * np.arange(4000)) * np.hanning(4000)
    assert np.abs(change_speed(tone, 4000, 130)[0]).max() < 0.01


@pytest.mark.parametrize(
    ("row", "fewest", "shortest", "longest"), [(1200, 1, 909, 1111), (1030, 975, 980, 1020)]
)
def test_perturbed_audio_fits_its_row_and_its_transcript(row, fewest, shortest, longest):
    draws = np.linspace(0, 0.999, 50)
    _, counts = jax.vmap(lambda draw: perturb_speed(draw, jnp.ones(row), 1000, fewest, 10))(draws)
    assert (counts.min(), counts.max()) == (shortest, longest)


@pytest.mark.parametrize("axis", [0, 1])
def test_masks_stay_inside_the_utterance_and_their_share(axis, rng):
    draws = rng.uniform(size=(500, 2))
    masked = jax.vmap(lambda pair: mask_spans(pair, jnp.ones((50, 50)), 40, axis, 0.2))(draws)
    hidden = np.asarray(masked == 0).all(2 - axis)
    assert hidden.sum() * 50 == (masked == 0).sum()
    assert set(hidden.sum(1)) == set(range(9))
    assert list(np.flatnonzero(hidden.any(0))) == list(range(40))
