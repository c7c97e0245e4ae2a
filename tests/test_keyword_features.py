import jax
import librosa
import numpy as np
import pytest
from conftest import RATE, beeps

from kws_jax.config_file import read_config
from kws_jax.data.batch import pad_rows
from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import Source, read_corpus
from kws_jax.features.augmentation import equaliser_gains
from kws_jax.features.keyword_front_end import KeywordFrontEnd


def front_end(reference, **overrides):
    overrides = {key.replace("__", "."): str(value) for key, value in overrides.items()}
    return KeywordFrontEnd.from_config(read_config(reference, overrides), window_seconds=1)


def loud_and_quiet_word(rate):
    (clip,) = load_clips(read_corpus(Source(for_keywords=True)).splits["dev"][:1], rate).clips
    word = clip.samples()[rate // 8 :]  # It starts in mid-sound, so that the reflection matters.
    return pad_rows([word, word / 300], (2, rate), np.float32)


def librosa_features(samples, representation, power_as_amplitude):
    magnitudes = np.abs(
        librosa.stft(samples, n_fft=2048, hop_length=512, win_length=2048, window="hann",
                     center=True, pad_mode="reflect")
    )  # fmt: skip
    mel = librosa.filters.mel(
        sr=44100, n_fft=2048, n_mels=96, fmin=0, fmax=22050, htk=False, norm="slaney"
    )
    if representation == "mel_db" and not power_as_amplitude:
        return librosa.power_to_db(mel @ magnitudes**2, ref=1.0, amin=1e-10, top_db=80)
    values = {"mel_db": mel @ magnitudes**2, "mel_amplitude": mel @ magnitudes}
    values = values.get(representation, magnitudes)
    if representation.endswith("db"):
        return librosa.amplitude_to_db(values, ref=1.0, amin=1e-5, top_db=80)
    return values


@pytest.mark.parametrize(
    ("representation", "power_as_amplitude", "bands"),
    [
        ("mel_db", True, 96),
        ("mel_db", False, 96),
        ("mel_amplitude", True, 96),
        ("stft_db", True, 1025),
        ("stft_amplitude", True, 1025),
    ],
)
def test_the_papers_representations_match_librosa_clip_by_clip(
    representation, power_as_amplitude, bands
):
    samples, counts = loud_and_quiet_word(44100)
    features = front_end(
        "cnn_kws:paper",
        features__representation=representation,
        features__power_as_amplitude=power_as_amplitude,
    )(samples, counts)
    assert features.shape == (2, 87, bands)
    for row, clip in zip(features, samples, strict=True):
        expected = librosa_features(clip, representation, power_as_amplitude).T
        tolerance = 0.05 if representation.endswith("db") else 1e-5 * expected.max()
        np.testing.assert_allclose(row, expected, atol=tolerance)


def test_only_the_paper_preset_takes_power_for_amplitude():
    assert front_end("cnn_kws:paper").spectrogram.power_as_amplitude
    assert not front_end("cnn_kws").spectrogram.power_as_amplitude


def test_bcresnet_features_match_librosa():
    samples, counts = loud_and_quiet_word(RATE)
    power = librosa.feature.melspectrogram(
        y=samples, sr=16000, n_fft=512, hop_length=160, win_length=480, window="hann", center=True,
        pad_mode="reflect", power=2.0, n_mels=40, fmin=0, fmax=8000, htk=True, norm=None,
    )  # fmt: skip
    features = front_end("bcresnet_kws:paper")(samples, counts)
    assert features.shape == (2, 101, 40)
    np.testing.assert_allclose(features, np.log(power + 1e-6).swapaxes(1, 2), atol=5e-3)


def disturbed_waveforms(clip, **settings):
    """200 augmented copies of `clip`, as the spectrogram receives them."""
    quiet = dict.fromkeys(("speed_percent", "shift_seconds", "noise_gain", "gain_db"), 0)
    overrides = {f"augment__{key}": value for key, value in (quiet | settings).items()}
    disturb = front_end("bcresnet_kws", **overrides)._disturbed
    (row,), (count,) = pad_rows([clip], (1, RATE), np.float32)
    draws = np.random.default_rng(0).uniform(size=(200, 6))
    noise = np.random.default_rng(1).normal(0, 0.02, 3 * RATE)
    return np.array(jax.jit(jax.vmap(lambda draws: disturb(draws, row, count, noise)))(draws))


def test_a_short_clip_is_centred_and_shifted_with_the_stated_probability():
    shifts = disturbed_waveforms(np.ones(4000), shift_seconds=0.1).argmax(1) - 6000
    assert -1600 <= shifts.min() < -1400 and 1400 < shifts.max() <= 1600
    assert np.mean(shifts == 0) == pytest.approx(0.2, abs=0.08)


def test_gain_and_speed_span_their_ranges():
    levels = 20 * np.log10(disturbed_waveforms(np.ones(RATE), gain_db=10).max(1))
    assert (levels.min(), levels.max()) == pytest.approx((-10, 10), abs=0.5)
    full_window = np.pad(np.ones(8000), 4000)  # It can slow down although it fills its row.
    lengths = (disturbed_waveforms(full_window, speed_percent=10) > 0.5).sum(1)
    assert (lengths.min(), lengths.max()) == pytest.approx((8000 / 1.1, 8000 / 0.9), abs=3)


@pytest.mark.parametrize("level", [1, 0.01])
def test_noise_is_relative_to_the_clip_or_absolute(level):
    clip = level * np.resize(beeps("ab"), RATE)
    relative = disturbed_waveforms(clip, noise_gain=0.3) - clip
    assert relative.std(1).max() == pytest.approx(0.3 * clip.std(), rel=0.05)
    absolute = disturbed_waveforms(clip, noise_gain=0.3, noise_is_relative=False) - clip
    assert absolute.std(1).max() == pytest.approx(0.3 * 0.02, rel=0.05)


def test_the_equaliser_is_a_smooth_curve_within_its_range():
    hertz = np.linspace(0, 8000, 257)
    np.testing.assert_allclose(equaliser_gains(np.full(6, 0.5), hertz, 15), 1)
    tilt = 10 * np.log10(equaliser_gains(np.array([1, 0.5, 0.5]), hertz, 15))
    assert (tilt[0], tilt[-1]) == pytest.approx((15, -15)) and (np.diff(tilt) < 0).all()
