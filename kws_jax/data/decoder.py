"""Decodes local audio files with FFmpeg, through PyAV, at exact sample positions.

A "frame" in a count or position is one sample of each channel. An `av.AudioFrame` holds many.
"""

import contextlib
import functools
import io
import itertools
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from kws_jax.data.audio_header import BadAudio, Header, check_sample_rate
from kws_jax.data.container_sizes import SizeCheck, check_container_sizes

BLOCK_FRAMES = 2**20
# None of these demuxers opens another file, as those of playlists and concat lists do.
_DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,ircam,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,shn,sox,tta,voc,w64,wav,wv"
)
_OPEN_OPTIONS = {
    "format_whitelist": _DEMUXERS,
    "protocol_whitelist": "file",
    # Parameters come from the first decoded frame. Analyzing more costs 5 times a short clip.
    "probesize": "32",
    "analyzeduration": "0",
}
_SIGNATURE = re.compile(
    rb"(RIF[FX]|RF64|BW64|FORM).{4}(WAVE|AIF[FC]|AVI )|.{4}ftyp|ID3[\x02-\x04]|\x1aE\xdf\xa3|fLaC"
    rb"|OggS|caff|\.snd|riff\.|NIST_1A|#!AMR|0&\xb2u\x8ef|FLV\x01|wvpk|MAC |TTA1|ajkg|\.SoX",
    re.DOTALL,
)
_GAPLESS_DEMUXERS = {"aiff", "au", "caf", "flac", "nistsphere", "w64", "wav"}
_OPUS_RATE, _OPUS_OUTPUT_RATES = 48_000, (8_000, 12_000, 16_000, 24_000)
_SHORT_SECONDS = 10  # Up to this duration, decoding from the start is as fast as seeking.
_PREROLL_SECONDS = 0.6  # A lossy decoder's state, such as MP3's bit reservoir, settles within it.
# A header may overstate the duration by the lesser of these.
_MAX_MISSING_SECONDS, _MAX_MISSING_RATIO = 0.25, 0.5
_MAX_CLOCK_RATIO = 1.02
_MAX_LOST_MP3_PACKETS = 20
# FFmpeg assumes the opposite nibble order to libsndfile's, and silently distorts the audio.
_G721_WAV_TAG = "\x40\0\0\0"

type _PositionedFrames = Iterator[tuple[int, av.AudioFrame]]


class Probe(NamedTuple):
    header: Header
    pcm: np.ndarray | None = None
    """All of a short file, as `decode_blocks` yields it."""


def scale_to_float(block: np.ndarray) -> np.ndarray:
    """Converts signed PCM or floats to float32 with a full scale of 1."""
    full_scale = 2 ** (8 * block.itemsize - 1) if block.dtype.kind == "i" else 1
    return block.astype(np.float32) / np.float32(full_scale)


def is_encoded_audio(prefix: bytes) -> bool:
    """Whether a stream that starts with `prefix` is an audio file, and not raw PCM."""
    if _SIGNATURE.match(prefix):
        return True
    # MP3 and AAC have only a sync word, which PCM often holds by chance, but not on every packet.
    sizes = []
    with (
        contextlib.suppress(av.FFmpegError, OSError),
        av.open(io.BytesIO(prefix), "r", container_options=_OPEN_OPTIONS) as container,
    ):
        for packet in container.demux(container.streams.audio[:1]):
            with contextlib.suppress(av.InvalidDataError):
                if packet.decode() and packet.size:
                    sizes.append(packet.size)
    return len(sizes) >= 4 and sum(sizes) > len(prefix) / 4


