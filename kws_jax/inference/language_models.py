"""The language models that a run folder holds: one for each head, with its tuned weights."""

import functools
import logging
from pathlib import Path
from typing import Any

from kws_jax.data.text import escape_file_name
from kws_jax.decoding.beam import DEFAULT_WIDTH, BeamSearch
from kws_jax.decoding.ngram import NgramModel, read_arpa
from kws_jax.decoding.paths import Decoder
from kws_jax.decoding.scorers import Weights, make_scorer
from kws_jax.errors import UserError
from kws_jax.storage import read_json, remove, write_json, write_text
from kws_jax.tasks.ctc import CtcTask

logger = logging.getLogger("kws_jax")
LANGUAGE_MODEL_FORMAT = 1
_FOLDER = "language_models"


def _files(run: Path, head: str) -> tuple[Path, Path]:
    stem = escape_file_name(head)  # A head is named after a language, which the corpus states.
    return run / _FOLDER / f"{stem}.arpa", run / _FOLDER / f"{stem}.json"


def store(run: Path, head: str, model: NgramModel, record: dict[str, Any]) -> dict[str, Any]:
    arpa, about = _files(run, head)
    remove(about)  # Weights must never outlive the model they were tuned for.
    write_text(arpa, model.arpa())
    write_json(about, record := {"format_version": LANGUAGE_MODEL_FORMAT, **record})
    return record


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = read_json(path)
        if record["format_version"] == LANGUAGE_MODEL_FORMAT:
            return record | {
                "weights": Weights(*(float(record["weights"][w]) for w in Weights._fields))
            }
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: run kws-jax lm again.") from error
    raise UserError(f"{path} has format version {record['format_version']}: upgrade kws_jax.")


def stored_records(run: Path) -> list[dict[str, Any]]:
    return [_read_record(path) for path in sorted((run / _FOLDER).glob("*.json"))]


def make_decoders(
    run: Path, task: CtcTask, step: int, lm: bool, width: int | None
) -> dict[int, Decoder]:
    """Beam search for each head of the checkpoint at `step`. Language models are read lazily."""
    if lm and not any(_files(run, head.name)[1].exists() for head in task.heads):
        raise UserError(f"{run} has no language model: kws-jax lm makes one.")

    @functools.cache
    def search(head: int) -> BeamSearch:
        if not lm:
            return BeamSearch(task.characters[head], width or DEFAULT_WIDTH)
        arpa, record_path = _files(run, task.heads[head].name)
        if not record_path.exists():
            language = task.languages[head]
            raise UserError(f"{run} has no language model for {language}: kws-jax lm makes one.")
        record = _read_record(record_path)
        if record.get("step") != step:
            logger.warning(
                "The weights in %s were tuned for step %s, and the best checkpoint is now step %d: "
                "run kws-jax lm again.",
                record_path,
                record.get("step"),
                step,
            )
        weights, scorer = record["weights"], make_scorer(read_arpa(arpa))
        return BeamSearch(task.characters[head], width or DEFAULT_WIDTH, scorer, weights)

    def decoder(head: int) -> Decoder:
        return lambda logits: search(head)(logits)

    return {head: decoder(head) for head in range(len(task.heads))}
