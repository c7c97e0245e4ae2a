"""`kws-jax lm`: gives a recogniser an n-gram model, with weights tuned on dev."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from kws_jax.data.clips import Clip
from kws_jax.data.corpus import Corpus, read_corpus
from kws_jax.data.splits import hash_clip
from kws_jax.data.text import CharacterSet, read_lines
from kws_jax.data.text_policy import TextPolicy, tidy_spacing
from kws_jax.decoding.beam import DEFAULT_WIDTH, BeamSearch
from kws_jax.decoding.kneser_ney import estimate
from kws_jax.decoding.ngram import NgramModel, read_arpa
from kws_jax.decoding.scorers import Weights, make_scorer
from kws_jax.errors import UserError
from kws_jax.inference import language_models
from kws_jax.inference.model import Model, load
from kws_jax.storage import as_path
from kws_jax.tasks.ctc import CtcTask
from kws_jax.training.evaluation import clip_outputs, score
from kws_jax.training.run_audio import exclude_training_audio
from kws_jax.training.run_folder import RunRecord

logger = logging.getLogger("kws_jax")
_ORDERS = {"word": 3, "character": 6}
_TUNING_SECONDS = 600
_START = {"word": Weights(0.6, 1.0, 1.0), "character": Weights(0.6, 1.0, 0.0)}
# Moves along each weight, and along the ridge on which a stronger model needs a larger bonus.
_MOVES = (0.3, 0, 0), (0, 1, 0), (0.3, 1, 0), (0, 0, 1)
_MOST_TRIALS = 40


class Tuned(NamedTuple):
    edits: int
    model: NgramModel
    search: BeamSearch


def tune(
    model: NgramModel, characters: CharacterSet, dev: Sequence[tuple[np.ndarray, str]]
) -> Tuned:
    """Compass search for the fewest character errors on (logits, transcript) pairs."""
    search = BeamSearch(characters, DEFAULT_WIDTH, make_scorer(model))

    @functools.cache
    def edits(weights: Weights) -> int:
        decode = dataclasses.replace(search, weights=weights)
        return sum(
            Levenshtein.distance(said, tidy_spacing(characters.decode(decode(logits))))
            for logits, said in dev
        )

    def neighbours(weights: Weights, scale: float) -> Iterator[Weights]:
        for move in _MOVES if model.unit == "word" else _MOVES[:-1]:
            for sign in scale, -scale:
                moved = Weights(*np.round(np.add(weights, np.multiply(sign, move)), 3).tolist())
                if min(moved.model, moved.spelling) >= 0:
                    yield moved

    # With no weight on it, a model that does not suit the speech does no harm.
    best = min(_START[model.unit], Weights(0.0, 0.0, 0.0), key=edits)
    for scale in 1, 0.5:
        while edits.cache_info().currsize < _MOST_TRIALS:
            better = (moved for moved in neighbours(best, scale) if edits(moved) < edits(best))
            if (moved := next(better, None)) is None:
                break
            best = moved
    return Tuned(edits(best), model, dataclasses.replace(search, weights=best))


def _tuning_set(model: Model, task: CtcTask, clips: list[Clip], head: int) -> list[Any]:
    clips = sorted(clips, key=lambda clip: hash_clip(clip.utterance))
    clips = clips[: np.searchsorted(np.cumsum([c.seconds for c in clips]), _TUNING_SECONDS) + 1]
    return [
        (task.own_logits(outputs, row, head), clip.utterance.text)
        for batch, outputs in clip_outputs(task, model.variables, clips, lambda _: None)
        for row, clip in enumerate(batch)
    ]


def _own_corpus(model: Model, run: Path, data: str | None) -> Corpus:
    """The run's data itself, so that its dev and test splits are ones that it never trained on."""
    record = RunRecord.read(run)
    source = record.source
    advice = f"Give the place of the corpus that {run} was trained on with --data."
    try:
        corpus = read_corpus(dataclasses.replace(source, path=data or source.path))
    except UserError as error:
        raise UserError(f"{error} {advice}") from error
    if corpus.fingerprint() != record.data_fingerprint:
        raise UserError(f"{corpus.name} is not the corpus of the run. {advice}")
    return exclude_training_audio(corpus, model.load_run_audio(data or "").train)


