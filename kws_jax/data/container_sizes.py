"""Compares the sizes that a container states with the file's, where FFmpeg reports no mismatch.

FFmpeg reads a truncated WAV, Wave64, CAF or Ogg file as a shorter recording, and stops at the stale
size in a WAV file whose recorder never updated it.
"""

import os
import re
import struct
from typing import BinaryIO, NamedTuple

from kws_jax.data.audio_header import BadAudio

_UNKNOWN_WAV_SIZE = 0x7F00_0000  # Writers to a pipe state this or more.
_MAX_TRAILER_BYTES = 256
_MAX_OGG_PAGE_BYTES = 65_307
_CHUNK_ID = re.compile(rb"[A-Za-z_][ -~]{3}")


class _ChunkFormat(NamedTuple):
    first_offset: int
    header: struct.Struct
    alignment: int
    counted_header_bytes: int = 0


_WAV = _ChunkFormat(12, struct.Struct("<4sI"), 2)
_CHUNK_FORMATS = {
    b"RIFF": _WAV,
    b"RF64": _WAV,
    b"BW64": _WAV,
    b"RIFX": _ChunkFormat(12, struct.Struct(">4sI"), 2),
    b"riff": _ChunkFormat(40, struct.Struct("<4s12xq"), 8, 24),
    b"caff": _ChunkFormat(8, struct.Struct(">4sq"), 1),
}


class SizeCheck(NamedTuple):
    missing_ratio: float = 0.0
    """Audio bytes that are stated but absent, divided by those that are present."""
    has_stale_size: bool = False
    has_partial_page: bool = False
    is_complete_wav: bool = False


def _has_trailing_audio(file: BinaryIO, offset: int, chunk_format: _ChunkFormat) -> bool:
    """Whether the bytes from `offset`, the data chunk's end, are neither chunks nor tags."""
    remaining = file.seek(0, os.SEEK_END) - offset
    if remaining <= _MAX_TRAILER_BYTES:
        return False
    file.seek(offset)
    trailer = file.read(chunk_format.header.size + 1)
    for padding in 0, 1:  # Writers differ on padding an odd size.
        chunk_id, size = chunk_format.header.unpack_from(trailer, padding)
        if chunk_id == b"RIFF":
            raise BadAudio("undecodable audio", "the file is several WAV files concatenated")
        if chunk_id.startswith((b"ID3", b"APET", b"LIST")):
            return False
        if _CHUNK_ID.fullmatch(chunk_id) and size <= remaining:
            return False
    return True


def _check_data_chunk(file: BinaryIO, chunk_format: _ChunkFormat) -> SizeCheck:
    file_size = file.seek(0, os.SEEK_END)
    offset, header, rf64_size = chunk_format.first_offset, chunk_format.header, None
    while offset + header.size <= file_size:
        file.seek(offset)
        chunk_id, size = header.unpack(file.read(header.size))
        size -= chunk_format.counted_header_bytes
        offset += header.size
        if size < 0:
            break
        if chunk_id == b"ds64":
            rf64_size = int.from_bytes(file.read(16)[8:], "little")
        if chunk_id == b"data":
            is_wav = header.size == _WAV.header.size
            is_unknown = is_wav and rf64_size is None and size >= _UNKNOWN_WAV_SIZE
            size = size if rf64_size is None else rf64_size
            if (present := file_size - offset) < size:
                return SizeCheck(missing_ratio=0 if is_unknown else size / max(present, 1) - 1)
            is_stale = is_wav and _has_trailing_audio(file, offset + size, chunk_format)
            return SizeCheck(has_stale_size=is_stale, is_complete_wav=is_wav)
        offset += size + -size % chunk_format.alignment
    return SizeCheck()


def _has_partial_page(file: BinaryIO) -> bool:
    file.seek(max(file.seek(0, os.SEEK_END) - _MAX_OGG_PAGE_BYTES, 0))
    tail = file.read()
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    table_end = 27 + sum(page[26:27])  # Byte 26 counts the segment sizes that follow it.
    return len(page) < table_end + sum(page[27:table_end])


def check_container_sizes(file: BinaryIO) -> SizeCheck:
    magic = file.read(4)
    if magic == b"OggS":
        return SizeCheck(has_partial_page=_has_partial_page(file))
    if magic in _CHUNK_FORMATS:
        return _check_data_chunk(file, _CHUNK_FORMATS[magic])
    return SizeCheck()
