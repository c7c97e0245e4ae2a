"""Matches the languages of a recording or a corpus to those of a run."""

import dataclasses

from kws_jax.data.audio_index import RunAudio
from kws_jax.data.corpus import Corpus
from kws_jax.data.scoring_set import read_scoring_set
from kws_jax.data.source import ANY_LANGUAGE, Source
from kws_jax.data.text import listed_names
from kws_jax.errors import UserError
from kws_jax.storage import expand_home
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.task import Task


def _check_known(task: CtcTask, language: str) -> None:
    if language not in task.languages:
        hint = " It needs no language to be named." if len(task.languages) == 1 else ""
        raise UserError(
            f"The run has no language {language}, only: {', '.join(task.languages)}.{hint}"
        )


def in_language(task: Task, language: str | None) -> Task:
    if not language:
        return task
    if not isinstance(task, CtcTask):
        raise UserError("A keyword model takes no language.")
    _check_known(task, language)
    return dataclasses.replace(task, language=language)


def _rename_language(corpus: Corpus, language: str) -> Corpus:
    splits = {
        split: [dataclasses.replace(utterance, language=language) for utterance in utterances]
        for split, utterances in corpus.splits.items()
    }
    return dataclasses.replace(corpus, splits=splits, languages=(language,))


def read_corpus_for_task(task: Task, source: Source, languages: str, run_audio: RunAudio) -> Corpus:
    """Returns the scoring set at `source.path`, in languages that `task` can score."""
    if not isinstance(task, CtcTask):
        return read_scoring_set(dataclasses.replace(source, languages=languages), run_audio)
    requested = listed_names(languages or task.language or "")
    policies = dict(zip(task.languages, task.text_policies, strict=True))
    if len(policies) == 1 or (len(requested) == 1 and requested[0] in policies):
        policies[ANY_LANGUAGE] = task.text_policies[task.head_of(next(iter(requested), None))]

    def read_languages(names: list[str]) -> Corpus:
        chosen = dataclasses.replace(
            source, languages=",".join(names), text_policies=tuple(policies.items())
        )
        return read_scoring_set(chosen, run_audio)

    root = expand_home(source.path)
    if len(requested) > 1 or any((root / name).is_dir() for name in requested):
        for name in requested if len(task.languages) > 1 else ():
            _check_known(task, name)
        return read_languages(requested)

    corpus = read_languages([])
    if len(corpus.languages) == 1:
        for name in requested:
            _check_known(task, name)
        (language,) = requested or corpus.languages
        task.head_of(language)
        return _rename_language(corpus, language)

    shared = [name for name in corpus.languages if name in (requested or task.languages)]
    if not shared:
        raise UserError(
            f"{source.path} has the languages {', '.join(corpus.languages)}, and none is "
            f"{' or '.join(requested or task.languages)}: choose with --language."
        )
    if not (others := ", ".join(name for name in corpus.languages if name not in shared)):
        return corpus
    return read_languages(shared).with_notes(f"the run has no head for {others}")
