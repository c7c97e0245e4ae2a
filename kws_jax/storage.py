"""The files of runs and studies, on a disk or in a bucket. Only the first process writes."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from kws_jax.errors import UserError
from kws_jax.hosts import on_lead

PARTIAL = ".partial"
_BUCKET = "gs://"


def is_remote(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith(_BUCKET)


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expands a leading `~` or `~user`."""
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        raise UserError(
            f"{path} starts with ~, but that home directory is unknown: give the full path."
        ) from error


def as_path(location: str | os.PathLike[str]) -> Path:
    """A bucket's path has only those methods of Path that etils.epath gives it."""
    if not is_remote(location):
        return expand_home(location)
    if "[" in os.fspath(location):
        raise UserError(
            f"Orbax cannot store checkpoints in {location}: remove the [ from its name."
        )
    try:
        import fsspec
        import gcsfs  # noqa: F401
        from etils import epath
    except ImportError as error:
        raise UserError(
            f'{_BUCKET} needs the gcs extra: in the kws_jax checkout, run pip install ".[gcs]".'
        ) from error
    # Orbax and the other processes write behind the back of any cache.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    try:
        (path := epath.Path(location)).exists()
    except Exception as error:  # Credentials and HTTP each have errors of their own.
        raise UserError(f"{location} cannot be reached: {' '.join(str(error).split())}") from error
    return cast(Path, path)


def entries(folder: Path) -> list[Path]:
    """Empty if there is no such folder."""
    return sorted(path for path in folder.iterdir() if path != folder) if folder.is_dir() else []


@on_lead
def write_bytes(path: Path, contents: bytes) -> None:
    """Replaces `path` in one move, so that a kill never leaves half a file."""
    if is_remote(path):  # An object appears only once it is whole.
        path.write_bytes(contents)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        (partial := path.with_name(path.name + PARTIAL)).write_bytes(contents)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror}.") from error
    partial.replace(path)


@on_lead
def append_bytes(path: Path, contents: bytes) -> None:
    if is_remote(path):  # An object cannot grow.
        write_bytes(path, (path.read_bytes() if path.exists() else b"") + contents)
        return
    try:
        with path.open("ab") as file:
            file.write(contents)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror}.") from error


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # As in odd file names.


def write_text(path: Path, text: str) -> None:
    write_bytes(path, _encoded(text))


def write_json(path: Path, contents: Any) -> None:
    write_text(path, json.dumps(contents, ensure_ascii=False, indent=2) + "\n")


def _lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_rows(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, _lines(rows))


def append_rows(path: Path, rows: Iterable[Any]) -> None:
    append_bytes(path, _encoded(_lines(rows)))


def _parsed(text: bytes, path: Path) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def read_json(path: Path) -> Any:
    return _parsed(path.read_bytes(), path)


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The objects of a JSONL file that the run wrote, or none if there is no such file."""
    *lines, _ = path.read_bytes().split(b"\n") if path.exists() else [b""]  # A kill cuts the last.
    return [_parsed(line, path) for line in lines if line.strip()]


@on_lead
def remove(path: Path) -> None:
    """A file, or a folder with all that it holds, if it is there."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_remote(path):
        cast(Any, path).rmtree()
    else:  # It loses its name first, so that a kill leaves no part of it under that.
        shutil.rmtree(hidden := path.with_name(f".{path.name}{PARTIAL}"), ignore_errors=True)
        shutil.rmtree(path.rename(hidden))


@on_lead
def copy_folder(source: Path, target: Path, last: str = "") -> None:
    """The entry named `last` is copied last, so that it can show that the copy is whole."""
    for entry in sorted(entries(source), key=lambda entry: entry.name == last):
        if entry.is_dir():
            copy_folder(entry, target / entry.name)
        else:
            write_bytes(target / entry.name, entry.read_bytes())
