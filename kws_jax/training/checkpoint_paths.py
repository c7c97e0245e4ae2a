"""Paths through which Orbax can save and load a checkpoint, whatever its directory is called."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from kws_jax.storage import is_remote

TEMPORARY_SUFFIX = ".orbax-checkpoint-tmp"
# Orbax passes the path to glob unescaped, and takes "gs:/" anywhere in it for a URL. TensorStore
# takes a backslash for a separator, and rejects its lock suffix and bytes that are not UTF-8.
_MISREAD_BY_ORBAX = re.compile(r"[\[*?\\\ud800-\udfff]|gs:/|\.__lock/")
_MANIFEST, _PROCESS_STORE = "manifest.ocdbt", "ocdbt.process_0"


@contextlib.contextmanager
def alias_path(checkpoint: Path) -> Iterator[str]:
    """Yields the absolute path `checkpoint`, through a temporary symlink if Orbax would misread it.

    Other paths need neither a writable temporary directory nor the right to create symlinks.
    """
    if is_remote(checkpoint) or not _MISREAD_BY_ORBAX.search(checkpoint.as_posix()):
        yield os.fspath(checkpoint)
        return
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    # After a failed save, TensorStore's threads may still be writing during the cleanup.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        link = Path(temporary_directory, checkpoint.parent.name)
        link.symlink_to(checkpoint.parent, target_is_directory=True)
        yield os.fspath(link / checkpoint.name)


def _find_unmerged_store(checkpoint: Path, part: str) -> Path | None:
    """Returns the per-process array store of `part`, if Orbax never merged it into a manifest.

    Orbax skips the merge when it saves to a path that it misreads. The store is then in the part's
    directory or, after a backslash, under the unfinished save's path with a slash in its stead.
    """
    if is_remote(checkpoint) or (checkpoint / part / _MANIFEST).exists():
        return None
    misread_path = checkpoint.as_posix().replace("\\", "/")
    directories = checkpoint / part, Path(misread_path + TEMPORARY_SUFFIX, part + TEMPORARY_SUFFIX)
    stores = (directory / _PROCESS_STORE for directory in directories)
    return next((store for store in stores if (store / _MANIFEST).exists()), None)


@contextlib.contextmanager
def prepare_load_path(checkpoint: Path, parts: Sequence[str]) -> Iterator[str]:
    """Yields a path from which Orbax can load `parts`. The checkpoint itself is not modified."""
    stores = {part: store for part in parts if (store := _find_unmerged_store(checkpoint, part))}
    if not stores:
        with alias_path(checkpoint) as path:
            yield path
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = Path(temporary_directory, checkpoint.name)
        shutil.copytree(checkpoint, copy)
        for part, store in stores.items():
            # One process saves every array, so its store is complete without a merge.
            (copy / part).chmod(0o700)  # The copy of a read-only run is read-only too.
            shutil.copytree(store, copy / part, dirs_exist_ok=True)
        yield os.fspath(copy)
