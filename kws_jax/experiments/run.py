"""A config -> a finished run: any search, training, the test, and the files that describe it."""

import dataclasses
import logging
import os
from pathlib import Path

import jax
from ml_collections import ConfigDict

from kws_jax import hosts
from kws_jax.architecture_file import as_text, described, read_architecture
from kws_jax.config import validated, with_changes
from kws_jax.errors import UserError
from kws_jax.experiments import phase
from kws_jax.experiments.phase import Results
from kws_jax.experiments.preparation import PreparedData, prepare, search_mode
from kws_jax.experiments.searching import ALPHA_FIELDS, Search
from kws_jax.storage import as_path, read_json, remove, write_bytes, write_json, write_text
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.lock import locked
from kws_jax.training.run_audio import write_run_audio
from kws_jax.training.run_folder import SEARCH_FOLDER, RunRecord, as_stored, earlier_record
from kws_jax.training.runtime import start_runtime, training_dtype

logger = logging.getLogger("kws_jax")


def _announce(data: PreparedData, run: Path) -> None:
    config, devices = data.record.config, f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    devices += f" of {hosts.count()} processes" * (hosts.count() > 1)
    devices += f" with {training_dtype(config.train.precision)}"
    mode = search_mode(config, data.task)
    job = config.model.name + f", {mode} search" * (mode != "fixed")
    logger.info("Preset %s, %s, on %s, in %s.", config.preset, job, devices, run)
    if origin := data.record.origin:
        logger.info("Adapting step %d of %s (%s).", origin["step"], config.init_from, config.adapt)
    data.announce()
    if "name" in (protocol := data.task.protocol(data.corpus)):
        logger.info("Protocol: %s, in a %g s window.", protocol["name"], protocol["window_seconds"])


def _resumed_record(record: RunRecord, run: Path) -> RunRecord | None:
    """The run that is already in the folder, which must have the same inputs."""
    config = record.config
    if not (earlier := earlier_record(run, config)):
        return None
    if earlier.data_fingerprint != record.data_fingerprint:
        raise UserError(
            f"{run} is a run on other data: data.path, data.languages or data.negatives now "
            "give different audio, transcripts or splits. Choose another --workdir; "
            f"init_from={run} starts it from this run's weights."
        )
    if earlier.origin != record.origin:
        raise UserError(
            f"{run} started from other weights than init_from={config.init_from} now holds. "
            "Choose another --workdir."
        )
    given = [bool(own.config.model.get("architecture")) for own in (earlier, record)]
    if any(given) and not (all(given) and earlier.learned == record.learned):
        raise UserError(f"{run} is a run of another model.architecture. Choose another --workdir.")
    return earlier


def _open(data: PreparedData, run: Path) -> None:
    earlier = _resumed_record(data.record, run)
    if earlier and as_stored(earlier.config) != as_stored(data.record.config):
        remove(run / "results.json")  # It must never outlive its config.json.
    data.record.write(run)
    write_run_audio(run, data.audio)
    data.skipped.keep_in(run)
    _announce(data, run)


def _close(run: Path, results: Results) -> Results:
    from kws_jax.report.figures import save_figures  # The first step need not wait for Matplotlib.

    hosts.on_lead(save_figures)(run, results["test"])
    write_json(run / "results.json", results)
    return results


def _search(search: Search, run: Path, score_derived: bool) -> Results:
    _open(search.data, run)
    phase.train(search.data, run, penalty=search.penalty)
    results, variables = phase.tested(search.data, run)
    results |= search.conclude(run, variables)
    if score_derived:
        results["derived"] = search.score_untrained(variables)
        results |= phase.detection_results(search.data, variables)
    return _close(run, results)


def _search_first(search: Search, run: Path) -> PreparedData:
    """Searches in a subfolder, so that `run` itself holds the finished model, and derives that."""
    data, config, folder = search.data, search.data.record.config, run / SEARCH_FOLDER
    if not (earlier := _resumed_record(data.record, run)):
        data.record.write(run)
        write_run_audio(run, data.audio)
    elif Checkpoints(run).latest_step:
        logger.info("Retraining has begun, so the search is over.")
        return data.changed(learned=earlier.learned)
    steps = phase.total_steps(data, config.search.length_share)
    length = {"train.epochs": -(-steps // data.sampler.steps_per_epoch), "train.max_steps": steps}
    alone = with_changes(config, {"search.retrain": False, "search.fine_tune": False, **length})
    _search(dataclasses.replace(search, data=data.changed(config=alone)), folder, False)
    jax.clear_caches()
    derived = {"candidates": read_architecture(folder).candidates}
    return data.changed(learned=data.record.learned | derived)


def _train_fixed(data: PreparedData, run: Path) -> Results:
    _open(data, run)
    searched, found = run / SEARCH_FOLDER, {}
    if searched.exists():
        mixed = read_json(searched / "results.json")
        found = {"mixed": mixed["test"], **{field: mixed[field] for field in ALPHA_FIELDS}}
        write_bytes(run / "architecture.json", (searched / "architecture.json").read_bytes())
    elif cells := data.task.architecture:
        write_text(run / "architecture.json", as_text(described(cells)))
    fine_tuned = searched if found and data.record.config.search.fine_tune else None
    phase.train(data, run, fine_tuned=fine_tuned)
    results, variables = phase.tested(data, run)
    results |= phase.detection_results(data, variables)
    if found:
        logger.info("The mixed network had: %s", data.task.describe(found["mixed"]))
    return _close(run, results | found)


def run_prepared(data: PreparedData, run: Path) -> Results:
    """`train_and_evaluate`, for a caller that has more to do with the data."""
    search = Search.of(data)
    with locked(run):
        if search and not data.record.config.search.retrain:
            return _search(search, run, score_derived=True)
        return _train_fixed(_search_first(search, run) if search else data, run)


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str]) -> Results:
    """Runs or resumes the job in `workdir`, and returns the contents of its results.json."""
    config, run = validated(config), as_path(workdir)
    earlier = earlier_record(run, config)  # Refuses a wrong folder before the data is read.
    start_runtime()
    return run_prepared(prepare(config, earlier, run), run)
