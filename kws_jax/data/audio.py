"""Recordings and arrays -> mono float32 samples at a model's sample rate."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import ArrayLike

from kws_jax.data.audio_header import (
    MAX_SECONDS,
    SAMPLE_RATES,
    BadAudio,
    Header,
    Segment,
    check_duration,
    check_sample_rate,
)
from kws_jax.data.decoder import (
    BLOCK_FRAMES,
    Probe,
    decode_blocks,
    is_encoded_audio,
    probe_audio,
    scale_to_float,
)
from kws_jax.errors import UserError

__all__ = [
    "MAX_SECONDS",
    "SAMPLE_RATE",
    "BadAudio",
    "Converter",
    "Header",
    "Segment",
    "checked_array",
    "read_audio",
    "stream_array",
    "stream_audio",
    "stream_pcm",
]

SAMPLE_RATE = 16_000
_MAX_CHANNELS = 64
_SNIFF_BYTES = 2**14
# Lossy codecs and gain push floats past 1, but not by 24 dB.
_MAX_FLOAT_PEAK = 16
_INT16_PEAK = 2**15
_INT32_EVIDENCE_SECONDS = 10
_INVERTED_CORRELATION = -0.5


class _RangeValidator:
    """Refuses samples whose values are not on the scale of their dtype."""

    def __init__(self, sample_rate: float) -> None:
        self._max_nonzero_frames = _INT32_EVIDENCE_SECONDS * sample_rate
        self._nonzero_frames = self._int32_peak = 0
        self._uses_low_byte = False

    def validate_block(self, block: np.ndarray) -> None:
        if block.dtype.kind == "f":
            peak = np.abs(block).max(initial=0)
            if not np.isfinite(peak):
                raise BadAudio("non-finite audio", "the audio holds NaN or infinite samples")
            if peak > _MAX_FLOAT_PEAK:
                raise BadAudio(
                    "audio out of range",
                    f"float samples must be in the range -1 to 1, but these reach {peak:.6g}: "
                    "divide 16-bit values by 32768",
                )
        elif block.dtype == np.int32 and self._int32_peak <= _INT16_PEAK and block.any():
            self._int32_peak = max(self._int32_peak, int(block.max()), -int(block.min()))
            self._uses_low_byte |= bool((block & 0xFF).any())  # Quiet 24-bit audio never does.
            self._nonzero_frames += len(block)
            # One quiet chunk proves nothing, but a live stream may never end.
            if self._nonzero_frames > self._max_nonzero_frames:
                self.validate_stream()

    def validate_stream(self) -> None:
        if self._uses_low_byte and self._int32_peak <= _INT16_PEAK:
            raise BadAudio(
                "audio out of range",
                "int32 samples must span the range -2147483648 to 2147483647, but these stay "
                "within the int16 range, -32768 to 32767: store them as int16",
            )


class _Downmixer:
    """Averages channels, after negating those whose polarity is inverted in the stream so far."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._sums = self._products = np.zeros(())

    def downmix(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] == 1 or not block.size:
            return block.sum(1)
        if self._sums.size != block.shape[1]:
            self._frame_count, self._sums, self._products = 0, np.zeros(()), np.zeros(())
        values = block.astype(np.float64)
        self._frame_count += len(values)
        self._sums = self._sums + values.sum(0)
        self._products = self._products + values.T @ values
        # Without the means, opposite DC offsets would pass for opposite polarity.
        covariance = self._products - np.outer(self._sums, self._sums) / self._frame_count
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
        loudest = deviations.argmax()
        is_inverted = covariance[loudest] < _INVERTED_CORRELATION * deviations * deviations[loudest]
        return np.where(is_inverted == is_inverted[0], block, -block).mean(1)


