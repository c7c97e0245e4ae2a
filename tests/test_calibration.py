"""Threshold calibration, on score tracks whose events are known."""

import types

import numpy as np
import pytest
from scipy import special

from kws_jax.config_file import read_config
from kws_jax.experiments.detection import Detection
from kws_jax.inference.calibration import (
    MIN_THRESHOLD,
    assess_rate,
    calibrate_threshold,
    describe_calibration,
    extrapolate_threshold,
)
from kws_jax.inference.detector import DetectorSettings, Track
from kws_jax.inference.detector_scores import Trial, _Words
from kws_jax.report.keyword_tables import detection as tabulate_detection

# Ten windows per second, and a cooldown of one second.
SETTINGS = DetectorSettings(("word", "_unknown_", "_silence_"), 100, 100, 10, 1, 100)
PEAK_SPACING = 20


def create_track(peak_scores, window_count, peak_width=1):
    scores = np.zeros(window_count)
    for index, score in enumerate(peak_scores):
        scores[index * (PEAK_SPACING + peak_width) + 5 :][:peak_width] = score
    return Track(np.zeros(window_count, int), scores)


def create_trial(keyword_scores, negative_scores, hours, plateau_windows=1):
    count = len(keyword_scores)
    starts = np.arange(count) * (PEAK_SPACING + 1) * SETTINGS.hop_samples
    words = _Words(np.zeros(count), starts, starts + 60, np.array(keyword_scores))
    on_words = create_track(keyword_scores, count * (PEAK_SPACING + 1))
    on_negatives = create_track(negative_scores, round(hours * 36_000), plateau_windows)
    return Trial(SETTINGS, 10, words, 0, on_words, on_negatives)


def calibrate(trial, rate=1, label_smoothing=0.0):
    threshold = calibrate_threshold(trial, rate, label_smoothing)
    scores = trial.scores(threshold)
    results = {"threshold": threshold, "chosen_for_false_accepts_per_hour": rate}
    results |= {"dev": scores, "test": scores}
    return results | assess_rate(results)


@pytest.mark.parametrize("rate", [1, 2.5, 20])
def test_measured_threshold_is_the_lowest_that_holds_the_rate(rate, rng):
    peaks = rng.uniform(0.6, 1, 100)
    results = calibrate(create_trial([1.0] * 4, peaks, hours=1), rate)
    threshold = results["threshold"]
    assert (peaks >= threshold).sum() == int(rate) < (peaks >= threshold - 1e-3).sum()
    assert results["is_rate_measured"] and results["is_rate_met"]
    assert "holds on dev" in describe_calibration(results)
    assert calibrate(create_trial([1.0], peaks / 10, hours=1), rate)["threshold"] == MIN_THRESHOLD


def test_rate_holds_when_negatives_nearly_saturate():
    results = calibrate(create_trial([1.0] * 4, 1 - 6e-8 * np.arange(1, 6), hours=1))
    assert (results["dev"]["false_accepts"], results["dev"]["misses"]) == (1, 0)
    assert results["is_rate_met"]


def test_rate_holds_when_one_plateau_triggers_five_times():
    trial = create_trial([0.9] * 4, [0.8], hours=1, plateau_windows=50)
    assert trial.scores(0.8)["false_accepts"] == 5
    results = calibrate(trial, label_smoothing=0.1)
    assert (results["dev"]["false_accepts"], results["dev"]["misses"]) == (0, 0)


@pytest.mark.parametrize(("score", "label_smoothing"), [(1.0, 0.0), (0.93, 0.1), (0.99, 0.1)])
def test_rate_is_reported_as_not_met_when_negatives_score_as_keywords(score, label_smoothing):
    trial = create_trial([score] * 4, [score] * 5 + [0.7], hours=1)
    results = calibrate(trial, label_smoothing=label_smoothing)
    assert (results["dev"]["false_accepts"], results["dev"]["misses"]) == (5, 0)
    assert results["is_rate_measured"] and results["is_rate_met"] is False
    assert "cannot be met" in tabulate_detection(results).html()


@pytest.mark.parametrize("seconds", [15, 72, 900])
def test_short_negatives_give_a_usable_threshold_and_an_unmeasured_rate(seconds):
    peaks = special.expit(np.linspace(0.3, -8, min(seconds // 2 - 1, 12)))
    results = calibrate(create_trial([0.7, 0.8, 0.9], peaks, seconds / 3600), label_smoothing=0.1)
    assert peaks[0] < results["threshold"] <= 0.7 and results["dev"]["misses"] == 0
    assert (results["is_rate_measured"], results["is_rate_met"]) == (False, None)
    assert "is unmeasured" in tabulate_detection(results).html()


def test_one_high_negative_in_short_audio_does_not_disable_the_detector():
    results = calibrate(create_trial([0.7, 0.9], [0.97, 0.6], 15 / 3600), label_smoothing=0.1)
    assert results["dev"]["misses"] == 0 and results["dev"]["false_accepts"] == 1
    assert (results["is_rate_measured"], results["is_rate_met"]) == (False, False)
    assert "is unmeasured and not met" in describe_calibration(results)


def test_run_logs_and_stores_that_the_rate_is_not_met(monkeypatch, caplog):
    trial = create_trial([0.99] * 4, [0.95] * 5, hours=1)
    monkeypatch.setattr(Trial, "run", lambda *_: trial)
    splits = dict.fromkeys(("dev", "test"))
    detection = types.SimpleNamespace(
        _config=read_config("resnet_kws"), _settings=SETTINGS, _tapes=splits
    )
    results = Detection.calibrated(detection, None, None, splits)
    assert results["threshold"] < 0.934  # The target of the default label smoothing.
    assert (results["is_rate_measured"], results["is_rate_met"]) == (True, False)
    assert "detect.false_accepts_per_hour=1 cannot be met" in caplog.text


def test_heavy_label_smoothing_lowers_the_minimum_threshold():
    results = calibrate(create_trial([0.45] * 3, [0.2], hours=1), label_smoothing=0.8)
    assert results["dev"]["misses"] == 0


def test_extrapolation_needs_enough_dev_keywords_and_keeps_them():
    peaks = special.expit(np.linspace(0.5, -3, 12))

    def get_threshold(keyword_scores):
        return calibrate(create_trial(keyword_scores, peaks, hours=0.5))["threshold"]

    assert get_threshold([0.99] * 10) == extrapolate_threshold(peaks, 0.5) > 0.9
    assert get_threshold([0.7, 0.8] + [0.99] * 8) == 0.8
    assert get_threshold([0.99] * 2) == pytest.approx(peaks[0], abs=1e-3)


def test_extrapolation_recovers_an_exponential_tail(rng):
    draws = (np.sort(special.expit(rng.exponential(1, 100) - 2))[::-1] for _ in range(200))
    logits = [special.logit(extrapolate_threshold(peaks, 0.1)) for peaks in draws]
    assert np.median(logits) == pytest.approx(np.log(100 / 0.1) - 2, abs=0.4)
