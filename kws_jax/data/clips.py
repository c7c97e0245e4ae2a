"""Utterances whose audio is there and has a known length, in memory or to be read when needed."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kws_jax import hosts
from kws_jax.data.audio import SAMPLE_RATE, BadAudio, Header, Segment, read_audio
from kws_jax.data.cropping import word_start
from kws_jax.data.dc_offset import has_offset_block, remove_dc_offset
from kws_jax.data.decoder import Probe
from kws_jax.data.recordings import Recordings
from kws_jax.data.threads import map_in_threads
from kws_jax.data.utterance import Problem, Utterance

HELD_BYTES = 2**30
_SPOT_CHECKS = 100
_SILENT_RANGE = 1e-4  # Three steps of 16-bit audio.
SILENT = "silent audio", "the audio is silent"

Skip = Callable[[Problem], None]
"""Is told of each clip that turns out to be unusable only when it is read."""


def segment_of(utterance: Utterance) -> Segment:
    return Segment(utterance.offset_seconds, utterance.duration_seconds, utterance.channel)


def is_silent(samples: np.ndarray) -> bool:
    return bool(np.ptp(samples) < _SILENT_RANGE)


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Clip:
    utterance: Utterance
    sample_count: int
    cached: np.ndarray | None
    sample_rate: int = SAMPLE_RATE
    cropped_count: int = 0
    """How many of the utterance's samples lie outside the clip, which is then its word."""
    header: Header | None = None

    @property
    def seconds(self) -> float:
        return self.sample_count / self.sample_rate

    def samples(self, pcm: np.ndarray | None = None) -> np.ndarray:
        """Exactly `sample_count` of them, or BadAudio. `pcm` is the file, if already decoded."""
        if self.cached is not None:
            return self.cached
        utterance, rate = self.utterance, self.sample_rate
        probe = Probe(self.header, pcm) if self.header else None
        samples = read_audio(utterance.audio, segment_of(utterance), rate, probe=probe)
        # Here, because training and a detector's tests splice clips and mix them with noise.
        if has_offset_block(samples):
            samples = remove_dc_offset(samples)
        missing = self.sample_count + self.cropped_count - len(samples)
        if missing > 0:  # The resampler rounds the length in its own way.
            samples = np.pad(samples, (0, missing))
        # A label, unlike a transcript, may mean silence.
        if utterance.text and utterance.label is None and is_silent(samples):
            raise BadAudio(*SILENT)
        if not self.cropped_count:
            return samples[: self.sample_count]
        start = word_start(samples, rate, self.sample_count)
        return samples[start : start + self.sample_count].copy()  # A view would keep it all.

    def read(self, pcm: np.ndarray | None = None) -> np.ndarray | Problem:
        try:
            return self.samples(pcm)
        except BadAudio as error:
            return Problem(self.utterance, error.reason, str(error))


class LoadedSplit(NamedTuple):
    clips: list[Clip]
    problems: list[Problem]
    """The utterances that could not be used. In dev and test, each counts as missed."""
    left_out: int = 0
    """Those that the choice of words or the protocol does not cover."""
    generated: int = 0


def listed_clip(
    utterance: Utterance,
    header: Header | BadAudio,
    sample_rate: int = SAMPLE_RATE,
    window_samples: int | None = None,
) -> Clip | Problem:
    """From its recording's header alone."""
    if isinstance(header, BadAudio):
        return Problem(utterance, header.reason, str(header))
    try:
        frames = len(header.span(segment_of(utterance)))
    except BadAudio as error:
        return Problem(utterance, error.reason, str(error))
    whole = max(round(frames * sample_rate / header.sample_rate), 1)
    kept = min(whole, window_samples or whole)
    return Clip(utterance, kept, None, sample_rate, whole - kept, header)


def _decoded(
    listed: Sequence[Clip | Problem], recordings: Recordings, hold: bool
) -> list[Clip | Problem]:
    """Several processes each check a share, and hold none: any clip may fall to any of them."""
    hold, found = hold and hosts.count() == 1, list(listed)

    def decode(clip: Clip) -> Clip | Problem:
        if isinstance(samples := clip.read(recordings.pop_pcm(clip.utterance.audio)), Problem):
            return samples
        return dataclasses.replace(clip, cached=samples) if hold else clip

    clips = [(place, own) for place, own in enumerate(listed) if isinstance(own, Clip)]
    share = dict(clips[hosts.index() :: hosts.count()])
    faults = []
    for place, own in zip(
        share, map_in_threads(decode, [*share.values()], "Decoding"), strict=True
    ):
        found[place] = own
        if isinstance(own, Problem):
            faults.append((place, own.reason, own.detail))
    for place, *fault in itertools.chain(*hosts.gather(faults)):
        found[place] = Problem(listed[place].utterance, *fault)
    return found


def load_clips(
    utterances: Sequence[Utterance],
    sample_rate: int = SAMPLE_RATE,
    window_samples: int | None = None,
    held_bytes: int = HELD_BYTES,
    recordings: Recordings | None = None,
) -> LoadedSplit:
    """An utterance that is longer than a window is cropped to its word.

    Audio that fits in `held_bytes` is decoded now, and kept. Any more stays on disk, and is decoded
    ahead only if spot checks find faults that its headers do not show.
    """
    recordings = recordings or Recordings()
    indexed_recordings = recordings.of(utterance.audio for utterance in utterances)
    listed = [
        listed_clip(utterance, recording.header, sample_rate, window_samples)
        for utterance, recording in zip(utterances, indexed_recordings, strict=True)
    ]
    clips = [clip for clip in listed if isinstance(clip, Clip)]
    fits = sum(clip.sample_count for clip in clips) * np.float32().nbytes <= held_bytes
    spots = (
        [] if fits else _decoded(clips[:: -(-len(clips) // _SPOT_CHECKS)], recordings, hold=False)
    )
    if fits or sum(isinstance(spot, Problem) for spot in spots) > 1:
        listed = _decoded(listed, recordings, hold=fits)
    return LoadedSplit(
        [clip for clip in listed if isinstance(clip, Clip)],
        [problem for problem in listed if isinstance(problem, Problem)],
    )