class Converter:
    """Blocks of PCM or floats, shaped [samples] or [samples, channels] -> the model's samples."""

    def __init__(self, sample_rate: float, model_rate: int) -> None:
        check_sample_rate(sample_rate)
        is_same = sample_rate == model_rate
        self._resampler = None if is_same else soxr.ResampleStream(sample_rate, model_rate, 1)
        self._validator, self._downmixer = _RangeValidator(sample_rate), _Downmixer()

    def __call__(self, block: np.ndarray) -> np.ndarray:
        self._validator.validate_block(block)
        audio = scale_to_float(block)
        audio = self._downmixer.downmix(audio) if audio.ndim == 2 else audio
        return self._resampler.resample_chunk(audio) if self._resampler else audio

    def rest(self) -> np.ndarray:
        """Ends the stream, and returns the samples that the resampler still buffers."""
        self._validator.validate_stream()
        empty = np.zeros(0, np.float32)
        return self._resampler.resample_chunk(empty, last=True) if self._resampler else empty


def _convert_blocks(
    blocks: Iterable[np.ndarray], sample_rate: float, model_rate: int
) -> Iterator[np.ndarray]:
    converter, block = Converter(sample_rate, model_rate), None
    for block in blocks:
        yield converter(block)
    if block is None:
        raise BadAudio("empty audio", "the audio is empty")
    if len(rest := converter.rest()):
        yield rest


def checked_array(samples: ArrayLike) -> np.ndarray:
    """Integer PCM or floats, with any channels moved to the second axis."""
    audio = np.asarray(samples)
    # int64 is what a list of any PCM becomes, so its full scale is unknown.
    has_known_scale = audio.dtype.kind == "f" or audio.dtype in (np.int16, np.int32)
    if not has_known_scale or audio.ndim not in (1, 2):
        raise UserError(
            "audio must be a 1-D or 2-D array of floats, int16 or int32, "
            f"not {audio.ndim}-D {audio.dtype}"
        )
    return audio.T if audio.ndim == 2 and audio.shape[1] > _MAX_CHANNELS else audio


def stream_pcm(stream: io.BufferedIOBase, channels: int) -> Iterator[np.ndarray]:
    """Yields raw 16-bit little-endian samples, [samples, channels], as they arrive."""
    pending = stream.read(_SNIFF_BYTES)
    if is_encoded_audio(pending):
        raise UserError("Standard input is an audio file, not raw PCM: give the file's name.")
    while True:
        byte_count = len(pending) - len(pending) % (2 * channels)
        yield np.frombuffer(pending[:byte_count], "<i2").reshape(-1, channels)
        if not (received := stream.read1(2 * BLOCK_FRAMES)):
            return
        pending = pending[byte_count:] + received


def stream_array(
    samples: ArrayLike,
    sample_rate: float,
    model_rate: int = SAMPLE_RATE,
    limit_seconds: float = MAX_SECONDS,
) -> Iterator[np.ndarray]:
    """Converts integer PCM or floats, shaped [samples] or with channels on either axis."""
    audio = checked_array(samples)
    check_duration(len(audio) / max(sample_rate, SAMPLE_RATES.start), limit_seconds)
    starts = range(0, len(audio) if audio.size else 0, BLOCK_FRAMES)
    blocks = (audio[start : start + BLOCK_FRAMES] for start in starts)
    yield from _convert_blocks(blocks, sample_rate, model_rate)


def stream_audio(
    path: Path,
    sample_rate: int = SAMPLE_RATE,
    limit_seconds: float = MAX_SECONDS,
    segment: Segment = Segment(),  # noqa: B008
    at_most_seconds: float = math.inf,
    probe: Probe | None = None,
) -> Iterator[np.ndarray]:
    """Reads a segment in blocks, or raises BadAudio. A `probe` saves measuring the file again."""
    probe = probe or probe_audio(path)
    blocks = decode_blocks(path, probe, probe.header.span(segment, limit_seconds, at_most_seconds))
    if segment.channel is not None:
        blocks = (block[:, segment.channel] for block in blocks)
    yield from _convert_blocks(blocks, probe.header.sample_rate, sample_rate)


def read_audio(
    path: Path,
    segment: Segment = Segment(),  # noqa: B008
    sample_rate: int = SAMPLE_RATE,
    at_most_seconds: float = math.inf,
    probe: Probe | None = None,
) -> np.ndarray:
    """`stream_audio`, in one array."""
    blocks = stream_audio(path, sample_rate, MAX_SECONDS, segment, at_most_seconds, probe)
    return np.concatenate(list(blocks))
