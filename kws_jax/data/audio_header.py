"""What an audio file holds, the segments that it can supply, and the limits on both."""

import math
from typing import NamedTuple

from kws_jax.errors import UserError

MAX_SECONDS = 300
SAMPLE_RATES = range(1_000, 768_001)
# Manifests round their durations; a longer overrun means a wrong or truncated recording.
_OVERRUN_SECONDS = 0.5
_ROUNDING_SECONDS = 0.05


class BadAudio(UserError):
    """The message leaves the path to the caller."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def check_sample_rate(sample_rate: float) -> None:
    if not SAMPLE_RATES.start <= sample_rate < SAMPLE_RATES.stop:
        expected = f"the sample rate must be {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz"
        raise BadAudio("undecodable audio", f"{expected}, not {sample_rate}")


def check_duration(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        message = f"the audio lasts {seconds:.0f} s, and the limit is {max_seconds} s"
        raise BadAudio("audio over the limit", message)


class Segment(NamedTuple):
    offset_seconds: float = 0.0
    duration_seconds: float | None = None
    channel: int | None = None


class Header(NamedTuple):
    frames: int
    sample_rate: int
    channels: int
    is_truncated: bool
    """The file holds less than it promises. `frames` is what it holds."""
    start_pts: int | None = None
    """The first frame's timestamp, if timestamps give exact sample positions throughout."""
    has_stale_size: bool = False
    """The audio of a WAV file continues past the size that its data chunk states."""

    def span(
        self,
        segment: Segment,
        limit_seconds: float = MAX_SECONDS,
        at_most_seconds: float = math.inf,
    ) -> range:
        """The segment's frames. Refuses one that the file lacks, with no need to decode it."""
        check_sample_rate(rate := self.sample_rate)
        offset, duration, channel = segment
        length = self.frames / rate
        end = length if duration is None else offset + duration
        if not offset and abs(end - length) <= _ROUNDING_SECONDS:
            end = length
        if self.is_truncated and end >= length:
            raise BadAudio("truncated audio", f"the file is cut short at {length:.2f} s")
        if self.frames and (end > length + _OVERRUN_SECONDS or offset > length):
            message = f"the segment runs past the recording's end at {length:.2f} s"
            raise BadAudio("segment past the end", message)
        if channel is not None and channel >= self.channels:
            raise BadAudio("missing audio", f"the recording has only {self.channels} channel(s)")
        seconds = min(end - offset, at_most_seconds)
        check_duration(seconds, limit_seconds)
        start = round(offset * rate)
        if not (frames := range(start, min(start + round(max(seconds, 0) * rate), self.frames))):
            cause = "the segment ends before it starts" if seconds < 0 else "the audio is empty"
            raise BadAudio("empty audio", cause)
        return frames
