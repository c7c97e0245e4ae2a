"""Cuts a recording at its pauses, into pieces like the utterances that a recognizer was trained on.

Silence is left out. Features are normalized per piece, so silence alone would be amplified into
words, and silence next to speech would shift the speech's features.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.data.vad import (
    HOP_SAMPLES,
    find_digital_silence,
    find_quietest_frame,
    find_speech_segments,
)

_MARGIN_FRAMES, _SILENT_MARGIN_FRAMES = 20, 3
_MAX_PIECE_SAMPLES = 12 * SAMPLE_RATE
_CONTEXT_SAMPLES = 3 * SAMPLE_RATE
_LOOKAHEAD_SAMPLES = SAMPLE_RATE


class Piece(NamedTuple):
    start: int
    samples: np.ndarray


def _choose_margin(is_silent: np.ndarray, boundary: int) -> int:
    """Returns the frames to keep beyond a segment's `boundary`, given the digitally silent frames.

    Recorded utterances have room tone around them, and a recognizer trained on them expects some.
    Synthesized and gated ones have digital silence, which distorts the normalization.
    """
    nearby = is_silent[max(boundary - _MARGIN_FRAMES, 0) : boundary + _MARGIN_FRAMES]
    return _SILENT_MARGIN_FRAMES if nearby.any() else _MARGIN_FRAMES


def _find_spans(samples: np.ndarray, first: int = 0) -> list[tuple[int, int]]:
    """Returns the disjoint sample ranges of the speech after sample `first`, with margins."""
    spans, is_silent = [], find_digital_silence(samples)
    for start_frame, stop_frame in find_speech_segments(samples):
        if stop_frame * HOP_SAMPLES > first:
            start = (start_frame - _choose_margin(is_silent, start_frame)) * HOP_SAMPLES
            stop = (stop_frame + _choose_margin(is_silent, stop_frame)) * HOP_SAMPLES
            spans.append((max(start, first), min(stop, len(samples))))
            first = stop
    return spans


def _find_complete_spans(
    window: np.ndarray, first: int, is_last: bool
) -> tuple[list[tuple[int, int]], int]:
    """Returns the spans from sample `first` on that later audio cannot extend, and where to resume.

    The samples before `first` are context, so that a breath is compared with the speech before it.
    """
    spans = _find_spans(window, first)
    if is_last:
        return spans, len(window)
    limit = len(window) - _LOOKAHEAD_SAMPLES
    complete_spans = [span for span in spans if span[1] <= limit]
    resume_index = min([limit, *(start for start, stop in spans if stop > limit)])
    if resume_index > first:
        return complete_spans, resume_index
    min_cut = first + _MAX_PIECE_SAMPLES // 3
    cut = min_cut + HOP_SAMPLES * find_quietest_frame(window[min_cut:limit])
    return [(first, cut)], cut


def cut_at_pauses(blocks: Iterable[np.ndarray], whole_seconds: float) -> Iterator[Piece]:
    """Yields the speech in a recording, whichever way `blocks` divides it.

    A recording of up to `whole_seconds` is cut only at pauses. A longer one is processed in bounded
    memory, and is also cut where a piece would exceed 12 s.
    """
    blocks, buffer = iter(blocks), np.zeros(0, np.float32)

    def fill_buffer(sample_count: float) -> None:
        nonlocal buffer
        while len(buffer) <= sample_count and (block := next(blocks, None)) is not None:
            buffer = np.concatenate([buffer, block])

    fill_buffer(whole_seconds * SAMPLE_RATE)
    if len(buffer) <= whole_seconds * SAMPLE_RATE:
        yield from (Piece(start, buffer[start:stop].copy()) for start, stop in _find_spans(buffer))
        return
    buffer_start = first = 0
    while first < len(buffer):
        fill_buffer(first + _MAX_PIECE_SAMPLES)
        window = buffer[: first + _MAX_PIECE_SAMPLES]
        spans, resume_index = _find_complete_spans(window, first, len(window) == len(buffer))
        for start, stop in spans:
            # A view would keep the entire buffer in memory.
            yield Piece(buffer_start + start, window[start:stop].copy())
        first = min(resume_index, _CONTEXT_SAMPLES)
        buffer = buffer[resume_index - first :]
        buffer_start += resume_index - first
