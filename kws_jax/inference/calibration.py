"""Chooses a detector's threshold on dev, and states whether its false accept rate holds there."""

import bisect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from kws_jax.inference.detector import firing
from kws_jax.inference.detector_scores import Trial, peaks

MIN_THRESHOLD = 0.5  # Below this, another class may be more probable than the keyword.
_LOGIT_MARGIN = 1e-3  # Above the highest rejected score, so that rounding does not accept it.
_TAIL_PEAK_COUNT = 10
_MIN_EXTRAPOLATED_ACCEPTS = 0.1  # The tail is not fitted to a rate that needs over 10x the audio.
_MIN_EXTRAPOLATION_HITS = 10  # Fewer dev keywords do not show what a higher threshold costs.
# The fractions of the detected dev keywords that a higher threshold must still detect.
_MIN_RECALL, _MIN_EXTRAPOLATION_RECALL = 0.5, 0.9


def _count_false_accepts(trial: Trial, threshold: float) -> int:
    return len(firing(trial.on_negatives.scores, threshold, trial.settings.cooldown_windows))


def _find_max_threshold(trial: Trial, lower: float, upper: float, recall: float) -> float:
    """Returns the highest threshold up to `upper` that keeps `recall` of the hits at `lower`."""
    min_hits = recall * trial.count_hits(lower)
    thresholds = np.unique(np.clip(np.append(trial.on_words.scores, [lower, upper]), lower, upper))
    end = bisect.bisect_left(thresholds, True, key=lambda t: trial.count_hits(t) < min_hits)
    return float(thresholds[end - 1])


def _find_min_threshold(trial: Trial, lower: float, max_false_accepts: int) -> float:
    """Returns the lowest threshold from `lower` on with at most `max_false_accepts` events.

    It counts events and not peaks, because a plateau triggers again after every cooldown.
    """
    scores = np.unique(trial.on_negatives.scores)
    scores = scores[scores >= lower]
    rejected_count = bisect.bisect_left(
        scores, True, key=lambda score: _count_false_accepts(trial, score) <= max_false_accepts
    )
    if not rejected_count:
        return lower
    highest_rejected = float(scores[rejected_count - 1])
    with_margin = float(special.expit(special.logit(highest_rejected) + _LOGIT_MARGIN))
    return max(with_margin, math.nextafter(highest_rejected, math.inf))


def extrapolate_threshold(peak_scores: np.ndarray, expected_accepts: float) -> float:
    """Returns the threshold that an exponential tail of logits exceeds `expected_accepts` times.

    The tail is fitted to the highest of `peak_scores`, which are in descending order.
    """
    logits = special.logit(np.clip(peak_scores[: _TAIL_PEAK_COUNT + 1], 1e-6, 1 - 1e-6))
    scale = (logits[:-1] - logits[-1]).mean()
    return float(special.expit(logits[-1] + scale * np.log(_TAIL_PEAK_COUNT / expected_accepts)))


def calibrate_threshold(dev: Trial, false_accepts_per_hour: float, label_smoothing: float) -> float:
    """Returns the lowest usable threshold that holds the rate on `dev`, or comes closest to it.

    A usable threshold is at most the smoothed target that training gives a keyword, and keeps
    half of the dev keywords that the minimum threshold detects.
    """
    target_score = 1 - label_smoothing + label_smoothing / len(dev.settings.labels)
    lower = min(MIN_THRESHOLD, 0.75 * target_score)
    upper = _find_max_threshold(dev, lower, target_score, _MIN_RECALL)
    expected_accepts = false_accepts_per_hour * dev.hours
    max_false_accepts = max(int(expected_accepts), _count_false_accepts(dev, upper))
    threshold = min(_find_min_threshold(dev, lower, max_false_accepts), upper)

    scores = dev.on_negatives.scores
    peak_scores = scores[peaks(scores, dev.settings)]
    if (
        max_false_accepts == 0
        and expected_accepts >= _MIN_EXTRAPOLATED_ACCEPTS
        and len(peak_scores) > _TAIL_PEAK_COUNT
        and dev.count_hits(threshold) >= _MIN_EXTRAPOLATION_HITS
    ):
        limit = _find_max_threshold(dev, threshold, upper, _MIN_EXTRAPOLATION_RECALL)
        return max(threshold, min(extrapolate_threshold(peak_scores, expected_accepts), limit))
    return threshold


def assess_rate(detection: Mapping[str, Any]) -> dict[str, bool | None]:
    """Returns `is_rate_measured` and `is_rate_met` for the `detection` field of results.json.

    `is_rate_met` is None if dev has no false accept but is too short to measure the rate.
    """
    dev = detection["dev"]
    expected_accepts = detection["chosen_for_false_accepts_per_hour"] * dev["negative_hours"]
    is_measured, is_met = expected_accepts >= 1, dev["false_accepts"] <= expected_accepts
    return {
        "is_rate_measured": is_measured,
        "is_rate_met": None if is_met and not is_measured else is_met,
    }


def describe_calibration(detection: Mapping[str, Any]) -> str:
    """Returns sentences that say whether the requested false accept rate holds on dev."""
    rate, dev = detection["chosen_for_false_accepts_per_hour"], detection["dev"]
    assessment = assess_rate(detection)
    if assessment["is_rate_met"] is False:
        outcome = "cannot be met" if assessment["is_rate_measured"] else "is unmeasured and not met"
    else:
        outcome = "holds on dev" if assessment["is_rate_measured"] else "is unmeasured"
    description = (
        f"detect.false_accepts_per_hour={rate:g} {outcome}: the threshold of "
        f"{detection['threshold']:.3f} gives {dev['false_accepts']} false accepts in "
        f"{dev['negative_hours']:.3g} hours of dev negatives."
    )
    if assessment["is_rate_met"] is False:
        description += " Negatives score as high as keywords: check that they contain none."
    if not assessment["is_rate_measured"]:
        description += f" Measuring this rate needs at least {1 / rate:.3g} h of dev negatives."
    return description
