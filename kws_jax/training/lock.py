"""Keeps two live runs out of one folder."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from kws_jax import hosts
from kws_jax.errors import UserError
from kws_jax.storage import entries, is_remote

logger = logging.getLogger("kws_jax")
_NAME = ".lock"


@hosts.on_lead
def _acquire(lock: filelock.BaseFileLock, run: Path) -> None:
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(
            f"Another process is running in {run}: stop it, or choose another --workdir."
        ) from error
    except (OSError, NotImplementedError) as error:
        if isinstance(error, PermissionError):
            raise
        logger.warning("%s cannot be locked (%s): start no other run in it.", run, error)
    (run / _NAME).touch()


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    """The system holds the lock, and so drops it when the process dies. A bucket has none."""
    if is_remote(run):
        yield
        return
    lock = filelock.FileLock(run / _NAME, fallback_to_soft=False)
    _acquire(lock, run)
    try:
        if not all(hosts.gather(run / _NAME in entries(run))):
            raise UserError(f"Not every process sees {run}: use a shared disk, or gs://.")
        yield
    finally:
        lock.release()
