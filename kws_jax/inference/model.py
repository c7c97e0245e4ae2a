"""A trained model, restored from its run folder."""

import dataclasses
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from kws_jax.data.audio import MAX_SECONDS, stream_array, stream_audio
from kws_jax.data.audio_index import RunAudio, identify_audio
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.source import Source
from kws_jax.data.text import escape_control_characters
from kws_jax.data.utterance import UNSPLIT
from kws_jax.errors import UserError
from kws_jax.inference.batching import Details, predict_recordings
from kws_jax.inference.corpus_evaluation import evaluate_detector, redirect_source
from kws_jax.inference.detector import Detector, DetectorSettings, Event
from kws_jax.inference.language_models import make_decoders
from kws_jax.inference.languages import in_language, read_corpus_for_task
from kws_jax.inference.pieces import Piece, cut_at_pauses
from kws_jax.inference.windows import Scorer, window_scorer
from kws_jax.storage import as_path, read_json
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Scores, Task, Variables
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.evaluation import score
from kws_jax.training.mesh import replicate
from kws_jax.training.run_audio import load_run_audio
from kws_jax.training.run_folder import RunRecord

logger = logging.getLogger("kws_jax")


@dataclasses.dataclass(frozen=True)
class Model:
    """A method's `language` is needed only if the run has several and `load` was given none."""

    config: ConfigDict = dataclasses.field(repr=False)
    task: Task = dataclasses.field(repr=False)
    variables: Variables = dataclasses.field(repr=False)
    """The Flax collections params, batch_stats and, for a mixed network, alpha."""
    step: int
    threshold: float | None = None
    """What validation chose for a detector."""
    record: RunRecord = dataclasses.field(repr=False, kw_only=True)
    run_directory: Path = dataclasses.field(repr=False, kw_only=True)

    def predict(self, samples: ArrayLike, sample_rate: float, language: str | None = None) -> str:
        """The word or transcript in integer PCM or floats, at any rate, with any channels."""
        return self.predict_many([samples], sample_rate, language)[0]

    def predict_many(
        self, recordings: Sequence[ArrayLike], sample_rate: float, language: str | None = None
    ) -> list[str]:
        """The same answers as `predict` gives, computed in batches."""
        found = self.predict_details(recordings, sample_rate, language)
        return [prediction[self.task.answer_field] for prediction in found]

    def predict_details(
        self, recordings: Sequence[ArrayLike], sample_rate: float, language: str | None = None
    ) -> list[Details]:
        """What `predict --json` prints: a "word" and its "confidence", or "text" and "words"."""
        streams = (stream_array(r, sample_rate, *self._rate_and_limit) for r in recordings)
        found = []
        for result in self._predict(streams, language):
            if isinstance(result, UserError):
                raise result
            found.append(result)
        return found

    def predict_files[PathT: (str, Path)](
        self, paths: Sequence[PathT], language: str | None = None
    ) -> Iterator[tuple[PathT, Details | UserError]]:
        """Yields each path, in order, with its details or with the reason that it has none."""
        streams = (stream_audio(Path(path), *self._rate_and_limit) for path in paths)
        return zip(paths, self._predict(streams, language), strict=True)

    @property
    def _rate_and_limit(self) -> tuple[int, float]:
        return self.task.sample_rate, math.inf if isinstance(self.task, CtcTask) else MAX_SECONDS

    def _pieces(self, blocks: Iterable[np.ndarray]) -> Iterator[Piece]:
        if isinstance(self.task, CtcTask):
            yield from cut_at_pauses(blocks, self.config.data.max_seconds)
        else:
            yield Piece(0, np.concatenate([*blocks]))

    def _predict(
        self, streams: Iterable[Iterable[np.ndarray]], language: str | None
    ) -> Iterator[Details | UserError]:
        task = in_language(self.task, language)
        if isinstance(task, CtcTask):
            task.head_of(task.language)  # Asks for a language before any audio is read.
        return predict_recordings(task, self.variables, map(self._pieces, streams))

    @property
    def keyword_task(self) -> KeywordTask:
        if not isinstance(self.task, KeywordTask):
            raise UserError("This run is a recogniser, and detection is for keyword models.")
        return self.task

    @property
    def detector_settings(self) -> DetectorSettings:
        return DetectorSettings.of(self.keyword_task, self.config).at(self.threshold)

    def _detecting(self, threshold: float | None) -> tuple[Scorer, DetectorSettings]:
        settings = self.detector_settings
        if threshold is None and settings.threshold is None and self.config.data.negatives:
            raise UserError(
                "This run has not chosen its threshold: finish it, or give a threshold."
            )
        is_threshold_of_use = threshold is not None and len(settings.keywords) < len(
            settings.labels
        )
        if settings.threshold is None and not is_threshold_of_use:
            raise UserError(
                "This run has never heard ordinary speech, so it would take talk for keywords: "
                "train it with --config.data.negatives=SPEECH (see docs/detection.md)."
            )
        if threshold is not None and not 0 < threshold <= 1:
            raise UserError(f"The threshold must be above 0 and up to 1, not {threshold}.")
        scorer = window_scorer(self.keyword_task, self.variables)
        return scorer, settings.at(threshold or settings.threshold)

    def detector(self, sample_rate: float, threshold: float | None = None) -> Detector:
        """For a stream at `sample_rate`, with the run's own threshold unless one is given."""
        return Detector(*self._detecting(threshold), sample_rate)

    def detect(
        self, samples: ArrayLike, sample_rate: float, threshold: float | None = None
    ) -> list[Event]:
        """The keywords in a whole recording."""
        return list(self.detector(sample_rate, threshold).events([samples]))

    def load_run_audio(self, data: str = "", negatives: str = "") -> RunAudio:
        """Returns the audio that the run used. The arguments may be its data at new paths."""
        return load_run_audio(self.run_directory, self.record, data, negatives)

    def _load_scoring_set(
        self, source: Source, language: str, run_audio: RunAudio
    ) -> tuple[Corpus, str, LoadedSplit]:
        if isinstance(self.task, KeywordTask) and len(self.task.vocabulary.keywords) == 1:
            source = dataclasses.replace(source, words=self.task.vocabulary.keywords[0])
        corpus = read_corpus_for_task(self.task, source, language, run_audio)
        (name,) = corpus.splits
        split = self.task.load_split(corpus, name)
        if len(split.clips) == split.generated:
            cause = split.problems[0] if split.problems else "it has none of the model's words"
            raise UserError(f"Nothing in {source.path} can be scored: {cause}.")
        if name == UNSPLIT:
            corpus = corpus.with_notes("it has no splits, so it is scored as one")
        if split.left_out:
            corpus = corpus.with_notes(f"{split.left_out} clips are outside the run's protocol")
        _log_notes(source.path, corpus.notes)
        return corpus, name, split

    def split_to_score(self, data: str | os.PathLike[str]) -> tuple[Corpus, str, LoadedSplit]:
        """(the corpus, the name of the split that `evaluate` takes from it, its clips)."""
        source = redirect_source(self.record.source, os.fspath(data))
        return self._load_scoring_set(source, "", self.load_run_audio(source.path))

    def evaluate(
        self,
        data: str | os.PathLike[str],
        language: str = "",
        layout: str = "",
        *,
        pattern: str = "",
        transcript_suffix: str = "",
        include_training_audio: bool = False,
        negatives: str | os.PathLike[str] = "",
        snr_db: float | None = None,
        threshold: float | None = None,
    ) -> Scores:
        """Scores a corpus's test split, or all of a corpus that has no splits.

        Args:
            data: the corpus. Of the run's own, the run's test split is scored.
            language: selects subdirectories, such as "de,nl", from a corpus of several languages,
                or else states the corpus's language.
            layout: as `data.layout`.
            pattern: as `data.pattern`.
            transcript_suffix: as `data.transcript_suffix`.
            include_training_audio: scores audio that the run trained on, which is otherwise left
                out. The scores then gain "training_utterances", its count.
            negatives: speech without keywords. The scores then gain "detection": misses on the
                clips as a stream in noise, and false accepts on the negatives.
            snr_db: of the words in that stream.
            threshold: replaces the run's own.
        """
        detecting = self._detecting(threshold) if negatives else None
        data, negatives = os.fspath(data), os.fspath(negatives)
        source = redirect_source(self.record.source, data, layout, pattern, transcript_suffix)
        run_audio = self.load_run_audio(data, negatives)
        excluded_audio = RunAudio() if include_training_audio else run_audio
        corpus, name, split = self._load_scoring_set(source, language, excluded_audio)
        scored = score(self.task, self.variables, split)
        _log_notes(data, [f"scored as wholly missed: {problem}" for problem in scored.missed])
        if include_training_audio:
            spans = identify_audio(corpus.splits[name], corpus.recordings)
            scored.scores["training_utterances"] = sum(span in run_audio.train for span in spans)
        if detecting:
            snr_db = self.config.detect.snr_db if snr_db is None else snr_db
            scored.scores["detection"] = evaluate_detector(
                *detecting, corpus, split, negatives, run_audio, snr_db
            )
        return scored.scores


