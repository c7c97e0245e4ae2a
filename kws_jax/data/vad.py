"""Voice activity detection (VAD) by spectral level over the noise floor. It ignores gain."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kws_jax.data.audio import SAMPLE_RATE

FRAMES_PER_SECOND = 100
HOP_SAMPLES = SAMPLE_RATE // FRAMES_PER_SECOND
_MIN_HERTZ = 200  # Excludes rumble and the fundamental of mains hum.
# Windows that do not overlap would beat against 50 Hz hum.
_WINDOW_FRAMES, _SMOOTHING_FRAMES = 4, 8
_LEVEL_SPAN_FRAMES = _WINDOW_FRAMES + _SMOOTHING_FRAMES - 1
_DYNAMIC_RANGE_DB = 60
_NOISE_FLOOR_QUANTILE = 0.1
_STATIONARY_RANGE_DB = 4
# Hysteresis: a segment must reach the upper threshold, and extends down to the lower one.
_LOWER_THRESHOLD_DB, _UPPER_THRESHOLD_DB = 6, 12
_MAX_THRESHOLD_FRACTION = 0.3  # Of the range of levels, so that both thresholds drop with the SNR.
_MIN_PAUSE_FRAMES = 35
_MIN_PAUSE_ATTENUATION_DB, _MIN_SILENCE_ATTENUATION_DB = 15, 25
_MIN_VOWEL_FRAMES, _MAX_VOWEL_FRAMES = 5, 200
_MIN_NESTED_HUM_FRAMES = 40
_PITCH_LAGS = slice(SAMPLE_RATE // 400, SAMPLE_RATE // 70)
_MAINS_LAGS = round(SAMPLE_RATE / 50), round(SAMPLE_RATE / 60)
_MIN_VOICED_CORRELATION, _HUM_CORRELATION_RATIO = 0.3, 0.95


def compute_power_spectra(
    samples: np.ndarray, sample_rate: int, max_hertz: int, window_frames: int = 1
) -> np.ndarray:
    """Returns [frames, bins] from 200 Hz to `max_hertz`, at a hop of 10 ms, without the mean."""
    hop = sample_rate // FRAMES_PER_SECOND
    padded = np.pad(samples - samples.mean(), (0, -len(samples) % hop))
    windows = sliding_window_view(padded, window_frames * hop)[::hop]
    first_bin, last_bin = (
        hertz * window_frames // FRAMES_PER_SECOND for hertz in (_MIN_HERTZ, max_hertz)
    )
    spectra = np.fft.rfft(windows * np.hanning(window_frames * hop))
    return np.abs(spectra[:, first_bin : last_bin + 1]) ** 2


def _compute_smoothed_spectra(samples: np.ndarray) -> np.ndarray:
    """Returns a centered power spectrum for each complete frame."""
    complete_frames = samples[: len(samples) - len(samples) % HOP_SAMPLES]
    spectra = compute_power_spectra(complete_frames, SAMPLE_RATE, SAMPLE_RATE // 2, _WINDOW_FRAMES)
    smoothed = sliding_window_view(spectra.astype(np.float32), _SMOOTHING_FRAMES, 0).mean(-1)
    return np.pad(smoothed, [(_LEVEL_SPAN_FRAMES // 2,) * 2, (0, 0)], "edge")


def _compare_with_floor(power: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Returns dB over `floor`, in the louder half of the spectrum. The upper finds fricatives."""
    ratios = [half.mean(1) for half in np.array_split(power / floor, 2, 1)]
    return 10 * np.log10(np.max(ratios, 0).clip(min=1))


def _compute_levels(spectra: np.ndarray) -> np.ndarray:
    """Returns each frame's dB over the noise floor, estimated per bin to whiten colored noise.

    The floor is a low quantile, raised to the quietest stationary pause: noise in the pauses can
    be louder than the gaps and the empty bands of the speech between them.
    """
    power = spectra + spectra.max() * 10 ** (-_DYNAMIC_RANGE_DB / 10) + 1e-30
    floor = np.sort(power, 0)[int(_NOISE_FLOOR_QUANTILE * len(power))]
    levels = _compare_with_floor(power, floor)
    if len(levels) < _MIN_PAUSE_FRAMES:
        return levels
    frame_powers = spectra.sum(1)
    max_powers = sliding_window_view(frame_powers, _MIN_PAUSE_FRAMES).max(1)
    is_pause = np.ptp(sliding_window_view(levels, _MIN_PAUSE_FRAMES), 1) < _STATIONARY_RANGE_DB
    is_pause &= max_powers < frame_powers.max() * 10 ** (-_MIN_PAUSE_ATTENUATION_DB / 10)
    if not is_pause.any():
        return levels
    start = np.where(is_pause, max_powers, np.inf).argmin()
    pause_floor = power[start : start + _MIN_PAUSE_FRAMES].min(0)
    return _compare_with_floor(power, np.maximum(floor, pause_floor))