@contextlib.contextmanager
def _open_stream(
    path: Path, has_stale_size: bool, demuxer: str | None = None
) -> Iterator[av.AudioStream]:
    options = _OPEN_OPTIONS | {"ignore_length": "1"} if has_stale_size else _OPEN_OPTIONS
    try:
        # The prefix keeps a name such as "http:x.wav" from selecting a protocol.
        with av.open(f"file:{path}", "r", demuxer, container_options=options) as container:
            if not container.streams.audio:
                raise BadAudio("undecodable audio", "the file has no audio stream")
            stream = container.streams.audio[0]
            if stream.cctx is None:
                raise BadAudio("undecodable audio", "FFmpeg has no decoder for the file's codec")
            if stream.cctx.name == "g726" and stream.cctx.codec_tag == _G721_WAV_TAG:
                raise BadAudio("undecodable audio", "G.721 in WAV is not supported: save it as PCM")
            if stream.cctx.name == "flac":
                stream.cctx.options = {"err_detect": "crccheck+explode"}
            yield stream
    except FileNotFoundError as error:
        raise BadAudio("missing audio", f"cannot open the file: {error.strerror}") from error
    except av.FFmpegError as error:
        message = (
            f"cannot decode the file: it is damaged or in no supported format ({error.strerror})"
        )
        raise BadAudio("undecodable audio", message) from error


def _get_container(stream: av.AudioStream) -> av.container.InputContainer:
    assert isinstance(stream.container, av.container.InputContainer)
    return stream.container


def _get_decimation(stream: av.AudioStream) -> int:
    """FFmpeg upsamples Opus to 48 kHz. Decimating undoes that, where a filter would dull it."""
    if stream.cctx.name != "opus":
        return 1
    input_rate = int.from_bytes((stream.cctx.extradata or b"")[12:16], "little")
    return _OPUS_RATE // input_rate if input_rate in _OPUS_OUTPUT_RATES else 1


def _create_silent_frame(template: av.AudioFrame, samples: int, pts: int | None) -> av.AudioFrame:
    frame = av.AudioFrame(template.format, template.layout, samples)
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    frame.rate, frame.pts = template.rate, pts
    return frame


def _decode_frames(stream: av.AudioStream, min_pts: int | None = None) -> Iterator[av.AudioFrame]:
    """Ignores undecodable packets before and after the audio, and refuses those within it.

    A few are allowed within an MP3, where each tag between joined files spoils one. They become
    silence, which keeps the later positions exact.
    """
    is_mp3 = stream.cctx.name.startswith("mp3")
    allowed_losses = _MAX_LOST_MP3_PACKETS if is_mp3 else 0
    parameters: tuple[int, int] | None = None
    lost_timestamps = []
    for packet in _get_container(stream).demux(stream):
        if min_pts is not None and packet.pts is not None:
            if packet.pts + (packet.duration or 0) <= min_pts:
                continue
            min_pts = None
        try:
            frames = packet.decode()
            is_lost = is_mp3 and not frames
        except av.InvalidDataError:
            frames, is_lost = [], True
        if is_lost and parameters:
            lost_timestamps.append(packet.pts)
        for frame in frames:
            previous, parameters = parameters, (frame.rate, frame.layout.nb_channels)
            if previous not in (None, parameters):
                message = f"(sample rate, channels) changes from {previous} to {parameters}"
                raise BadAudio("undecodable audio", message)
            while lost_timestamps and packet.size:
                if (allowed_losses := allowed_losses - 1) < 0:
                    raise BadAudio("truncated audio", "the file has undecodable packets")
                yield _create_silent_frame(frame, stream.cctx.frame_size, lost_timestamps.pop(0))
            yield frame


def _number_frames(frames: Iterable[av.AudioFrame], position: int = 0) -> _PositionedFrames:
    for frame in frames:
        yield position, frame
        position += frame.samples


def _to_array(frame: av.AudioFrame) -> np.ndarray:
    """Returns signed PCM or floats, shaped [frames, channels]."""
    array = frame.to_ndarray()
    array = array.T if len(array) > 1 else array.reshape(frame.samples, -1)  # Planar, or packed.
    return (array.astype(np.int16) - 128) << 8 if array.dtype == np.uint8 else array


def _join_arrays(arrays: list[np.ndarray], decimation: int) -> np.ndarray:
    block = np.concatenate(arrays)
    # The reference decoder, libopus, gives speech at these rates 16-bit precision.
    return block if decimation == 1 else np.round(block * 2**15) / 2**15


