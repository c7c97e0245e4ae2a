"""Identifies audio by its content, so that no reported score includes audio used in training."""

import bisect
import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from kws_jax.data.audio import Header
from kws_jax.data.recordings import Recordings
from kws_jax.data.utterance import Utterance

_MAX_SHARED_SECONDS = 0.3  # Neighboring segments of one recording may share this much padding.
_MAX_SHARED_FRACTION = 0.95


class AudioSpan(NamedTuple):
    """A part of a recording, whatever that recording's path, tags or lossless format."""

    content_digest: str
    channel: int | None
    start_seconds: float
    end_seconds: float


def identify_audio(
    utterances: Sequence[Utterance], recordings: Recordings
) -> list[AudioSpan | None]:
    """Returns each utterance's span, or None if its audio is unreadable or digital silence."""
    spans: list[AudioSpan | None] = []
    probed = recordings.of(utterance.audio for utterance in utterances)
    for utterance, recording in zip(utterances, probed, strict=True):
        header = recording.header
        if not (recording.content_digest and isinstance(header, Header)):
            spans.append(None)
            continue
        start, end = utterance.offset_seconds, header.frames / header.sample_rate
        if utterance.duration_seconds is not None:
            end = min(end, start + utterance.duration_seconds)
        span = AudioSpan(
            recording.content_digest, utterance.channel, round(start, 4), round(end, 4)
        )
        spans.append(span if end > start else None)
    return spans


def merge_intervals(intervals: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Returns the union of (start, end) pairs, as sorted and disjoint pairs."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


class AudioIndex:
    """A set of audio. It contains a span that it covers for over 0.3 s, or almost entirely."""

    def __init__(self, spans: Iterable[AudioSpan | None] = ()) -> None:
        grouped = collections.defaultdict(list)
        for digest, channel, start, end in filter(None, spans):
            grouped[digest, channel].append((start, end))
        self._intervals: dict[str, dict[int | None, list[tuple[float, float]]]] = {}
        for (digest, channel), intervals in grouped.items():
            self._intervals.setdefault(digest, {})[channel] = merge_intervals(intervals)

    @classmethod
    def from_utterances(cls, utterances: Sequence[Utterance], recordings: Recordings) -> Self:
        return cls(identify_audio(utterances, recordings))

    def __iter__(self) -> Iterator[AudioSpan]:
        for digest, channels in self._intervals.items():
            for channel, intervals in channels.items():
                yield from (AudioSpan(digest, channel, *interval) for interval in intervals)

    def __or__(self, other: "AudioIndex") -> "AudioIndex":
        return AudioIndex([*self, *other])

    def __contains__(self, span: AudioSpan | None) -> bool:
        if span is None:
            return False
        digest, channel, start, end = span
        for other_channel, intervals in self._intervals.get(digest, {}).items():
            if channel != other_channel and None not in (channel, other_channel):
                continue
            first = bisect.bisect_right(intervals, start, key=lambda interval: interval[1])
            last = bisect.bisect_left(intervals, end, key=lambda interval: interval[0])
            shared = sum(
                min(end, stop) - max(start, begin) for begin, stop in intervals[first:last]
            )
            if shared > min(_MAX_SHARED_SECONDS, _MAX_SHARED_FRACTION * (end - start)):
                return True
        return False

    def partition(
        self, utterances: Sequence[Utterance], recordings: Recordings
    ) -> tuple[list[Utterance], list[Utterance]]:
        """Returns (the utterances that are not in this index, those that are)."""
        absent: list[Utterance] = []
        present: list[Utterance] = []
        for utterance, span in zip(utterances, identify_audio(utterances, recordings), strict=True):
            (present if span in self else absent).append(utterance)
        return absent, present


@dataclasses.dataclass(frozen=True)
class RunAudio:
    """The audio that a run used, its negatives included.

    Attributes:
        inherited: what the run named by `init_from` was trained on. It is also in `train`.
    """

    train: AudioIndex = dataclasses.field(default_factory=AudioIndex)
    dev: AudioIndex = dataclasses.field(default_factory=AudioIndex)
    test: AudioIndex = dataclasses.field(default_factory=AudioIndex)
    inherited: AudioIndex = dataclasses.field(default_factory=AudioIndex)

    def __or__(self, other: "RunAudio") -> "RunAudio":
        return RunAudio(**{name: index | vars(other)[name] for name, index in vars(self).items()})

    def to_json(self) -> dict[str, Any]:
        return {name: list(index) for name, index in vars(self).items()}

    @classmethod
    def from_json(cls, contents: dict[str, Any]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: AudioIndex(contents[name]) for name in names})
