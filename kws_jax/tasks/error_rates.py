"""Character and word error rates, with bootstrap intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from kws_jax.errors import UserError
from kws_jax.tasks.intervals import (
    RESAMPLE_COUNT,
    SPEAKER_METHOD,
    bootstrap_ratio,
    describe_interval,
    describe_speaker_count,
    group_by_speaker,
    widen_for_speakers,
)

INTERVAL_METHOD = (
    f"95% percentile bootstrap over utterances, {RESAMPLE_COUNT} resamples{SPEAKER_METHOD}"
)
Pairs = Sequence[tuple[Sequence[str], Sequence[str]]]


def _count_edits(pairs_by_seed: Sequence[Pairs]) -> tuple[np.ndarray, np.ndarray]:
    """Returns (edit counts [seeds, utterances], reference lengths [utterances])."""
    edits = np.array([[Levenshtein.distance(*pair) for pair in pairs] for pairs in pairs_by_seed])
    return edits, np.array([len(reference) for reference, _ in pairs_by_seed[0]])


def compute_mean_rate(
    pairs_by_seed: Sequence[Pairs], speakers: Sequence[str | None] = ()
) -> tuple[float, list[float]]:
    """Returns (the mean error rate, its interval), from each seed's (reference, hypothesis) pairs.

    The references are the same for every seed. Seeds, utterances and `speakers` are resampled.
    """
    edits, lengths = _count_edits(pairs_by_seed)
    if not lengths.any():
        raise UserError("There is nothing to score against: every transcript is empty.")
    interval = widen_for_speakers(bootstrap_ratio(edits, lengths), edits, lengths, speakers)
    return float(edits.sum(1).mean() / lengths.sum()), interval


def compute_error_rates(
    references: Sequence[str], hypotheses: Sequence[str], speakers: Sequence[str | None] = ()
) -> dict[str, Any]:
    """Total edits over total reference length, as fractions. The texts are already normalized."""
    characters = list(zip(references, hypotheses, strict=True))
    words = [(reference.split(), hypothesis.split()) for reference, hypothesis in characters]
    groups = group_by_speaker(speakers)
    scores: dict[str, Any] = {}
    by_speaker: dict[str, dict[str, float]] = {
        speaker: {"count": len(indices)} for speaker, indices in groups.items()
    }
    units: dict[str, Pairs] = {"cer": characters, "wer": words}
    for name, pairs in units.items():
        scores[name], scores[f"{name}_interval"] = compute_mean_rate([pairs], speakers)
        (edits,), lengths = _count_edits([pairs])
        for speaker, indices in groups.items():
            by_speaker[speaker][name] = int(edits[indices].sum()) / max(
                int(lengths[indices].sum()), 1
            )
    return scores | ({"speakers": by_speaker} if by_speaker else {})


def describe_error_rates(scores: dict[str, Any]) -> str:
    cer, wer = (
        f"{name.upper()} {scores[name]:.2%} ({describe_interval(scores[f'{name}_interval'])})"
        for name in ("cer", "wer")
    )
    return f"{cer}, {wer}, {scores['count']} utterances{describe_speaker_count(scores)}."