@functools.lru_cache(maxsize=64)
def _map_timestamps(path: Path, modified_ns: int, has_stale_size: bool) -> np.ndarray:
    """Decodes the whole file, and returns each AudioFrame's (timestamp, end position).

    This is for timestamps that are rounded, as in WebM, or that restart, as in chained Ogg.
    `modified_ns` only keys the cache.
    """
    with _open_stream(path, has_stale_size) as stream:
        rows = (
            (frame.pts or 0, position + frame.samples)
            for position, frame in _number_frames(_decode_frames(stream))
        )
        return np.fromiter(rows, np.dtype((np.int64, 2)))


def _seek_frames(
    stream: av.AudioStream, path: Path, header: Header, position: int, decoder_rate: int
) -> _PositionedFrames | None:
    """Returns frames from `position` or earlier, or None if seeking cannot locate it exactly."""
    frames_per_tick = float(stream.time_base * decoder_rate)
    preroll = round(_PREROLL_SECONDS * decoder_rate) if stream.cctx.codec.lossy else 0
    if header.start_pts is None:
        table = _map_timestamps(path, path.stat().st_mtime_ns, header.has_stale_size)
        timestamps, ends = table.T
        if (np.diff(timestamps) <= 0).any():
            return None
        pts = int(timestamps[max(ends.searchsorted(position - preroll) - 1, 0)])
    else:
        pts = header.start_pts + int((position - preroll) / frames_per_tick)
    try:
        _get_container(stream).seek(pts, stream=stream)
    except av.FFmpegError:
        return None
    frames = _decode_frames(stream, min_pts=pts)
    if preroll:
        next(frames, None)  # The decoder may trim it, as if it began the file.
    if (first := next(frames, None)) is None or first.pts is None:
        return None
    if header.start_pts is not None:
        start = round((first.pts - header.start_pts) * frames_per_tick)
    elif len(matches := ends[timestamps == first.pts]):
        start = int(matches[0]) - first.samples
    else:
        return None
    return _number_frames(itertools.chain([first], frames), start) if start <= position else None


@contextlib.contextmanager
def _open_frames(path: Path, header: Header, start: int) -> Iterator[tuple[_PositionedFrames, int]]:
    """Yields (frames from `start` or earlier, the decimation). Positions precede decimation."""
    rate = header.sample_rate
    if start > rate and header.frames > _SHORT_SECONDS * rate:
        with _open_stream(path, header.has_stale_size) as stream:
            step = _get_decimation(stream)
            if frames := _seek_frames(stream, path, header, start * step, rate * step):
                yield frames, step
                return
    with _open_stream(path, header.has_stale_size) as stream:
        yield _number_frames(_decode_frames(stream)), _get_decimation(stream)


def decode_blocks(path: Path, probe: Probe, span: range) -> Iterator[np.ndarray]:
    """Yields the frames in `span` as PCM or floats, [frames, channels], or raises BadAudio."""
    header, pcm = probe
    if pcm is not None:
        yield pcm[span.start : span.stop]
        return
    with _open_frames(path, header, span.start) as (frames, step):
        arrays, yielded_count, count = [], 0, 0
        for position, frame in frames:
            offset = (span.start + count) * step - position
            if offset >= frame.samples:
                continue
            arrays.append(_to_array(frame)[offset::step][: len(span) - count])
            count += len(arrays[-1])
            if count == len(span) or count - yielded_count >= BLOCK_FRAMES:
                yield _join_arrays(arrays, step)
                arrays, yielded_count = [], count
            if count == len(span):
                return
    if missing_seconds := (len(span) - count) / header.sample_rate:
        raise BadAudio("truncated audio", f"the file ends {missing_seconds:.2f} s early")


def _check_file(path: Path) -> SizeCheck:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise BadAudio("missing audio", "cannot open the file: it is not a regular file")
        if not status.st_size:
            raise BadAudio("empty audio", "the file is empty")
        with path.open("rb") as file:
            return check_container_sizes(file)
    except OSError as error:
        raise BadAudio("missing audio", f"cannot open the file: {error.strerror}") from error


