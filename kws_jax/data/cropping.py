"""Finds the word in a clip that is longer than a keyword model's window."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kws_jax.data.vad import FRAMES_PER_SECOND, compute_power_spectra
from kws_jax.settings import LONGEST_WINDOW_SECONDS

_MAX_HERTZ = 4000
_CLICK_FRAMES = 4
_RANGE_DB, _ABOVE_NOISE_DB = 30, 6
_PAUSE_FRAMES = 40
_SLIDING_SECONDS = 0.4  # A word must stay in several windows, with a pause on each side.


def _activity(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """How far each 10 ms frame stands above the background, in dB.

    On that scale a word's length outweighs a knock's loudness.
    """
    power = compute_power_spectra(samples, sample_rate, _MAX_HERTZ)
    levels = np.pad(10 * np.log10(power.sum(1) + 1e-20), _CLICK_FRAMES, "reflect")
    levels = np.median(sliding_window_view(levels, 2 * _CLICK_FRAMES + 1), axis=1)
    floor = max(np.quantile(levels, 0.1) + _ABOVE_NOISE_DB, levels.max() - _RANGE_DB)
    # A word hardly above the noise is still the best guess.
    return np.maximum(levels - min(floor, levels.max() - 1), 0)


def word_start(samples: np.ndarray, sample_rate: int, window_samples: int) -> int:
    """Where the window starts that holds the most speech, with that speech in its middle."""
    if len(samples) <= window_samples:
        return 0
    hop = sample_rate // FRAMES_PER_SECOND
    taper = np.hanning(window_samples // hop + 2)[1:-1] ** 0.25
    start = int(np.correlate(_activity(samples, sample_rate), taper).argmax()) * hop
    return min(start, len(samples) - window_samples)


def word_span(samples: np.ndarray, sample_rate: int) -> tuple[int, int]:
    """The samples at which the main stretch of sound starts and ends, short pauses included."""
    activity = _activity(samples, sample_rate)
    active = np.flatnonzero(activity)
    stretches = np.split(active, np.flatnonzero(np.diff(active) > _PAUSE_FRAMES) + 1)
    main = max(stretches, key=lambda frames: activity[frames].sum())
    hop = sample_rate // FRAMES_PER_SECOND
    return int(main[0]) * hop, min(int(main[-1] + 1) * hop, len(samples))


def fitting_window_seconds(
    clips: Iterable[np.ndarray], sample_rate: int, is_detector: bool = False
) -> float:
    """One second, or as many quarters more as the speech in 98% of these clips needs."""
    sizes = [(np.ptp(word_span(clip, sample_rate)), len(clip)) for clip in clips]
    spoken, whole = np.array(sizes or [(0, 0)]).T / sample_rate
    needed = np.quantile(np.minimum(spoken + 0.1, whole), 0.98)
    if is_detector:
        needed = max(needed, np.median(spoken) + _SLIDING_SECONDS)
    return min(max(math.ceil(4 * needed - 0.1) / 4, 1), LONGEST_WINDOW_SECONDS)
