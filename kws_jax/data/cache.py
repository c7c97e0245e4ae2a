"""The folder where downloads, converted corpora and the indexes of large ones are kept."""

import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from kws_jax.storage import expand_home


def _make_temporary_cache() -> Path:
    """Returns a directory of this user's in the temporary directory, which all processes reuse."""
    directory = Path(tempfile.gettempdir(), f"kws_jax-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    # The cache holds compiled code, which is executed.
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(
            f"Other users can write to {directory}: set KWS_JAX_CACHE to a directory of your own."
        )
    return directory


def cache_folder() -> Path:
    """Returns $KWS_JAX_CACHE, or the user's cache directory, or failing that a temporary one."""
    if configured_path := os.environ.get("KWS_JAX_CACHE"):
        return expand_home(configured_path)
    try:
        return platformdirs.user_cache_path("kws_jax", ensure_exists=True)
    except (OSError, RuntimeError):  # The home directory is unwritable, or unknown.
        return _make_temporary_cache()


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder of this name, which `fill` writes the first time.

    It gets its name only once it is whole, so an interrupted one is never taken for finished.
    """
    folder = cache_folder() / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f"{name}.", folder.parent) as scratch:
            unfinished = Path(scratch, name)
            unfinished.mkdir()
            fill(unfinished)
            try:
                unfinished.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another process finished first.
                    raise
    return folder


def replace_file(path: Path, contents: bytes) -> None:
    """In one move, so that a reader in another process gets the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f"{path.name}.", path.parent) as scratch:
        (unfinished := Path(scratch, path.name)).write_bytes(contents)
        unfinished.replace(path)
