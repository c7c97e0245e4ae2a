"""Orbax checkpoints: the best on validation, and the two latest."""

import contextlib
import functools
import hashlib
import logging
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp_v0
from flax import serialization
from orbax.checkpoint import v1 as ocp

from kws_jax import hosts, storage
from kws_jax.errors import UserError
from kws_jax.training.checkpoint_paths import TEMPORARY_SUFFIX, alias_path, prepare_load_path
from kws_jax.training.step import TrainState

logger = logging.getLogger("kws_jax")
_PARTS = "variables", "training"
_LEFT_BY_A_KILL = re.compile(rf".*({re.escape(TEMPORARY_SUFFIX)}.*|{re.escape(storage.PARTIAL)})")


def digest_of(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def _is_below_error_level(record: logging.LogRecord) -> bool:
    return record.levelno < logging.ERROR


@contextlib.contextmanager
def _use_orbax_alone() -> Iterator[None]:
    """Runs Orbax on the first process only. It does not log errors, which it also raises."""
    context = ocp.Context()
    if hosts.count() > 1:
        context.multiprocessing.active_processes = {0}
    orbax_logger = logging.getLogger("absl")
    orbax_logger.addFilter(_is_below_error_level)
    try:
        with context:
            yield
    finally:
        orbax_logger.removeFilter(_is_below_error_level)


def _save_alone(path: str, parts: dict[str, Any], about: dict[str, Any]) -> None:
    """Orbax's v1 save would wait for every process, even those that it is told are not active."""
    alone = {"multiprocessing_options": ocp_v0.options.MultiprocessingOptions(active_processes={0})}
    handlers = ocp_v0.handlers.DefaultCheckpointHandlerRegistry()
    for name in parts:
        handlers.add(name, ocp_v0.args.PyTreeSave, ocp_v0.PyTreeCheckpointHandler(**alone))
    handler = ocp_v0.CompositeCheckpointHandler(
        handler_registry=handlers, composite_options=ocp_v0.CompositeOptions(**alone)
    )
    saved = {name: ocp_v0.args.PyTreeSave(part) for name, part in parts.items()}
    with _use_orbax_alone(), ocp_v0.Checkpointer(handler, **alone) as saver:
        saver.save(path, args=ocp_v0.args.Composite(**saved), custom_metadata=about)


@functools.cache
def _ignore_abandoned_writes() -> None:
    """After a failed save, each write that was still under way would print a traceback."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda own: "loop is closed" in str(own.exc_value) or report(own)
    formatter = logging.Formatter()
    for name in "absl", "asyncio":  # Orbax's threads outlive the save. Their errors name the file.
        logging.getLogger(name).addFilter(
            lambda record: TEMPORARY_SUFFIX not in formatter.format(record)
        )


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if code := re.search(r"os_error_code='(\d+)'", str(error)):  # As TensorStore puts it.
        return os.strerror(int(code[1]))
    if error.__cause__:
        return _cause(error.__cause__)
    return textwrap.shorten(f"{type(error).__name__}: {error}", 300)


class Checkpoints:
    """Each checkpoint has two parts, "variables" and "training", as plain dictionaries of arrays.

    The first process saves them from host memory, so they carry no devices and restore on any
    number. Their metadata has each part's digest, and the dev scores if there are any.
    """

    def __init__(self, run: Path) -> None:
        self._folder = (run if storage.is_remote(run) else run.resolve()) / "checkpoints"
        self._metadata: dict[int, dict[str, Any]] = {}
        self._has_verified_save = False

    def _path(self, step: int) -> Path:
        return self._folder / str(step)

    @hosts.on_lead
    def _steps(self) -> list[int]:
        """The newest first."""
        found = [entry for entry in storage.entries(self._folder) if entry.name.isdecimal()]
        if storage.is_remote(self._folder):  # There, a save that was cut short has its final name.
            found = [entry for entry in found if (entry / "commit_success.txt").exists()]
        return sorted((int(entry.name) for entry in found), reverse=True)

    @property
    def latest_step(self) -> int | None:
        return next(iter(self._steps()), None)

    def _about(self, step: int) -> dict[str, Any]:
        if step not in self._metadata:
            with prepare_load_path(self._path(step), _PARTS) as path, _use_orbax_alone():
                metadata = ocp.checkpointables_metadata(path).custom_metadata
            self._metadata[step] = dict(metadata or {})
        return self._metadata[step]

    def _ranked(self) -> list[int]:
        """The best first, and then the newest. "costs" is what dev minimises, and tie-breaks."""

        def rank(step: int) -> tuple[bool, list[float]]:
            try:
                costs = self._about(step).get("costs", [])
            except Exception:  # It may be the best, so reading it must be tried, and reported.
                return False, []
            return not costs, costs

        return sorted(self._steps(), key=rank)

    def _read(self, step: int, parts: Sequence[str]) -> dict[str, Any]:
        with prepare_load_path(self._path(step), parts) as path, _use_orbax_alone():
            restored = ocp.load_checkpointables(path, dict.fromkeys(parts))
        if any(digest_of(restored[part]) != self._about(step)["digests"][part] for part in parts):
            raise OSError(0, "its arrays have changed")
        return restored

    def _first_intact(self, steps: list[int], parts: Sequence[str]) -> tuple[int, dict[str, Any]]:
        faults = []
        for step in steps:
            try:
                found = self._read(step, parts)
            except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file.
                faults.append(f"The checkpoint {self._path(step)} cannot be read ({_cause(error)})")
                continue
            for fault in faults:
                logger.warning("%s, so step %d is used.", fault, step)
            return step, found
        if not faults:
            raise UserError(f"{self._folder.parent} has no checkpoint yet.")
        raise UserError(f"{faults[0]}, and there is no intact one to fall back on.")

    @hosts.on_lead
    def best(self) -> dict[str, Any]:
        """The "step", "dev" scores and "variables" of the best, or else of the latest."""
        step, found = self._first_intact(self._ranked(), ["variables"])
        return {"step": step, "dev": self._about(step).get("dev", {}), **found}

    @hosts.on_lead
    def resumable(self) -> dict[str, Any] | None:
        """The newest intact state, as a dictionary. Damaged ones after it are moved aside."""
        if not (steps := self._steps()):
            return None
        step, found = self._first_intact(steps, _PARTS)
        for damaged in steps[: steps.index(step)]:
            self._mark_damaged(damaged)
        return {"variables": found["variables"], **found["training"]}

    def _mark_damaged(self, step: int) -> None:
        damaged_path = self._folder / f"{step}.damaged"
        storage.remove(damaged_path)
        self._path(step).rename(damaged_path)

    def _verify_save(self, step: int) -> None:
        """Reads `step` back, so that a run stops at once where its checkpoints are unreadable."""
        self._metadata.pop(step, None)
        try:
            self._read(step, _PARTS)
        except Exception as error:
            self._mark_damaged(step)
            raise UserError(
                f"The checkpoint {self._path(step)} was saved but cannot be read back "
                f"({_cause(error)}). Choose another --workdir."
            ) from error
        self._has_verified_save = True

    @hosts.on_lead
    def save(self, state: TrainState, scores: dict[str, Any]) -> None:
        """`state` is on the host. `scores` has "dev" and "costs", or is empty if not validated."""
        step, training = int(state.step), serialization.to_state_dict(state)
        parts = {"variables": training.pop("variables"), "training": training}
        metadata = {"digests": {name: digest_of(part) for name, part in parts.items()}, **scores}
        for entry in storage.entries(self._folder):
            if _LEFT_BY_A_KILL.fullmatch(entry.name) or entry.name == str(step):
                storage.remove(entry)
        _ignore_abandoned_writes()  # They can come before the error does.
        try:
            with alias_path(self._path(step)) as path:
                _save_alone(path, parts, metadata)
        except Exception as error:
            earlier = (own for own in self._steps() if own < step)
            raise UserError(
                f"Could not save {self._path(step)}: {_cause(error)}. "
                f"The same command resumes from step {next(earlier, 0)}."
            ) from error
        if not self._has_verified_save:
            self._verify_save(step)
        self._metadata[step] = metadata
        best = next(own for own in self._ranked() if own in self._metadata)
        for old in set(self._steps()[2:]) - {best}:
            storage.remove(self._folder / str(old))
