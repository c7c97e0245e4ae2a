"""What a run folder holds, for tables and figures. The run need not be finished."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kws_jax.storage import read_json, read_rows
from kws_jax.training.metrics_log import read_metrics
from kws_jax.training.run_folder import SEARCH_FOLDER, RunRecord


def error_percent(scores: Mapping[str, Any]) -> float:
    """A recogniser's CER, or the share of clips that a keyword model gets wrong."""
    return 100 * (scores["cer"] if "cer" in scores else 1 - scores["accuracy"])


@dataclasses.dataclass(frozen=True)
class StoredRun:
    folder: Path

    def _read(self, name: str) -> dict[str, Any] | None:
        path = self.folder / name
        return read_json(path) if path.exists() else None

    @functools.cached_property
    def record(self) -> RunRecord:
        return RunRecord.read(self.folder)

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """Empty until the run has finished."""
        return self._read("results.json") or {}

    @functools.cached_property
    def architecture(self) -> dict[str, Any] | None:
        return self._read("architecture.json")

    @functools.cached_property
    def search(self) -> "StoredRun | None":
        """The search that this run's network was derived from, if the run has one."""
        folder = self.folder / SEARCH_FOLDER
        return StoredRun(folder) if (folder / "config.json").exists() else None

    @functools.cached_property
    def metrics(self) -> list[dict[str, float]]:
        return read_metrics(self.folder)

    @functools.cached_property
    def predictions(self) -> list[dict[str, Any]]:
        return read_rows(self.folder / "predictions.jsonl")

    @property
    def point(self) -> tuple[float, float]:
        """(multiplies, test error in %)."""
        return self.results["multiplies"], error_percent(self.results["test"])

    @property
    def training_minutes(self) -> float:
        """In steps alone, without compilation and validation."""
        timed: list[dict[str, float]] = [
            {"step": 0},
            *(row for row in self.metrics if "step_seconds" in row),
        ]
        spans = itertools.pairwise(timed)
        return sum((row["step"] - last["step"]) * row["step_seconds"] for last, row in spans) / 60
