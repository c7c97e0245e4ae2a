"""The keyword CNN paper's study, and the comparison with a BiLSTM that it leaves open."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from kws_jax.config import validated, with_changes
from kws_jax.data.batch import pad_rows
from kws_jax.data.clips import LoadedSplit, load_clips
from kws_jax.data.corpus import Corpus, read_corpus
from kws_jax.data.source import Source
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, word_key
from kws_jax.errors import UserError
from kws_jax.experiments.preparation import PreparedData
from kws_jax.experiments.study import Results, Study
from kws_jax.features.keyword_front_end import KeywordFrontEnd
from kws_jax.inference.model import load
from kws_jax.report import keyword_tables
from kws_jax.report.keyword_figures import (
    draw_confusions,
    draw_spectrograms,
    draw_vocabulary_curve,
)
from kws_jax.settings import PAPER_REPRESENTATIONS
from kws_jax.training.evaluation import score

_VOCABULARY_SIZES = (3, 10, 30, 100, 300, 1000, 3000)
# About the CNN's size. Dropout reaches the encoder's input, where the CNN's 0.5 would cripple it.
_RIVALS: dict[str, dict[str, Any]] = {
    "cnn": {},
    "bilstm": {"model.name": "bilstm", "model.lstm_cells": 64, "model.dropout": 0.2},
}


def _accuracy_on_train_and_dev(data: PreparedData, run: Path) -> float:
    """The paper's first column."""
    train, dev = data.splits["train"], data.splits["dev"]
    both = LoadedSplit(train.clips + dev.clips, dev.problems)
    return score(data.task, load(run).variables, both).scores["accuracy"]


def _represented(config: ConfigDict, representation: str) -> ConfigDict:
    return with_changes(config, {"features.representation": representation})


def _best(runs: Mapping[str, Results]) -> str:
    return max(runs, key=lambda name: (runs[name]["dev"]["accuracy"], -runs[name]["dev"]["loss"]))


def _compare_representations(
    study: Study, config: ConfigDict, more_epochs: int | None
) -> dict[str, Results]:
    """The four runs, and last the best of them, continued."""

    def run(name: str, config: ConfigDict) -> Results:
        return study.run(name, config, train_and_dev_accuracy=_accuracy_on_train_and_dev)

    runs = {name: run(name, _represented(config, name)) for name in PAPER_REPRESENTATIONS}
    best = _best(runs)
    if more_epochs == 0:
        return runs
    steps, cap = runs[best]["steps"], config.train.max_steps
    epochs = math.ceil(steps / runs[best]["steps_per_epoch"])
    longer = {
        "train.epochs": epochs + (more_epochs or 4 * epochs),
        "train.max_steps": cap and steps + cap,
    }
    study.branch(best, name := f"{best}-continued")
    return runs | {name: run(name, with_changes(_represented(config, best), longer))}


def _vocabulary_sizes(asked: Sequence[int], words: int) -> list[int]:
    if not all(2 <= size <= words for size in asked):
        raise UserError(f"Each vocabulary size must be from 2 to {words}, the words at hand.")
    return sorted(set(asked)) or [*(s for s in _VOCABULARY_SIZES if 1.5 * s <= words), words]


def _compare_vocabularies(
    study: Study, config: ConfigDict, sizes: Sequence[int], words: int
) -> Iterator[dict[str, Any]]:
    for size in sizes:
        chosen = {"data.words": "", "data.vocabulary_size": size if size < words else None}
        for model, changes in _RIVALS.items():
            name, rival = f"{model}-{size}-words", with_changes(config, chosen | changes)
            if rival == config:
                name = config.features.representation  # That run is one of the first four.
            yield {"words": size, "model": model, "run": name, **study.run(name, rival)}


def _spectrograms(config: ConfigDict, corpus: Corpus, seconds: float) -> Figure:
    front_end = KeywordFrontEnd.from_config(config, seconds)
    window, rate = front_end.window_samples, config.features.sample_rate
    spoken = (u for u in corpus.splits["train"] if u.word not in (UNKNOWN, SILENCE))
    clip = next(clip for u in spoken for clip in load_clips([u], rate, window).clips)
    row, features = jax.device_put(pad_rows([clip.samples()], (1, window), np.float32)), {}
    for name in PAPER_REPRESENTATIONS:
        spectrogram = dataclasses.replace(front_end.spectrogram, representation=name)
        features[name] = np.array(dataclasses.replace(front_end, spectrogram=spectrogram)(*row)[0])
    return draw_spectrograms(clip.utterance.word, seconds, features)


def run_keyword_study(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    more_epochs: int | None = None,
    vocabulary_sizes: Sequence[int] = (),
) -> dict[str, Any]:
    """Runs or resumes the study, and returns the contents of its study.json.

    The best representation trains for `more_epochs` more: by default, four times its first ones.
    """
    config = validated(config)
    if config.model.name != "cnn" or config.features.representation not in PAPER_REPRESENTATIONS:
        raise UserError(
            "The keyword study needs the CNN, on one of the paper's representations: "
            "use --config=cnn_kws:paper."
        )
    study, corpus = Study(workdir, "keywords"), read_corpus(Source.from_config(config))
    words = len({word_key(utterance.word) for utterance in corpus.splits["train"]} - {""})
    sizes = _vocabulary_sizes(vocabulary_sizes, words)
    runs = _compare_representations(study, config, more_epochs)
    rivals = list(_compare_vocabularies(study, config, sizes, words))

    best = _best(runs)
    tables = {
        "table_1": keyword_tables.representations(runs),
        "confused_pairs": keyword_tables.confused_pairs(best, runs[best]),
        "vocabulary": keyword_tables.vocabularies(rivals),
    }
    figures = {
        "spectrograms": _spectrograms(config, corpus, runs[best]["protocol"]["window_seconds"]),
        "confusion_matrix": draw_confusions(runs[best]["test"]),
        "vocabulary": draw_vocabulary_curve(rivals),
    }
    study.publish("Keyword study", tables, figures)
    accuracies = {name: results["test"]["accuracy"] for name, results in runs.items()}
    accuracies |= {rival["run"]: rival["test"]["accuracy"] for rival in rivals}
    return study.write_summary({"best_on_dev": best, "test_accuracy": accuracies})
