"""JAX's persistent compilation cache, for processes that kws_jax owns."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from kws_jax.data.cache import cache_folder

MAX_CACHE_BYTES = 512 * 2**20
_NO_SIZE_LIMIT = -1
_CACHE_WARNING = re.compile(
    r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"
)


class _CacheWarningHandler:
    """A `warnings.showwarning` that deletes the cache entries that JAX failed to read.

    JAX writes an entry non-atomically and never overwrites one, so a truncated entry would stay.
    It reports the failure only as a warning, just before it compiles and stores the program again.
    """

    def __init__(self, show_other_warning: Callable[..., None]) -> None:
        self._show_other_warning = show_other_warning

    def __call__(self, message: Warning | str, *args: Any, **kwargs: Any) -> None:
        match = _CACHE_WARNING.match(str(message))
        if not match:
            self._show_other_warning(message, *args, **kwargs)
        elif match[1] == "reading":
            _delete_entries(program_name=match[2])


def _delete_entries(program_name: str) -> None:
    """Deletes every shape's entry for `program_name`, as JAX's warning omits the entry's key."""
    entry_name = re.compile(rf"{re.escape(program_name)}-[0-9a-f]+-(cache|atime)")
    with contextlib.suppress(OSError):  # An unwritable cache only costs compilation time.
        for path in Path(jax.config.jax_compilation_cache_dir).iterdir():
            if entry_name.fullmatch(path.name):
                path.unlink(missing_ok=True)


def _configure_default_directory() -> None:
    directory = cache_folder() / "compiled"
    directory.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # With a size limit, even a read writes a lock and a timestamp.
    is_writable = os.access(directory, os.W_OK)
    if is_writable and jax.config.jax_compilation_cache_max_size == _NO_SIZE_LIMIT:
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)


def enable_compilation_cache() -> None:
    """Caches compiled programs in the user's cache, unless JAX already has a cache directory.

    The settings are process-wide, so a library call such as `kws_jax.load` must not call this.
    """
    if not jax.config.jax_compilation_cache_dir:
        with contextlib.suppress(OSError):  # Every command works without a cache.
            _configure_default_directory()
    warnings.filterwarnings("always", _CACHE_WARNING.pattern)
    if not isinstance(warnings.showwarning, _CacheWarningHandler):
        warnings.showwarning = _CacheWarningHandler(warnings.showwarning)
