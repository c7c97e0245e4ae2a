import jax
import numpy as np
import pytest
from conftest import RATE, STORED_RUNS, beeps
from layout_writers import sound

import kws_jax
from kws_jax.config_file import read_config
from kws_jax.data.batch import pad_rows
from kws_jax.data.clips import load_clips
from kws_jax.data.dc_offset import has_offset_block, remove_dc_offset
from kws_jax.data.utterance import Utterance
from kws_jax.features.keyword_front_end import KeywordFrontEnd
from kws_jax.inference.windows import Windows
from kws_jax.tasks.ctc import CtcTask


@pytest.fixture
def waveform(rng):
    tones = 0.02 * beeps("abம")
    return (tones + rng.normal(0, 2e-5, len(tones))).astype(np.float32)


@pytest.mark.parametrize("remove", [remove_dc_offset, jax.jit(remove_dc_offset)])
def test_offset_is_removed_per_row_and_padding_stays_zero(waveform, remove):
    expected = np.pad(waveform, (1234, 567))
    rows = [np.pad(waveform + offset, (1234, 567)) for offset in (0, 2e-4, 0.05, -0.9)]
    outputs = np.asarray(remove(np.stack([*rows, np.zeros_like(expected)])))
    np.testing.assert_array_equal(outputs[0], expected)
    np.testing.assert_allclose(outputs[1:4], [expected] * 3, atol=2e-6)
    assert not outputs[:, :1234].any() and not outputs[:, -567:].any() and not outputs[4].any()


def test_asymmetric_sound_adds_no_offset_to_the_pauses():
    waveform = np.abs(beeps("ab")).astype(np.float32)
    np.testing.assert_allclose(remove_dc_offset(waveform + 0.1), waveform, atol=1e-5)


def pad_with_offsets(waveform):
    return pad_rows([waveform, waveform + 0.05, waveform - 0.01], (3, RATE), np.float32)


def assert_features_equal(features, tolerance):
    """Removal also takes the noise's own mean, so the lowest band differs from the original's."""
    original, first_shifted, second_shifted = features
    np.testing.assert_allclose(first_shifted, second_shifted, atol=10 * tolerance)
    assert np.abs(first_shifted - original).mean() < tolerance


def test_recognizer_features_ignore_offset(waveform):
    config = read_config("darts_asr", {"features.pitch": "true"})
    front_end = CtcTask.from_config(config, {"xx": "ab"}).front_end
    features, _ = jax.jit(front_end)(*pad_with_offsets(waveform))
    assert_features_equal(features, tolerance=0.005)


@pytest.mark.parametrize("config_name", ["bcresnet_kws", "cnn_kws"])
def test_keyword_features_ignore_offset(waveform, config_name):
    front_end = KeywordFrontEnd.from_config(read_config(config_name, {}), window_seconds=1)
    assert_features_equal(jax.jit(front_end)(*pad_with_offsets(waveform)), tolerance=0.02)


def test_training_clips_have_no_offset(waveform, tmp_path):
    path = sound(tmp_path / "a.wav", waveform + 0.1, subtype="FLOAT")
    (clip,) = load_clips([Utterance(path, "a", "")]).clips
    np.testing.assert_allclose(clip.samples(), waveform, atol=1e-3)


def test_detector_windows_ignore_offset_from_the_start_of_the_stream(waveform):
    task = kws_jax.load(STORED_RUNS / "detector").keyword_task
    window, hop = task.front_end.window_samples, RATE // 10
    compute_features = jax.jit(task.front_end.spectrogram)

    def score_windows(samples, hop):
        return compute_features(np.lib.stride_tricks.sliding_window_view(samples, window)[::hop])

    stream = np.tile(waveform, 3)
    expected, actual = (
        Windows(score_windows, window, hop, 1).feed(samples) for samples in (stream, stream + 0.05)
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_a_waveform_without_an_offset_block_is_never_shifted(rng):
    outcomes = set()
    for _ in range(200):
        waveform = rng.normal(rng.uniform(0, 1.5), 1, rng.integers(1, 4000)).astype(np.float32)
        is_shifted = not np.array_equal(remove_dc_offset(waveform), waveform)
        outcomes.add((has_offset_block(waveform), is_shifted))
    assert outcomes == {(False, False), (True, False), (True, True)}
