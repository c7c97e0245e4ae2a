"""A study: named runs in one folder, which the same command resumes."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from kws_jax.data.corpus import read_corpus
from kws_jax.data.negatives import read_negatives
from kws_jax.data.source import Source
from kws_jax.data.vocabulary import Vocabulary
from kws_jax.errors import UserError
from kws_jax.experiments.adaptation import load_source, origin
from kws_jax.experiments.phase import Results
from kws_jax.experiments.preparation import PreparedData, prepare
from kws_jax.experiments.run import run_prepared
from kws_jax.report.svg import save_svg
from kws_jax.report.tables import Table
from kws_jax.settings import RUN_LENGTH
from kws_jax.storage import as_path, copy_folder, read_json, remove, write_json, write_text
from kws_jax.training.run_folder import (
    RunRecord,
    as_stored,
    changed_settings,
    earlier_record,
    refuse_foreign_folder,
)
from kws_jax.training.runtime import start_runtime

logger = logging.getLogger("kws_jax")
STUDY_FORMAT = 1
Measure = Callable[[PreparedData, Path], Any]


class Study:
    def __init__(self, workdir: str | os.PathLike[str], kind: str) -> None:
        self.folder, self._kind = as_path(workdir), kind
        self._fingerprints: dict[Source, str] = {}
        if not (summary := self.folder / "study.json").exists():
            refuse_foreign_folder(self.folder, "study")
        elif read_json(summary).get("study") != kind:
            raise UserError(f"{self.folder} holds another study: choose another --workdir.")
        start_runtime()

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        contents = {"format_version": STUDY_FORMAT, "study": self._kind, **summary}
        write_json(self.folder / "study.json", contents)
        return contents

    def publish(
        self, title: str, tables: Mapping[str, Table], figures: Mapping[str, Figure]
    ) -> None:
        """Writes each table and figure under its name, and study.md, which shows them all."""
        sections = [f"# {title}\n"]
        for name, table in tables.items():
            table.save(self.folder / name)
            sections.append(table.markdown())
        for name, figure in figures.items():
            save_svg(figure, self.folder / f"{name}.svg")
            sections.append(f"![]({quote(name)}.svg)\n")
        write_text(self.folder / "study.md", "\n".join(sections))

    def refuse_another_length(self, name: str, config: ConfigDict) -> None:
        """For a study in which later runs start from what earlier ones found."""
        if earlier := earlier_record(self.folder / name, config):
            changed = changed_settings(earlier.config, config)
            if length := [f"{key}={changed[key][0]}" for key in RUN_LENGTH if key in changed]:
                raise UserError(
                    f"{self.folder} is a study with {', '.join(length)}. For another budget, "
                    "choose another --workdir."
                )

    def _finished(self, run: Path, record: RunRecord | None, config: ConfigDict) -> Results | None:
        """The results of a run that has nothing left to do, found without compiling anything."""
        results = run / "results.json"
        if not (record and results.exists() and as_stored(record.config) == as_stored(config)):
            return None
        if config.init_from and record.origin != origin(load_source(config)):
            return None
        if (source := record.source) not in self._fingerprints:
            self._fingerprints[source] = read_corpus(source).fingerprint()
        fingerprint = self._fingerprints[source]
        if setting := config.data.get("negatives"):
            keywords = Vocabulary(tuple(record.learned["words"])).keywords
            fingerprint += read_negatives(
                setting, keywords, config.features.sample_rate
            ).fingerprint
        same_data = fingerprint == record.data_fingerprint
        return read_json(results) if same_data else None

    def run(self, name: str, config: ConfigDict, **measures: Measure) -> Results:
        """Finishes the run `name`. Its results.json gains a field for each of `measures`."""
        run = self.folder / name
        earlier = earlier_record(run, config)
        results = self._finished(run, earlier, config)
        if results and results.keys() >= measures.keys():
            logger.info("The run %s is finished.", name)
            return results
        data = prepare(config, earlier, run)
        self.write_summary({})  # Marks the folder as a study, and as not finished.
        results = run_prepared(data, run)
        results |= {field: measure(data, run) for field, measure in measures.items()}
        write_json(run / "results.json", results)
        jax.clear_caches()
        return results

    def branch(self, source: str, name: str) -> None:
        """Makes the run `name` as a copy of `source`, unless it is there, so that both are kept."""
        if not (self.folder / name / "config.json").exists():
            remove(self.folder / name)
            copy_folder(self.folder / source, self.folder / name, last="config.json")
