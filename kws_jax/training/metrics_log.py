"""metrics.jsonl, its TensorBoard twin, and alpha.jsonl. Only the first process writes them."""

import struct
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from kws_jax import hosts, storage

_METRICS, _ALPHA, _EVENTS = "metrics.jsonl", "alpha.jsonl", "tensorboard"
_UPLOAD_SECONDS = 60  # A bucket's object may change only about once a second.


def read_metrics(run: Path) -> list[dict[str, float]]:
    return storage.read_rows(run / _METRICS)


def read_alpha(run: Path) -> list[dict[str, Any]]:
    return storage.read_rows(run / _ALPHA)


def _record(**fields: Any) -> bytes:
    """An event, framed here because a writer's own thread cannot report a full disk."""
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _scalars(row: dict[str, Any]) -> bytes:
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in row.keys() - {"step"}]
    return _record(step=row["step"], summary=Summary(value=values))


class MetricsLog:
    """Opening the log forgets rows after `step`, since a resumed run takes those steps again."""

    def __init__(self, run: Path, step: int) -> None:
        self._run = run
        self._events = run / _EVENTS / f"events.out.tfevents.{time.time():.6f}"
        self._unwritten: list[tuple[str, dict[str, Any]]] = []
        self._flushed = time.monotonic()
        self._open(step)

    @hosts.on_lead
    def _open(self, step: int) -> None:
        for path in self._run / _METRICS, self._run / _ALPHA:
            if path.exists():
                storage.write_rows(path, [r for r in storage.read_rows(path) if r["step"] <= step])
        restart = _record(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        storage.write_bytes(self._events, _record(file_version="brain.Event:2") + restart)

    def write(self, step: int, values: dict[str, float]) -> None:
        self._unwritten.append((_METRICS, {"step": step, **values}))

    def write_alpha(self, step: int, weights: dict[str, dict[str, float]]) -> None:
        rounded = {
            edge: {name: round(weight, 4) for name, weight in candidates.items()}
            for edge, candidates in weights.items()
        }
        self._unwritten.append((_ALPHA, {"step": step, "edges": rounded}))

    def flush(self, now: bool) -> None:
        """Unless it must be `now`, a bucket gets its rows once a minute."""
        if self._flush(now):
            self._unwritten, self._flushed = [], time.monotonic()

    @hosts.on_lead
    def _flush(self, now: bool) -> bool:
        is_soon = time.monotonic() < self._flushed + _UPLOAD_SECONDS
        if is_soon and not now and storage.is_remote(self._run):
            return False
        for name in _METRICS, _ALPHA:
            if rows := [row for file, row in self._unwritten if file == name]:
                storage.append_rows(self._run / name, rows)
        if rows := [row for file, row in self._unwritten if file == _METRICS]:
            storage.append_bytes(self._events, b"".join(map(_scalars, rows)))
        return True