def _get_stated_seconds(stream: av.AudioStream) -> float:
    """Returns the duration that the container states for the stream, or 0."""
    container = _get_container(stream)
    if container.duration_estimation_method != "stream":
        return 0
    if stream.duration is not None:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _has_exact_timestamps(path: Path, stream: av.AudioStream, decoder_rate: int) -> bool:
    """Whether each timestamp is the count of frames before it. Demuxes, but does not decode."""
    demuxer, frames_per_tick = stream.container.format.name, stream.time_base * decoder_rate
    if frames_per_tick > 1:
        return False
    if demuxer in _GAPLESS_DEMUXERS:
        return stream.cctx.name.startswith(("pcm_", "flac"))
    # Ogg's packet durations come from the codec. Other containers may stretch one over a gap.
    duration = None if demuxer == "ogg" else stream.cctx.frame_size / frames_per_tick
    with _open_stream(path, has_stale_size=False) as scanned:
        packets = (packet for packet in _get_container(scanned).demux(scanned) if packet.size)
        return all(
            previous.pts is not None
            and packet.pts is not None
            and packet.pts - previous.pts == (previous.duration if duration is None else duration)
            for previous, packet in itertools.pairwise(packets)
        )


def _count_frames(path: Path, header: Header, estimated_frames: int) -> tuple[int, int]:
    """Returns (the frame count before decimation, the last timestamp) of a long file."""
    if header.start_pts is None:
        table = _map_timestamps(path, path.stat().st_mtime_ns, header.has_stale_size)
        return int(table[-1, 1]), int(table[-1, 0])
    start = estimated_frames - header.sample_rate
    with _open_frames(path, header._replace(frames=estimated_frames), start) as (frames, _):
        return max((position + frame.samples, frame.pts or 0) for position, frame in frames)


def probe_audio(path: Path) -> Probe:
    """Measures a file by decoding its end, or all of it if it is short. Raises BadAudio."""
    sizes, pcm = _check_file(path), None
    demuxer = "wav" if sizes.is_complete_wav else None  # Trying every demuxer slows short clips.
    with _open_stream(path, sizes.has_stale_size, demuxer) as stream:
        frames = _decode_frames(stream)
        if (first := next(frames, None)) is None:
            raise BadAudio("empty audio", "the audio is empty")
        check_sample_rate(first.rate)
        step = _get_decimation(stream)
        rate = first.rate // step
        header = Header(0, rate, first.layout.nb_channels, False, None, sizes.has_stale_size)
        estimated_seconds = (_get_container(stream).duration or 0) / av.time_base
        if estimated_seconds <= _SHORT_SECONDS:  # Checked below, as the estimate may be far off.
            arrays, count = [], 0
            for last in itertools.chain([first], frames):
                arrays.append(_to_array(last)[-count % step :: step])
                if (count := count + last.samples) > _SHORT_SECONDS * first.rate:
                    break
            else:
                pcm, last_pts = _join_arrays(arrays, step), last.pts or 0
        if pcm is None:
            if _has_exact_timestamps(path, stream, first.rate):
                header = header._replace(start_pts=first.pts)
            count, last_pts = _count_frames(path, header, round(estimated_seconds * rate))
        seconds = count / first.rate
        missing_seconds = sizes.missing_ratio * seconds
        if stream.container.format.name.startswith(("mov", "matroska")):
            # These formats' durations follow the recorder's clock, which drifts and leaves gaps.
            clock_seconds = float((last_pts - (first.pts or 0)) * stream.time_base)
            seconds = min(max(seconds, clock_seconds), _MAX_CLOCK_RATIO * seconds)
        missing_seconds = max(missing_seconds, _get_stated_seconds(stream) - seconds)
    tolerance = min(_MAX_MISSING_SECONDS, _MAX_MISSING_RATIO * seconds)
    is_truncated = sizes.has_partial_page or missing_seconds > tolerance
    return Probe(header._replace(frames=len(range(0, count, step)), is_truncated=is_truncated), pcm)
