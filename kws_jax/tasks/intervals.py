"""95% confidence intervals that account for the variation between speakers."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from kws_jax.data.text import escape_control_characters

RESAMPLE_COUNT = 1000
Z_95 = 1.959963984540054
SPEAKER_METHOD = (
    "; where speakers are known, widened to a bootstrap over speakers with Student's t for their "
    "number, or to 0 to 100% for a single speaker"
)


def group_by_speaker(speakers: Sequence[str | None]) -> dict[str, list[int]]:
    """Returns the indices of each known speaker's utterances, in order of name."""
    indices = collections.defaultdict(list)
    for index, speaker in enumerate(speakers):
        if speaker:
            indices[speaker].append(index)
    return dict(sorted(indices.items()))


def bootstrap_ratio(numerators: np.ndarray, denominators: np.ndarray) -> list[float]:
    """Percentile interval of a ratio of sums, averaged over seeds.

    Args:
        numerators: [seeds, units]. Both axes are resampled.
        denominators: [units].
    """
    rng = np.random.default_rng(0)

    def resample_ratio() -> float:
        seeds, units = (rng.integers(size, size=size) for size in numerators.shape)
        return numerators[:, units].sum(1)[seeds].mean() / max(int(denominators[units].sum()), 1)

    return np.quantile([resample_ratio() for _ in range(RESAMPLE_COUNT)], [0.025, 0.975]).tolist()


def widen_for_speakers(
    interval: Sequence[float],
    numerators: np.ndarray,
    denominators: np.ndarray,
    speakers: Sequence[str | None],
) -> list[float]:
    """Extends an interval over utterances to cover the one over speakers.

    Args:
        interval: returned unchanged unless at least half of `speakers` are known.
        numerators: [seeds, utterances], such as edit counts.
        denominators: [utterances], such as reference lengths.
        speakers: each utterance's speaker. An unknown one counts as a speaker of its own.
    """
    from scipy.special import stdtrit  # Slow to import, and not needed for `--help`.

    groups = list(group_by_speaker(speakers).values())
    speaker_count = len(groups)
    if not groups or 2 * sum(map(len, groups)) < len(speakers):
        return list(interval)
    upper_limit = max(interval[1], 1.0)  # An error rate can exceed 1.
    if speaker_count == 1:
        return [0.0, upper_limit]
    groups += [[index] for index, speaker in enumerate(speakers) if not speaker]
    bounds = bootstrap_ratio(
        np.stack([numerators[:, group].sum(1) for group in groups], 1),
        np.array([denominators[group].sum() for group in groups]),
    )
    # A bootstrap over few units is too narrow by the ratio of these two quantiles.
    degrees = speaker_count - 1
    scale = stdtrit(degrees, 0.975) * math.sqrt(speaker_count / degrees) / Z_95
    ratio = numerators.sum(1).mean() / denominators.sum()
    low, high = (float(ratio + scale * (bound - ratio)) for bound in bounds)
    return [max(min(low, interval[0]), 0.0), min(max(high, interval[1]), upper_limit)]


def describe_interval(interval: Sequence[float]) -> str:
    return f"95% interval {interval[0]:.2%} to {interval[1]:.2%}"


def describe_speaker_count(scores: dict) -> str:
    """Returns a phrase that follows the number of utterances, or "" if no speaker is known."""
    speakers = list(scores.get("speakers", ()))
    if len(speakers) == 1:
        return f" of one speaker, {speakers[0]}, which does not bound the score for others"
    return f" of {len(speakers)} speakers" if speakers else ""


def describe_speakers(scores: dict) -> str:
    """Returns a table of `scores["speakers"]`."""
    speakers = scores["speakers"]
    rates = [name for name in next(iter(speakers.values())) if name != "count"]
    lines = ["".join(f"{name:>9}" for name in (*rates, "count")) + "  speaker"]
    for speaker, row in speakers.items():
        cells = "".join(f"{row[name]:>9.1%}" for name in rates)
        lines.append(f"{cells}{row['count']:>9}  {escape_control_characters(speaker)}")
    return "\n".join(lines)
