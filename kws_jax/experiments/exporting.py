"""`kws-jax export`: a run -> a file that has been checked against it."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from kws_jax.config import with_changes
from kws_jax.data.clips import LoadedSplit
from kws_jax.errors import UserError
from kws_jax.experiments.preparation import PreparedData, prepare
from kws_jax.inference.calibration import describe_calibration
from kws_jax.inference.detector_scores import describe_detection
from kws_jax.inference.export import checks, jax_file
from kws_jax.inference.export.signature import signature
from kws_jax.inference.model import Model, load
from kws_jax.storage import as_path, write_bytes, write_json
from kws_jax.tasks.accuracy import describe_accuracy
from kws_jax.tasks.error_rates import describe_error_rates
from kws_jax.training.evaluation import score
from kws_jax.training.run_folder import RunRecord

_CALIBRATION_BATCHES = 16


def _own_data(run: Path, data: str | None, negatives: str | None) -> PreparedData:
    record = RunRecord.read(run)
    moved = {"data.path": data, "data.negatives": negatives}
    config = with_changes(record.config, {key: own for key, own in moved.items() if own})
    try:
        prepared = prepare(config, record)
    except UserError as error:
        raise UserError(
            f"{error} If the run's data has moved, give --data or --negatives."
        ) from error
    if prepared.record.data_fingerprint != record.data_fingerprint:
        raise UserError(f"--int8 needs the data that {run} was trained on, and this is other data.")
    return prepared


def _compared(model: Model, split: LoadedSplit, run: checks.Run) -> dict[str, Any]:
    own, exported = score(model.task, model.variables, split), checks.scored(model.task, run, split)
    by_utterance = [
        sorted((ascii(answer.utterance), answer.predicted or "") for answer in found.answers)
        for found in (own, exported)
    ]
    changed = sum(one != other for one, other in zip(*by_utterance, strict=True))
    return {"model": own.scores, "export": exported.scores, "changed_predictions": changed}


def _quantised(model: Model, contents: bytes, data: PreparedData) -> tuple[bytes, dict[str, Any]]:
    """(the int8 model, what was measured of it). A detector's threshold is chosen afresh."""
    from kws_jax.inference.export import onnx_file

    def training_windows(step: int) -> np.ndarray:
        batch, _ = data.sampler.draw(step).load(data.skipped.add)
        windows = model.keyword_task.front_end.windows(batch.samples, batch.sample_counts)
        return np.asarray(windows)[batch.sample_counts > 0]

    contents = onnx_file.int8_model(contents, map(training_windows, range(_CALIBRATION_BATCHES)))
    run = onnx_file.runner(contents)
    found = _compared(model, data.splits["test"], run)
    if data.detection:
        scorer = checks.window_scorer_of(run, model.detector_settings.window_samples)
        found["detection"] = data.detection.calibrated(scorer, data.corpus, data.splits)
    return contents, found


def _check_target(target: Path, int8: bool) -> None:
    if (suffix := target.suffix.lower()) not in (".onnx", ".jax"):
        raise UserError(f"The export's name must end in .onnx or .jax, and {target} does not.")
    if int8 and suffix == ".jax":
        raise UserError("--int8 is for ONNX: end the export's name in .onnx.")
    if not all(map(importlib.util.find_spec, ("flatbuffers", "onnx", "onnxruntime"))):
        raise UserError(
            'This needs the export extra: in the checkout, run pip install ".[export]".'
        )


@jax.default_matmul_precision("highest")  # An accelerator's rounding would look like drift.
def export_run(
    run: str | os.PathLike[str],
    output: str | os.PathLike[str],
    language: str | None = None,
    *,
    int8: bool = False,
    data: str | None = None,
    negatives: str | None = None,
) -> dict[str, Any]:
    """Writes ONNX, or `jax.export`'s format for a name that ends in .jax, and describes it.

    With `data`, both models are scored on its test split. `int8` needs the run's own data, and
    then `data` and `negatives` say where that is now.
    """
    _check_target(target := as_path(output), int8)
    from kws_jax.inference.export import onnx_file, overwrite

    overwrite.check_overwrite(target)
    model, is_onnx = load(run, language), target.suffix.lower() == ".onnx"
    model_signature = signature(model)
    if int8 and model_signature.metadata["task"] != "keywords":
        raise UserError(f"{run} is a recogniser: --int8 is for keyword models.")
    prepared = _own_data(as_path(run), data, negatives) if int8 else None
    if is_onnx:
        exported = onnx_file.runner(contents := onnx_file.float_model(model_signature))
    else:
        contents = jax_file.serialize_model(model_signature)
        exported = jax_file.load_model(contents)
    found: dict[str, Any] = {"largest_difference": checks.largest_difference(model, exported)}
    metadata = model_signature.metadata
    if prepared:
        contents, measured = _quantised(model, contents, prepared)
        found |= measured
        if "detection" in found:
            metadata = metadata | {"threshold": found["detection"]["threshold"]}
    elif data:
        found |= _compared(model, model.split_to_score(data)[2], exported)
    if is_onnx:
        contents = onnx_file.with_metadata(contents, metadata)
    else:
        write_json(jax_file.get_metadata_path(target), metadata)
    write_bytes(target, contents)
    return {
        "path": str(target),
        "bytes": len(contents),
        "int8": int8,
        "metadata": metadata,
        **found,
    }


def describe_export(metrics: dict[str, Any]) -> str:
    lines = [
        "Wrote {path} ({bytes:,} bytes). In float32, its probabilities are within "
        "{largest_difference:.1g} of the model's.".format(**metrics)
    ]
    if "model" in metrics:
        describe = describe_accuracy if "accuracy" in metrics["model"] else describe_error_rates
        lines += [
            f"model:  {describe(metrics['model'])}",
            f"{'int8:  ' if metrics['int8'] else 'export:'} {describe(metrics['export'])}",
            f"{metrics['changed_predictions']} predictions differ.",
        ]
    if "detection" in metrics:
        lines.append(f"int8:   {describe_calibration(metrics['detection'])}")
        lines.append(f"int8:   {describe_detection(metrics['detection']['test'])}")
    return "\n".join(lines)
