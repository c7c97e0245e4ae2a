"""Keywords in a stream: window scores -> smoothed scores -> events."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from kws_jax.data.audio import Converter, checked_array
from kws_jax.data.vocabulary import SILENCE, UNKNOWN
from kws_jax.inference.windows import Scorer, Windows
from kws_jax.tasks.keywords import KeywordTask

_BLOCK_SAMPLES = 2**19


class Event(NamedTuple):
    seconds: float
    """From the stream's start to the end of the window that set it off."""
    word: str
    score: float


@dataclasses.dataclass(frozen=True)
class DetectorSettings:
    """All that a detector is, beside its network."""

    labels: tuple[str, ...]
    sample_rate: int
    window_samples: int
    hop_samples: int
    smoothing_windows: int
    cooldown_samples: int
    threshold: float | None = None

    @classmethod
    def of(cls, task: KeywordTask, config: ConfigDict) -> "DetectorSettings":
        rate, window, detect = task.sample_rate, task.front_end.window_samples, config.detect
        cooldown = round(detect.cooldown_seconds * rate) if detect.cooldown_seconds else window
        hop = round(detect.hop_seconds * rate)
        return cls(task.vocabulary.words, rate, window, hop, detect.smoothing_windows, cooldown)

    def at(self, threshold: float | None) -> "DetectorSettings":
        return dataclasses.replace(self, threshold=threshold)

    @property
    def keywords(self) -> list[int]:
        return [i for i, label in enumerate(self.labels) if label not in (UNKNOWN, SILENCE)]

    @property
    def cooldown_windows(self) -> int:
        return -(-self.cooldown_samples // self.hop_samples)

    def window_ends(self, indices: Any) -> Any:
        """In samples."""
        return (indices + 1) * self.hop_samples


class Track(NamedTuple):
    """For each window, the likeliest keyword's class and its smoothed score."""

    classes: np.ndarray
    scores: np.ndarray


class Tracker:
    """A stream at the model's rate -> its track, piece by piece."""

    def __init__(self, scorer: Scorer, settings: DetectorSettings) -> None:
        self._settings, self._keywords = settings, np.array(settings.keywords)
        sizes = settings.window_samples, settings.hop_samples, len(settings.labels)
        self._windows = Windows(scorer, *sizes)
        self._recent = np.zeros((settings.smoothing_windows - 1, len(self._keywords)))

    def feed(self, samples: np.ndarray) -> Track:
        if not len(new := self._windows.feed(samples)):
            return Track(np.zeros(0, int), np.zeros(0))
        recent = np.concatenate([self._recent, new[:, self._keywords]])
        self._recent = recent[len(new) :]
        smoothed = sliding_window_view(recent, self._settings.smoothing_windows, 0).mean(-1)
        return Track(self._keywords[smoothed.argmax(1)], smoothed.max(1))


def _in_blocks(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Long enough to keep every core busy."""
    waiting, count = [np.zeros(0, np.float32)], 0
    for piece in pieces:
        waiting.append(piece)
        if (count := count + len(piece)) >= _BLOCK_SAMPLES:
            yield np.concatenate(waiting)
            waiting, count = waiting[:1], 0
    yield np.concatenate(waiting)


def whole_track(scorer: Scorer, settings: DetectorSettings, pieces: Iterable[np.ndarray]) -> Track:
    parts = map(Tracker(scorer, settings).feed, _in_blocks(pieces))
    return Track(*map(np.concatenate, zip(*parts, strict=True)))


def firing(scores: np.ndarray, threshold: float, cooldown: int, ready: int = 0) -> list[int]:
    """The windows that reach the threshold, from `ready` on and `cooldown` or more apart."""
    above, fired = np.flatnonzero(scores >= threshold), []
    while (place := np.searchsorted(above, ready)) < len(above):
        fired.append(int(above[place]))
        ready = fired[-1] + cooldown
    return fired


class Detector:
    """Takes chunks of any size, and gives the same events however the audio is cut."""

    def __init__(self, scorer: Scorer, settings: DetectorSettings, sample_rate: float) -> None:
        assert settings.threshold is not None
        self.settings, self._threshold = settings, settings.threshold
        self._scorer, self._sample_rate = scorer, sample_rate
        self.reset()
        # Compiling now keeps a live stream from waiting later.
        scorer(np.zeros(settings.window_samples, np.float32), settings.hop_samples)

    def reset(self) -> None:
        """Forgets all that it has heard, and counts time from zero again."""
        self._converter = Converter(self._sample_rate, self.settings.sample_rate)
        self._tracker = Tracker(self._scorer, self.settings)
        self._scored = self._ready = self._heard = 0
        self._waiting: list[np.ndarray] = []

    def _events(self, samples: np.ndarray) -> list[Event]:
        settings, first = self.settings, self._scored
        classes, scores = self._tracker.feed(samples)
        self._scored += len(scores)
        events = []
        for index in firing(
            scores, self._threshold, settings.cooldown_windows, self._ready - first
        ):
            self._ready = first + index + settings.cooldown_windows
            seconds = settings.window_ends(first + index) / settings.sample_rate
            events.append(Event(seconds, settings.labels[classes[index]], float(scores[index])))
        return events

    def _caught_up(self) -> list[Event]:
        waiting, self._waiting = self._waiting, []
        return self._events(np.concatenate([*map(self._converter, waiting)])) if waiting else []

    def feed(self, chunk: ArrayLike) -> list[Event]:
        """The events that this chunk completes: floats or PCM, [samples] or [samples, channels]."""
        audio, settings = checked_array(chunk), self.settings
        self._heard += len(audio)
        due = settings.window_ends(self._scored) * self._sample_rate / settings.sample_rate
        if self._heard < due - 1:  # Between windows, a live stream should cost next to nothing.
            self._waiting.append(audio.copy())
            return []
        events = self._caught_up()
        for start in range(0, len(audio), _BLOCK_SAMPLES):
            events += self._events(self._converter(audio[start : start + _BLOCK_SAMPLES]))
        return events

    def finish(self) -> list[Event]:
        """Ends the stream, hears out a word at its very end, and resets."""
        silence = np.zeros(self.settings.window_samples // 2, np.float32)
        events = self._caught_up()
        events += self._events(np.concatenate([self._converter.rest(), silence]))
        end = self._heard / self._sample_rate
        self.reset()
        return [event._replace(seconds=min(event.seconds, end)) for event in events]

    def events(self, chunks: Iterable[ArrayLike]) -> Iterator[Event]:
        """Of a whole stream, each as soon as its chunk has come."""
        self.reset()
        for chunk in chunks:
            yield from self.feed(chunk)
        yield from self.finish()