def _only(corpus: Corpus, language: str) -> Corpus:
    splits = corpus.splits.items()
    own = {name: [u for u in part if u.language == language] for name, part in splits}
    return dataclasses.replace(corpus, splits=own)


def _import_arpa(path: Path, policy: TextPolicy, characters: str) -> NgramModel:
    model = read_arpa(path, lambda token: policy.normalize_token(token, characters), characters)
    if model.dropped_count:
        logger.warning(
            "%d n-grams of %s are left out: each has a token that no transcript can hold.",
            model.dropped_count,
            path,
        )
    return model


def _estimate_models(
    corpus: Corpus, policy: TextPolicy, text: Path | None, unit: str | None, order: int | None
) -> Iterator[NgramModel]:
    texts = [utterance.text for utterance in corpus.splits["train"]]
    more = [policy.normalize(line) for _, line in read_lines(text)] if text else []
    held_back = {u.text for split in ("dev", "test") for u in corpus.splits[split]} - set(texts)
    if leaked := sum(sentence in held_back for sentence in more):
        logger.warning(
            "%d lines of %s are dev or test transcripts, and are left out.", leaked, text
        )
    texts += [sentence for sentence in more if sentence not in held_back]
    for name in [unit] if unit else _ORDERS:
        yield estimate(texts, name, order or _ORDERS[name])


def add_language_model(
    run: str | os.PathLike[str],
    language: str | None = None,
    *,
    data: str | None = None,
    arpa: Path | None = None,
    text: Path | None = None,
    unit: str | None = None,
    order: int | None = None,
) -> list[dict[str, Any]]:
    """Stores a model for `language`, or for each of the run's, and returns their records.

    It is `arpa`, or else is estimated from the training transcripts and any lines of `text`: over
    words or over characters, whichever makes fewer errors on dev.
    """
    run_directory, model = as_path(run), load(run, language)
    if not isinstance(task := model.task, CtcTask):
        raise UserError(f"{run} is a keyword model: language models are for recognisers.")
    if arpa and (text or unit or order):
        raise UserError("--text, --unit and --order describe a new model, and --arpa gives one.")
    heads = [task.head_of(language)] if language or arpa or text else range(len(task.heads))
    whole, records = _own_corpus(model, run_directory, data), []
    for head in heads:
        corpus = _only(whole, whole.languages[head])
        splits = {name: task.load_split(corpus, name) for name in ("dev", "test")}
        dev, tried = _tuning_set(model, task, splits["dev"].clips, head), []
        logger.info("Tuning on %d dev utterances of %s.", len(dev), task.languages[head])
        policy = task.text_policies[head]
        candidates: Iterable[NgramModel] = (
            [_import_arpa(arpa, policy, task.characters[head].characters)]
            if arpa
            else _estimate_models(corpus, policy, text, unit, order)
        )
        for ngrams in candidates:
            tried.append(tune(ngrams, task.characters[head], dev))
            about = task.languages[head], ngrams.unit, ngrams.order, tried[-1].edits
            logger.info("%s, %s %d-grams: %d character errors on dev.", *about)
        _, ngrams, search = min(tried, key=lambda tuned: tuned.edits)
        decodings = {"greedy": task, "lm": dataclasses.replace(task, decoders={head: search})}
        record = {
            "language": task.languages[head],
            "source": arpa.name
            if arpa
            else "training transcripts" + (f", {text.name}" if text else ""),
            "unit": ngrams.unit,
            "order": ngrams.order,
            "dropped_ngrams": ngrams.dropped_count,
            "weights": search.weights._asdict(),
            "beam": search.width,
            "step": model.step,
            **{
                name: {way: score(t, model.variables, split).scores for way, t in decodings.items()}
                for name, split in splits.items()
            },
        }
        records.append(language_models.store(run_directory, task.heads[head].name, ngrams, record))
    return records