def find_digital_silence(samples: np.ndarray) -> np.ndarray:
    """Returns whether each complete frame is at least 60 dB below the loudest."""
    powers = samples[: len(samples) - len(samples) % HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(1)
    return powers <= powers.max(initial=0) * 10 ** (-_DYNAMIC_RANGE_DB / 10)


def find_quietest_frame(samples: np.ndarray) -> int:
    return int(_compute_levels(_compute_smoothed_spectra(samples)).argmin())


def _compute_correlations(samples: np.ndarray) -> np.ndarray:
    """Returns the normalized autocorrelation [windows, lags] of the pre-emphasized samples."""
    emphasized, max_lag = np.diff(samples.astype(np.float64)), max(_MAINS_LAGS)
    spans = sliding_window_view(emphasized, 2 * HOP_SAMPLES + max_lag)[::HOP_SAMPLES]
    shifted = sliding_window_view(spans, 2 * HOP_SAMPLES, 1)
    norms = np.sqrt(np.einsum("wls,wls->wl", shifted, shifted))
    return np.einsum("wls,ws->wl", shifted, shifted[:, 0]) / (norms * norms[:, :1] + 1e-30)


def _is_vowel(samples: np.ndarray, is_nested: bool) -> bool:
    """Whether a stationary sound is periodic, lasts at most 2 s, and is not mains hum."""
    frame_count = len(samples) // HOP_SAMPLES
    if not _MIN_VOWEL_FRAMES <= frame_count <= _MAX_VOWEL_FRAMES:
        return False
    correlations = _compute_correlations(samples)
    periodicity = correlations[:, _PITCH_LAGS].max(1).mean()
    is_hum = correlations[:, _MAINS_LAGS].mean(0).max() > _HUM_CORRELATION_RATIO * periodicity
    is_burst = is_nested and frame_count < _MIN_NESTED_HUM_FRAMES
    return bool(periodicity > _MIN_VOICED_CORRELATION and (is_burst or not is_hum))


def _find_runs(mask: np.ndarray) -> list[list[int]]:
    """Returns [start, stop) for each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _fill_false_pauses(
    is_active: np.ndarray, samples: np.ndarray, spectra: np.ndarray, is_nested: bool
) -> None:
    """Marks short pauses and sustained vowels as active, but not silence at a recording's ends.

    In tightly cut speech, the noise floor is itself speech.
    """
    frame_powers = spectra.sum(1)
    max_silence_power = frame_powers.max() * 10 ** (-_MIN_SILENCE_ATTENUATION_DB / 10)
    for start, stop in _find_runs(~is_active):
        is_short = stop - start < _MIN_PAUSE_FRAMES
        if frame_powers[start:stop].max() < max_silence_power:
            is_at_edge = not is_nested and (start == 0 or stop == len(is_active))
            is_active[start:stop] = is_short and not is_at_edge
        else:
            run_samples = samples[start * HOP_SAMPLES : stop * HOP_SAMPLES]
            is_active[start:stop] = is_short or _is_vowel(run_samples, is_nested)


def _find_segments(
    samples: np.ndarray, spectra: np.ndarray, is_nested: bool = False
) -> Iterator[tuple[int, int]]:
    """Yields frame ranges, each searched again (`is_nested`) against its own noise floor.

    The nested search finds hiss that is louder than an adjacent silence.
    """
    levels = _compute_levels(spectra)
    floor = np.quantile(levels, _NOISE_FLOOR_QUANTILE)
    if levels.max() - floor < _STATIONARY_RANGE_DB:
        if _is_vowel(samples, is_nested):
            yield 0, len(levels)
        return
    max_threshold = floor + _MAX_THRESHOLD_FRACTION * (levels.max() - floor)
    is_active = levels >= min(_LOWER_THRESHOLD_DB, max_threshold)
    _fill_false_pauses(is_active, samples, spectra, is_nested)
    for start, stop in _find_runs(is_active):
        if levels[start:stop].max() < min(_UPPER_THRESHOLD_DB, max_threshold):
            continue
        # Smoothing mixes an adjacent pause into the segment's outer frames.
        inner_start = start + _LEVEL_SPAN_FRAMES if start else 0
        inner_stop = stop - _LEVEL_SPAN_FRAMES if stop < len(levels) else stop
        inner_count = inner_stop - inner_start
        if not 2 * _LEVEL_SPAN_FRAMES <= inner_count < len(levels):
            yield start, stop
            continue
        inner_samples = samples[inner_start * HOP_SAMPLES : inner_stop * HOP_SAMPLES]
        for first, last in _find_segments(inner_samples, spectra[inner_start:inner_stop], True):
            yield (
                inner_start + first if first else start,
                inner_start + last if last < inner_count else stop,
            )


def find_speech_segments(samples: np.ndarray) -> list[tuple[int, int]]:
    """Returns the [start, stop) frames of each span of speech in `samples`, which are at 16 kHz.

    Digital silence and stationary noise have none.
    """
    frame_count = len(samples) // HOP_SAMPLES
    if frame_count < _LEVEL_SPAN_FRAMES:
        return [(0, frame_count)] if _is_vowel(samples, is_nested=False) else []
    return list(_find_segments(samples, _compute_smoothed_spectra(samples)))
