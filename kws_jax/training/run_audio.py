"""audio_index.json: the audio that a run used, identified by content."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from kws_jax.data.audio_index import AudioIndex, RunAudio
from kws_jax.data.corpus import Corpus, read_corpus
from kws_jax.data.negatives import listed_corpora, read_negatives
from kws_jax.data.utterance import SPLITS, Utterance
from kws_jax.data.vocabulary import Vocabulary
from kws_jax.errors import UserError
from kws_jax.storage import read_json, write_text
from kws_jax.training.run_folder import RunRecord

logger = logging.getLogger("kws_jax")
AUDIO_INDEX_FORMAT = 1
_FILE_NAME = "audio_index.json"


def index_corpus(corpus: Corpus) -> RunAudio:
    indices = {split: corpus.index_split(split) for split in SPLITS}
    noise = [Utterance(path, "", "") for path in corpus.noise]
    indices["train"] |= AudioIndex.from_utterances(noise, corpus.recordings)
    return RunAudio(**indices)


def exclude_training_audio(corpus: Corpus, training_audio: AudioIndex) -> Corpus:
    """Removes from dev and test what this run, or the one that it starts from, trains on."""
    reason = "the same audio was trained on"
    for split in "dev", "test":
        corpus = corpus.without_audio(split, training_audio, reason)
        if not corpus.splits[split]:
            raise UserError(
                f"All the {split} audio of {corpus.name} was trained on, by this run or by the one "
                "in init_from: give it recordings that are new to both."
            )
    return corpus


def write_run_audio(run_directory: Path, audio: RunAudio) -> None:
    contents = {"format_version": AUDIO_INDEX_FORMAT, **audio.to_json()}
    write_text(run_directory / _FILE_NAME, json.dumps(contents, separators=(",", ":")) + "\n")


def read_stored_run_audio(run_directory: Path) -> RunAudio | None:
    if not (path := run_directory / _FILE_NAME).exists():
        return None
    contents = read_json(path)
    try:
        if contents["format_version"] == AUDIO_INDEX_FORMAT:
            return RunAudio.from_json(contents)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: delete it, and it is rebuilt.") from error
    raise UserError(f"{path} has format version {contents['format_version']}: upgrade kws_jax.")


def _rebuild_corpus_audio(record: RunRecord, other_paths: Sequence[str]) -> RunAudio | None:
    """Prefers a corpus with the run's fingerprint to a changed one at the run's own path."""
    changed_corpus = None
    for path in dict.fromkeys([record.config.data.path, *other_paths]):
        with contextlib.suppress(UserError, OSError):
            corpus = read_corpus(dataclasses.replace(record.source, path=path))
            if record.data_fingerprint.startswith(corpus.fingerprint()):
                return index_corpus(corpus)
            changed_corpus = corpus if path == record.config.data.path else changed_corpus
    return index_corpus(changed_corpus) if changed_corpus else None


def rebuild_run_audio(record: RunRecord, data: str = "", negatives: str = "") -> RunAudio:
    """Migrates a run that stores no index, as in format version 1, by reading its data again.

    Args:
        record: the run.
        data: a corpus that may be the run's own, at a new path.
        negatives: corpora that may be the run's own negatives, at new paths.
    """
    settings, missing = record.config.data, []
    if not (audio := _rebuild_corpus_audio(record, [data] if data else [])):
        audio, missing = RunAudio(), [settings.path]
    own_negatives, fingerprints = listed_corpora(settings.get("negatives", "")), set()
    for name in [*own_negatives, *listed_corpora(negatives)] if own_negatives else ():
        with contextlib.suppress(UserError, OSError):
            keywords = Vocabulary(tuple(record.learned["words"])).keywords
            candidate = read_negatives(name, keywords, record.config.features.sample_rate)
            if name in own_negatives or candidate.fingerprint in record.data_fingerprint:
                audio |= candidate.audio
                fingerprints.add(candidate.fingerprint)
    if len(fingerprints) < len(own_negatives):
        missing.append(settings.negatives)
    if missing:
        logger.warning(
            "The run stores no index of its audio, and %s cannot be read, so audio from there "
            "cannot be recognized and left out of the scores.",
            " and ".join(missing),
        )
    return audio


def load_run_audio(
    run_directory: Path, record: RunRecord, data: str = "", negatives: str = ""
) -> RunAudio:
    """Returns the stored index, or else `rebuild_run_audio`."""
    return read_stored_run_audio(run_directory) or rebuild_run_audio(record, data, negatives)
