"""A search with its controls: several seeds, and random architectures trained the same way."""

import os
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from kws_jax.architecture_file import as_text, described
from kws_jax.config import validated, with_changes
from kws_jax.errors import UserError
from kws_jax.experiments.preparation import prepare
from kws_jax.experiments.searching import Search
from kws_jax.experiments.study import Study
from kws_jax.report import search_tables
from kws_jax.report.comparison import side_by_side
from kws_jax.report.curves import draw_against_multiplies
from kws_jax.report.figures import draw_architecture
from kws_jax.report.stored_run import StoredRun
from kws_jax.storage import write_text

_NEEDS_SEARCH = "This study needs a search: darts_kws or darts_asr, with no model.architecture."


def _random_configs(config: ConfigDict, study: Study, count: int) -> dict[str, ConfigDict]:
    """Writes each one's architecture into the study's folder."""
    if not (search := Search.of(prepare(config, None))):
        raise UserError(_NEEDS_SEARCH)
    study.write_summary({})
    configs = {}
    for seed in range(count):
        file = study.folder / f"random-{seed}.json"
        write_text(file, as_text(described(search.random_architecture(seed))))
        configs[file.stem] = with_changes(config, {"seed": seed, "model.architecture": str(file)})
    return configs


def run_search_study(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    seeds: Sequence[int] = (0, 1, 2),
    random_count: int = 5,
) -> dict[str, Any]:
    """Runs or resumes the study, and returns the contents of its study.json."""
    config = validated(config)
    if "search" not in config or config.model.architecture:
        raise UserError(_NEEDS_SEARCH)
    if config.search.fine_tune:
        raise UserError("A random network has no search to fine-tune: set search.fine_tune=False.")
    study = Study(workdir, "search")
    searched = {
        f"searched-{seed}": with_changes(config, {"seed": seed, "search.retrain": True})
        for seed in sorted(set(seeds)) or [config.seed]
    }
    for name, own in searched.items():
        study.refuse_another_length(name, own)
    random = _random_configs(config, study, random_count)
    runs = {}
    for name, own in (searched | random).items():
        study.run(name, own)
        runs[name] = StoredRun(study.folder / name)

    derived = {name: runs[name] for name in searched}
    fixed = {"derived": [*derived.values()], "random": [runs[name] for name in random]}
    groups = {"mixed": [run.search for run in derived.values() if run.search], **fixed}
    groups = {name: members for name, members in groups.items() if members}
    tables = {
        "controls": search_tables.controls(groups),
        "searches": search_tables.searches(derived),
        "runs": side_by_side(runs),
    }
    points = {name: [run.point for run in members] for name, members in fixed.items() if members}
    figures = {"error_against_multiplies": draw_against_multiplies(points, "test error, %")}
    for name, run in derived.items():
        figures[f"architecture-{name}"] = draw_architecture(run.architecture or {}, name)
    study.publish("Search study", tables, figures)
    errors = {name: search_tables.errors(members) for name, members in groups.items()}
    return study.write_summary({"errors": errors})