def _log_notes(data: str, notes: Iterable[str]) -> None:
    for note in notes:
        logger.warning("%s", escape_control_characters(f"{data}: {note}."))


def _stored_threshold(run: Path, step: int) -> float | None:
    """It holds only for the checkpoint that it was chosen with."""
    results = read_json(file) if (file := run / "results.json").exists() else {}
    return (
        results.get("detection", {}).get("threshold") if results.get("best_step") == step else None
    )


def load(
    run: str | os.PathLike[str],
    language: str | None = None,
    *,
    lm: bool = False,
    beam: int | None = None,
) -> Model:
    """Restores the checkpoint that validation chose, on whichever devices are visible."""
    run_directory = as_path(run)
    record = RunRecord.read(run_directory)
    task = in_language(record.task(), language)
    best = Checkpoints(run_directory).best()
    if lm or beam is not None:
        if not isinstance(task, CtcTask):
            raise UserError(f"{run} is a keyword model: beam search is for recognisers.")
        if beam is not None and beam < 1:
            raise UserError(f"The beam's width must be at least 1, not {beam}.")
        task = dataclasses.replace(
            task, decoders=make_decoders(run_directory, task, best["step"], lm, beam)
        )
    threshold = (
        _stored_threshold(run_directory, best["step"])
        if record.config.data.get("negatives")
        else None
    )
    return Model(
        record.config,
        task,
        replicate(best["variables"]),
        best["step"],
        threshold,
        record=record,
        run_directory=run_directory,
    )
