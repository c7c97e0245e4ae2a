"""Each audio file's header and digests, kept in an index for the next run."""

import contextlib
import hashlib
import json
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from kws_jax.data.audio import BadAudio, Header
from kws_jax.data.cache import cache_folder, replace_file
from kws_jax.data.decoder import Probe, decode_blocks, probe_audio, scale_to_float
from kws_jax.data.threads import map_in_threads

_INDEX_FORMAT = 3
_FEWEST_TO_KEEP = 1000
_DIGEST_BLOCK = 2**14
_DIGEST_BLOCKS = 3
_MAX_PCM_BYTES = 2**29


class Recording(NamedTuple):
    digest: str
    """Empty if the file cannot be opened."""
    header: Header | BadAudio
    content_digest: str = ""
    """Of the decoded samples. Empty if the file is unreadable, or is digital silence throughout."""


def _digest(path: Path, size: int) -> str:
    """Of the size, start, middle and end: hashing 100 hours whole would take minutes."""
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        if size <= _DIGEST_BLOCKS * _DIGEST_BLOCK:
            digest.update(file.read())
        else:
            for block in range(_DIGEST_BLOCKS):
                file.seek((size - _DIGEST_BLOCK) * block // (_DIGEST_BLOCKS - 1))
                digest.update(file.read(_DIGEST_BLOCK))
    return digest.hexdigest()[:32]


def _compute_content_digest(path: Path, probe: Probe) -> str:
    """Hashes the first, middle and last second, or all samples if these are digital silence.

    Runs store the result, so its definition must not change.
    """
    frames, rate, channels, *_ = probe.header
    attempts = [[range(frames)]]
    if frames > 3 * rate:
        starts = 0, (frames - rate) // 2, frames - rate
        attempts.insert(0, [range(start, start + rate) for start in starts])
    with contextlib.suppress(BadAudio):  # Segments outside the damage may still be readable.
        for spans in attempts:
            digest = hashlib.sha256(f"{frames} {rate} {channels}".encode())
            has_signal = False
            for span in spans:
                for block in decode_blocks(path, probe, span):
                    digest.update(scale_to_float(block).astype("<f4", "C", copy=False).data)
                    has_signal = has_signal or bool(block.any())
            if has_signal:
                return digest.hexdigest()[:32]
    return ""


def _unopened(error: OSError | ValueError) -> Recording:
    cause = getattr(error, "strerror", None) or error
    return Recording("", BadAudio("missing audio", f"cannot open the file: {cause}"))


def _stamp(path: Path) -> list[int]:
    """Changes whenever the file does."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        raise ValueError("it is not a regular file")
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _probe(path: Path, size: int) -> tuple[Recording, np.ndarray | None]:
    try:
        digest = _digest(path, size)
        probe = probe_audio(path)
        return Recording(digest, probe.header, _compute_content_digest(path, probe)), probe.pcm
    except OSError as error:
        return _unopened(error), None
    except BadAudio as error:
        return Recording(digest, BadAudio(error.reason, str(error))), None  # Less its traceback.


class Recordings:
    """The files of one corpus. Given its place, a large one gets an index in the cache."""

    def __init__(self, corpus: Path | None = None) -> None:
        self._corpus = corpus
        self._known: dict[str, Recording] = {}
        self._pcm_by_path: dict[str, np.ndarray] = {}
        self._pcm_bytes = 0

    @property
    def _index_file(self) -> Path:
        key = ascii((str(self._corpus), _INDEX_FORMAT, av.ffmpeg_version_info))
        return cache_folder() / "indexes" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _read_index(self) -> dict[str, Any]:
        """By path: [its stamp, then its Recording's fields]. A damaged index is rebuilt."""
        with contextlib.suppress(OSError, ValueError):
            if self._corpus and isinstance(
                index := json.loads(self._index_file.read_bytes()), dict
            ):
                return index
        return {}

    def _look_up(self, paths: Iterable[Path]) -> None:
        index, stamps = self._read_index(), {}
        for path in paths:
            try:
                stamp = _stamp(path)
            except (OSError, ValueError) as error:
                self._known[str(path)] = _unopened(error)
                continue
            match index.get(str(path)):
                case [stored, digest, [*header], content_digest] if stored == stamp and len(
                    header
                ) == len(Header._fields):
                    self._known[str(path)] = Recording(digest, Header(*header), content_digest)
                case _:
                    stamps[path] = stamp
        probed = map_in_threads(lambda path: _probe(path, stamps[path][0]), [*stamps], "Indexing")
        fresh, is_small = {}, sum(stamp[0] for stamp in stamps.values()) <= _MAX_PCM_BYTES
        for (path, stamp), (recording, pcm) in zip(stamps.items(), probed, strict=True):
            self._known[str(path)] = recording
            if is_small and pcm is not None and self._pcm_bytes + pcm.nbytes <= _MAX_PCM_BYTES:
                self._pcm_by_path[str(path)] = pcm
                self._pcm_bytes += pcm.nbytes
            if isinstance(recording.header, Header):  # A failure may be the disk's, and pass.
                fresh[str(path)] = stamp, *recording
        if self._corpus and fresh and len(index) + len(fresh) >= _FEWEST_TO_KEEP:
            with contextlib.suppress(OSError):  # A read-only cache only costs time.
                replace_file(self._index_file, json.dumps(index | fresh).encode())

    def pop_pcm(self, path: Path) -> np.ndarray | None:
        """Returns and releases the samples that indexing decoded, which a small corpus keeps."""
        return self._pcm_by_path.pop(str(path), None)

    def of(self, paths: Iterable[Path]) -> list[Recording]:
        paths = list(paths)
        if unknown := {name: path for path in paths if (name := str(path)) not in self._known}:
            self._look_up(unknown.values())
        return [self._known[str(path)] for path in paths]
