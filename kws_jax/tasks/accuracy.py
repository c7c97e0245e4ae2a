"""Accuracy with its interval, precision and recall for each word, and the confusions."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kws_jax.tasks.intervals import (
    SPEAKER_METHOD,
    Z_95,
    describe_interval,
    describe_speaker_count,
    group_by_speaker,
    widen_for_speakers,
)

INTERVAL_METHOD = f"95% Wilson score interval over clips{SPEAKER_METHOD}"


def _compute_wilson_interval(correct_count: int, count: int) -> list[float]:
    center = (correct_count + Z_95**2 / 2) / (count + Z_95**2)
    variance = correct_count * (count - correct_count) / count + Z_95**2 / 4
    margin = Z_95 * math.sqrt(variance) / (count + Z_95**2)
    return [max(center - margin, 0.0), min(center + margin, 1.0)]


def accuracy_scores(
    pairs: Iterable[tuple[str, str | None]],
    words: Sequence[str],
    speakers: Sequence[str | None] = (),
) -> dict[str, Any]:
    """Scores (said, predicted) pairs. A prediction of None is wrong, and a rate of 0/0 is None.

    Only confusions that happened are listed, so the size does not grow with the words squared.
    """
    pairs, classes = list(pairs), set(words)
    counts = collections.Counter(pairs)
    is_correct = np.array([word == prediction and word in classes for word, prediction in pairs])
    by_speaker = {
        speaker: {"count": len(indices), "accuracy": float(is_correct[indices].mean())}
        for speaker, indices in group_by_speaker(speakers).items()
    }
    said: collections.Counter[str] = collections.Counter()
    predicted: collections.Counter[str | None] = collections.Counter()
    for (word, prediction), count in counts.items():
        said[word] += count
        predicted[prediction] += count
    right = int(is_correct.sum())
    interval = _compute_wilson_interval(right, len(pairs))
    confusions = sorted(
        (-n, word, other) for (word, other), n in counts.items() if other not in (None, word)
    )
    return {
        "accuracy": right / said.total(),
        "accuracy_interval": widen_for_speakers(
            interval, is_correct[None], np.ones(len(pairs)), speakers
        ),
        "count": said.total(),
        "words": {
            word: {
                "count": said[word],
                "precision": counts[word, word] / predicted[word] if predicted[word] else None,
                "recall": counts[word, word] / said[word] if said[word] else None,
            }
            for word in [*words, *sorted(said.keys() - set(words))]
        },
        "confusions": [{"said": a, "predicted": b, "count": -n} for n, a, b in confusions],
        **({"speakers": by_speaker} if by_speaker else {}),
    }


def describe_accuracy(scores: dict[str, Any]) -> str:
    summary = (
        f"accuracy {scores['accuracy']:.2%} ({describe_interval(scores['accuracy_interval'])})"
    )
    outside = scores["outside_vocabulary"]
    note = f", {outside} of them of words that the model lacks" if outside else ""
    return f"{summary}, {scores['count']} clips{describe_speaker_count(scores)}{note}."


def describe_words(scores: dict[str, Any]) -> str:
    def rate(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    rows = (
        f"{rate(about['precision']):>9}{rate(about['recall']):>8}{about['count']:>7}  {word}"
        for word, about in scores["words"].items()
    )
    return "\n".join(["precision  recall  clips  word", *rows])
