"""The DARTS-ASR paper's study: four modules on each language alone, and after pretraining."""

import collections
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from kws_jax.config import as_vgg, validated, with_changes
from kws_jax.data.corpus import read_corpus
from kws_jax.data.source import Source
from kws_jax.data.text import escape_file_name, listed_names
from kws_jax.errors import UserError
from kws_jax.experiments.study import Study
from kws_jax.report.comparison import side_by_side
from kws_jax.report.curves import Lines, draw_panels
from kws_jax.report.figures import draw_architecture
from kws_jax.report.multilingual_tables import LABELS, paper_tables
from kws_jax.report.stored_run import StoredRun
from kws_jax.tasks.search_space import listed_candidates


class Plan(NamedTuple):
    sources: str
    targets: str
    vgg_channels: tuple[int, int]


# By preset. The default's languages are the built-in corpus's. FLEURS has no Kurmanji.
PLANS = {
    "default": Plan("bn,sw", "ta,vi", (16, 48)),
    "paper": Plan("bengali,tagalog,zulu", "vietnamese,swahili,tamil,kurmanji", (128, 512)),
    "fleurs": Plan("bn_in,fil_ph,zu_za", "vi_vn,sw_ke,ta_in", (128, 512)),
}
_ADAPTATIONS = {
    "vgg-small": ["weights"],
    "vgg-large": ["weights"],
    "darts": ["weights", "arch", "pruned"],
}
_PRETRAINED = "pretrained"


class Job(NamedTuple):
    group: str
    """A target language, or _PRETRAINED."""
    system: str
    config: ConfigDict

    @property
    def name(self) -> str:
        return f"{escape_file_name(self.group)}-{self.system}-seed{self.config.seed}"


def _jobs(config: ConfigDict, plan: Plan, folder: Path) -> Iterator[Job]:
    """One seed's runs, each after any that it starts from."""
    modules = {
        "vgg-small": as_vgg(config, plan.vgg_channels[0]),
        "vgg-large": as_vgg(config, plan.vgg_channels[1]),
        "darts": config,
        "conv3x3": with_changes(config, {"model.candidates": "conv_3x3"}),
    }
    targets = listed_names(plan.targets)
    for system, module in reversed(modules.items()):
        if system in _ADAPTATIONS:
            # data.train_share makes the targets low-resource, and leaves the sources whole.
            whole = {
                "data.languages": ",".join(listed_names(plan.sources)),
                "data.train_share": 1.0,
            }
            yield (pretraining := Job(_PRETRAINED, system, with_changes(module, whole)))
        for target in targets:
            alone = with_changes(module, {"data.languages": target})
            yield Job(target, system, alone)
            for adapt in _ADAPTATIONS.get(system, ()):
                start = {"init_from": str(folder / pretraining.name), "adapt": adapt}
                yield Job(target, f"{system}-{adapt}", with_changes(alone, start))


def _checked_plan(
    config: ConfigDict, sources: str, targets: str, vgg_channels: Sequence[int]
) -> Plan:
    if config.model.name != "darts_asr" or len(listed_candidates(config.model)) < 2:
        raise UserError("The multilingual study needs a search: use --config=darts_asr.")
    if config.model.architecture or config.search.retrain:
        raise UserError(
            "The study adapts mixed networks: drop model.architecture and search.retrain."
        )
    if config.init_from or config.data.languages:
        raise UserError("The study sets init_from and data.languages: use --sources and --targets.")
    if len(vgg_channels) not in (0, 2):
        raise UserError("--vgg-channels takes two numbers, such as 128,512.")
    preset = PLANS.get(config.preset, PLANS["default"])
    if config.data.path and preset is PLANS["default"] and not (sources and targets):
        raise UserError(f"Name the languages in {config.data.path} with --sources and --targets.")
    small, large = vgg_channels or preset.vgg_channels
    plan = Plan(sources or preset.sources, targets or preset.targets, (small, large))
    names = listed_names(plan.sources), listed_names(plan.targets)
    if not all(names) or set(names[0]) & set(names[1]) or _PRETRAINED in names[1]:
        raise UserError("The study needs source and target languages, and none may be both.")
    # A missing language must not come to light after hours of training.
    everything = with_changes(config, {"data.languages": f"{plan.sources},{plan.targets}"})
    read_corpus(Source.from_config(everything))
    return plan


def _loss_panels(runs: Mapping[str, Mapping[str, list[StoredRun]]]) -> dict[str, Lines]:
    """Of the first seed."""
    panels: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for group, systems in runs.items():
        for system in filter(systems.__contains__, LABELS):
            run = systems[system][0]
            stage = "adapted" if run.record.config.init_from else "alone"
            title = "pretraining" if group == _PRETRAINED else f"{group}, {stage}"
            panels[f"{title}: validation loss"][LABELS[system]] = run.metrics, "dev_loss"
    return dict(panels)


def run_multilingual_study(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    sources: str = "",
    targets: str = "",
    seeds: Sequence[int] = (),
    vgg_channels: Sequence[int] = (),
) -> dict[str, Any]:
    """Runs or resumes the study, and returns the contents of its study.json.

    `sources` and `targets` name folders of `data.path`, as in "de,nl". Every run has the recipe and
    the budget of `config`. What is left empty comes from the preset's row of PLANS.
    """
    config = validated(config)
    study = Study(workdir, "multilingual")
    plan = _checked_plan(config, sources, targets, vgg_channels)
    jobs = [
        job
        for seed in sorted(set(seeds)) or [config.seed]
        for job in _jobs(with_changes(config, {"seed": seed}), plan, study.folder)
    ]
    for job in jobs:
        study.refuse_another_length(job.name, job.config)
    runs: dict[str, dict[str, list[StoredRun]]] = collections.defaultdict(dict)
    named, figures = {}, {}
    for job in jobs:
        study.run(job.name, job.config)
        named[job.name] = run = StoredRun(study.folder / job.name)
        runs[job.group].setdefault(job.system, []).append(run)
        if run.architecture and job.system in ("darts", "darts-arch", "darts-pruned"):
            figures[f"architecture-{job.name}"] = draw_architecture(run.architecture, job.name)

    of_targets = {target: runs[target] for target in listed_names(plan.targets)}
    found = paper_tables(of_targets, listed_names(plan.sources))
    tables = {f"table_{number}": table for number, table in enumerate(found, 1)}
    figures = {"validation_loss": draw_panels(_loss_panels(runs))} | figures
    study.publish("Multilingual study", tables | {"runs": side_by_side(named)}, figures)
    return study.write_summary(
        {"test_cer": {name: run.results["test"]["cer"] for name, run in named.items()}}
    )
