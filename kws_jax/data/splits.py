"""Makes the splits that a corpus lacks. Neither the seed nor the order of the corpus matters."""

import collections
import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kws_jax.data.utterance import SPLITS, Utterance
from kws_jax.data.vocabulary import word_key

_HELD_OUT_FRACTION = 0.1
_PREFERRED_MAX_FRACTION = 0.125
_MAX_FRACTION = 0.35
RANDOM_BY_FILE = "at random by file, so speakers overlap"


class _Group(NamedTuple):
    """Utterances that stay in one split: a speaker's, or the copies of one clip."""

    name: str
    content: str = ""


class HeldOut(NamedTuple):
    remainder: list[Utterance]
    held_out: list[Utterance]
    method: str


def _hash_name(name: str) -> float:
    """Maps a name to a fixed, uniformly distributed number from 0 to 1."""
    return int.from_bytes(hashlib.sha256(ascii(name).encode()).digest()[:6]) / 2**48


def _get_clip_name(utterance: Utterance) -> str:
    # Not the full path, so that a corpus has the same splits after it has moved.
    return f"{utterance.audio.stem} {utterance.offset_seconds} {utterance.text}"


def hash_clip(utterance: Utterance) -> float:
    return _hash_name(_get_clip_name(utterance))


def _group_clips(utterances: Sequence[Utterance], contents: Sequence[Hashable]) -> list[_Group]:
    """Joins copies under different names, and separates different clips that share a name."""
    names: dict[Hashable, str] = {}
    for utterance, content in zip(utterances, contents, strict=True):
        name = _get_clip_name(utterance)
        names[content] = min(name, names.get(content, name))
    return [
        _Group(names[content], ascii(content)) if content else _Group(_get_clip_name(utterance))
        for utterance, content in zip(utterances, contents, strict=True)
    ]


def _choose_groups(members: Sequence[tuple[_Group, str]], preferred_max: float) -> set[_Group]:
    """Chooses whole groups that add up to about a tenth, and take at most half of any class.

    Args:
        members: each utterance's group and class.
        preferred_max: the fraction that is exceeded only where the groups are too large for it.
    """
    counts: dict[_Group, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for group, label in members:
        counts[group][label] += 1
    class_counts = collections.Counter(label for _, label in members)
    capacities = {label: count / 2 for label, count in class_counts.items()}
    chosen: set[_Group] = set()
    chosen_count = 0

    def add_groups(groups: Iterable[_Group], target_fraction: float, max_fraction: float) -> None:
        nonlocal chosen_count
        for group in groups:
            if chosen_count >= target_fraction * len(members):
                return
            fits = chosen_count + counts[group].total() <= max(max_fraction * len(members), 1)
            has_capacity = all(n <= capacities[label] for label, n in counts[group].items())
            if fits and has_capacity and group not in chosen:
                chosen.add(group)
                chosen_count += counts[group].total()
                for label, count in counts[group].items():
                    capacities[label] -= count

    # Clips that share a name are ordered by content, but the first keeps the name's position.
    name_counts, order = collections.Counter[str](), {}
    for group in sorted(counts):
        order[group] = _hash_name(group.name + (group.content if name_counts[group.name] else ""))
        name_counts[group.name] += 1
    shuffled = sorted(counts, key=order.__getitem__)
    add_groups(shuffled, _HELD_OUT_FRACTION, preferred_max)
    smallest_first = sorted(shuffled, key=lambda group: counts[group].total())
    add_groups(smallest_first, _HELD_OUT_FRACTION / 2, _MAX_FRACTION)
    return chosen


def hold_out_tenth(
    utterances: Sequence[Utterance],
    contents: Sequence[Hashable],
    by_word: bool,
    corpus_version: int,
) -> HeldOut:
    """Holds out about a tenth of `utterances`: whole speakers where possible.

    Args:
        utterances: the training split.
        contents: what identifies each utterance's audio, or None where nothing does.
        by_word: whether every word must stay in training.
        corpus_version: 1 reproduces the splits of a run that was started in format version 1.
    """
    is_version_1 = corpus_version == 1
    preferred_max = _MAX_FRACTION if is_version_1 else _PREFERRED_MAX_FRACTION
    labels = [word_key(utterance.word) if by_word else "" for utterance in utterances]
    clips = _group_clips(utterances, [None] * len(utterances) if is_version_1 else contents)
    speakers = [utterance.speaker for utterance in utterances]
    groups = [_Group(name) if name else clip for name, clip in zip(speakers, clips, strict=True)]
    method = "by speaker" if all(speakers) else "by speaker, where known"
    chosen = set()
    if any(speakers):
        chosen = _choose_groups(list(zip(groups, labels, strict=True)), preferred_max)
    if not any(speaker and _Group(speaker) in chosen for speaker in speakers):
        groups, method, chosen = clips, "by utterance, so speakers may overlap", set()
        members_by_label = collections.defaultdict(list)
        for group, label in zip(groups, labels, strict=True):
            members_by_label[label].append((group, label))
        for members in members_by_label.values():
            chosen |= _choose_groups(members, preferred_max)

    rows = list(zip(utterances, contents, groups, strict=True))
    remainder = [(utterance, content) for utterance, content, group in rows if group not in chosen]
    held_out = [(utterance, content) for utterance, content, group in rows if group in chosen]
    # A copy of audio that stays in training stays there too, unless nothing else is held out.
    remaining_contents = {content for _, content in remainder if content}
    if originals := [row for row in held_out if row[1] not in remaining_contents]:
        remainder += [row for row in held_out if row[1] in remaining_contents]
        held_out = originals
    return HeldOut([row[0] for row in remainder], [row[0] for row in held_out], method)


def select_fraction(utterances: list[Utterance], fraction: float) -> list[Utterance]:
    """Keeps their order. A smaller fraction is a subset of every larger one."""
    if fraction == 1:
        return utterances
    selected = set(sorted(utterances, key=hash_clip)[: max(round(fraction * len(utterances)), 1)])
    return [utterance for utterance in utterances if utterance in selected]


def split_by_duration(
    utterances: Sequence[Utterance], seconds: Sequence[float], fractions: Mapping[str, float]
) -> list[str]:
    """Returns each utterance's split. Speakers are kept apart, unless one exceeds a fraction."""
    clip_names = list(map(_get_clip_name, utterances))
    speakers = [u.speaker or name for u, name in zip(utterances, clip_names, strict=True)]
    for groups in speakers, clip_names:
        group_seconds: dict[str, float] = collections.defaultdict(float)
        for group, duration in zip(groups, seconds, strict=True):
            group_seconds[group] += duration
        if max(group_seconds.values()) <= min(fractions.values()) * sum(seconds):
            break
    names = sorted(group_seconds, key=_hash_name)
    ends = np.cumsum([group_seconds[name] for name in names]) / sum(seconds)
    indices = np.searchsorted(np.cumsum(list(fractions.values()))[:-1], ends - 1e-9)
    splits = list(fractions)
    split_by_group = {name: splits[index] for name, index in zip(names, indices, strict=True)}
    return [split_by_group[group] for group in groups]


def split_randomly_by_file(utterances: Iterable[Utterance]) -> dict[str, list[Utterance]]:
    """The keyword CNN paper's split, about 70/15/15, which ignores speakers."""
    splits: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    for utterance in utterances:
        position = hash_clip(utterance)
        splits["train" if position < 0.7 else "dev" if position < 0.85 else "test"].append(
            utterance
        )
    return splits
