"""config.json, which makes a folder a run, and the rules for resuming one."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from kws_jax.config import flatten, make_config
from kws_jax.data.layouts.context import CORPUS_VERSION
from kws_jax.data.source import Source
from kws_jax.data.text_policy import VERSION_1, TextPolicy
from kws_jax.errors import UserError
from kws_jax.settings import FREE_ON_RESUME
from kws_jax.storage import PARTIAL, entries, write_json
from kws_jax.tasks.choice import task_class
from kws_jax.tasks.task import Task

RUN_FORMAT = 2
SEARCH_FOLDER = "search"
"""Within a run that retrains, the run of its search."""


def _migrate_version_1(stored: dict[str, Any]) -> None:
    """Such a run keeps the text policy and the splits with which it was started."""
    stored["corpus_version"] = 1
    if characters := stored["learned"].get("characters"):
        policy = dataclasses.asdict(TextPolicy(VERSION_1))
        stored["learned"]["text_policies"] = dict.fromkeys(characters, policy)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    config: ConfigDict
    learned: dict[str, Any]
    """What the training split decided, such as the characters or the words."""
    data_fingerprint: str
    origin: dict[str, Any] | None = None
    """With `init_from`, the step and the digest of the weights that the run started from."""
    corpus_version: int = CORPUS_VERSION
    """The rules by which the run reads its corpus: those of the release that started it."""

    @property
    def source(self) -> Source:
        return Source.from_config(self.config, self.corpus_version)

    def task(self) -> Task:
        return task_class(self.config).from_config(self.config, **self.learned)

    def write(self, run: Path) -> None:
        contents = {
            "format_version": RUN_FORMAT,
            **self.config.to_dict(),
            "learned": self.learned,
            "data_fingerprint": self.data_fingerprint,
            "origin": self.origin,
            "corpus_version": self.corpus_version,
        }
        write_json(run / "config.json", contents)

    @classmethod
    def read(cls, run: Path) -> "RunRecord":
        path = run / "config.json"
        if not path.exists():
            raise UserError(f"{run} is not a run folder: it has no config.json.")
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format_version")) == 1:
                _migrate_version_1(stored)
            if version in (1, RUN_FORMAT):
                keys = "learned", "data_fingerprint", "origin", "corpus_version"
                fields = [stored.pop(key) for key in keys]
                record = cls(make_config(dict(flatten(stored))), *fields)
                record.task()  # Fails here, with the file's name, if `learned` is damaged.
                return record
        except UserError as error:  # Such as a candidate that this program does not have.
            raise UserError(f"{path} cannot be used: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged, or is not a run's config: {error}") from error
        raise UserError(
            f"{run} has format version {version}, and this release reads up to {RUN_FORMAT}: "
            "upgrade kws_jax."
        )


def as_stored(config: ConfigDict) -> dict[str, Any]:
    return json.loads(json.dumps(dict(flatten(config.to_dict()))))


def changed_settings(earlier: ConfigDict, config: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """(the earlier value, the new one), for each key that both have and that differs."""
    before, now = as_stored(earlier), as_stored(config)
    return {key: (before[key], now[key]) for key in now if before.get(key, now[key]) != now[key]}


def refuse_foreign_folder(folder: Path, kind: str) -> None:
    """For a folder that is not yet a run or a study."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"The {kind} folder {folder} is a file: choose another --workdir.")
    # A shell's `> run/train.log` and a file browser's hidden files come before a new run.
    if any(not (f.name.startswith(".") or f.suffix in (PARTIAL, ".log")) for f in entries(folder)):
        raise UserError(
            f"{folder} holds other files and is not a {kind}: choose another --workdir."
        )


def earlier_record(run: Path, config: ConfigDict) -> RunRecord | None:
    """The run that `config` would resume in this folder, if any. Refuses to mix two runs."""
    if not (run / "config.json").exists():
        refuse_foreign_folder(run, "run")
        return None
    record = RunRecord.read(run)
    changed = changed_settings(record.config, config)
    refused = [key for key in changed if key not in FREE_ON_RESUME]
    if bool(record.config.init_from) != bool(config.init_from):
        refused.append("init_from")
    if refused:
        changes = ", ".join("{} (was {}, now {})".format(key, *changed[key]) for key in refused)
        raise UserError(f"{run} is a run with other settings: {changes}. Choose another --workdir.")
    return record
