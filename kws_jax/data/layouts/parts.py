"""Assigns a corpus's files or directories to splits by their names."""

import collections
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kws_jax.data.layouts.context import ReadLog
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.utterance import SPLIT_OF_NAME, UNSPLIT, Listing, Utterance
from kws_jax.errors import UserError

_EVAL = "eval"
"""The test split, or dev in a corpus that also has a test split."""
_SPLIT_NAMES = SPLIT_OF_NAME | dict.fromkeys(("eval", "evaluation"), _EVAL)


class Part(NamedTuple):
    """A list file or a directory that holds one split, or the whole corpus."""

    name: str
    path: Path
    directory: Directory


def find_split_in_name(name: str) -> str | None:
    """Returns the one split that a name such as train-clean-100 or an4_val mentions."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    splits = {_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def is_split_name(name: str) -> bool:
    return name.lower() in _SPLIT_NAMES


def resolve_eval_split[Value](groups: dict[str, Value]) -> dict[str, Value]:
    """Renames "eval" to the first of test and dev that is absent, or else drops it."""
    resolved = {split: value for split, value in groups.items() if split != _EVAL}
    absent_splits = [split for split in ("test", "dev") if split not in groups]
    if _EVAL in groups and absent_splits:
        resolved[absent_splits[0]] = groups[_EVAL]
    return resolved


def find_directory_parts(root: Directory, is_part: Callable[[Directory], bool]) -> list[Part]:
    """Returns the subdirectories that are named for splits and pass `is_part`, or else `root`.

    Beside such subdirectories for only dev or test, the rest of `root` is the training split.
    """
    children = [
        child for child in root.subdirectories if find_split_in_name(child.name) and is_part(child)
    ]
    if not children:
        return [Part("", root.path, root)] if is_part(root) else []
    parts = [Part(child.name, child.path, child) for child in children]
    has_training_part = any(find_split_in_name(part.name) == "train" for part in parts)
    if not has_training_part and is_part(remainder := root.without_subdirectories(children)):
        parts.append(Part("train", root.path, remainder))
    return parts


def find_file_parts(root: Directory, find_lists: Callable[[Directory], list[Path]]) -> list[Part]:
    """Returns the list files in `root`, and in its subdirectories that are named for splits."""
    return [Part(path.stem, path, root) for path in find_lists(root)] + [
        Part(child.name, path, child)
        for child in root.subdirectories
        if find_split_in_name(child.name)
        for path in find_lists(child)
    ]


def _select_only_part(parts: Sequence[Part]) -> Part:
    candidates = [part for part in parts if part.name.lower() == "metadata"] or parts
    if len(candidates) > 1:
        raise UserError(
            f"{candidates[0].path} and {candidates[1].path} both list utterances: "
            "name them train, dev and test, or give the path of one."
        )
    return candidates[0]


def assign_parts(parts: Sequence[Part], are_disjoint: bool = False) -> dict[str, list[Part]]:
    """Groups `parts` by split. Several training parts are pooled only if they `are_disjoint`."""
    groups: dict[str, list[Part]] = collections.defaultdict(list)
    for part in parts:
        if split := find_split_in_name(part.name):
            groups[split].append(part)
    # A single part such as dev-clean or my_test_data.csv is a corpus without splits.
    if not groups or not (len(parts) > 1 or "train" in groups or is_split_name(parts[0].name)):
        return {UNSPLIT: [_select_only_part(parts)]}
    assigned = {}
    for split, candidates in resolve_eval_split(groups).items():
        exact_matches = [part for part in candidates if is_split_name(part.name)]
        assigned[split] = exact_matches or candidates
        if len(assigned[split]) > 1 and (exact_matches or (split == "train" and not are_disjoint)):
            first, second, *_ = assigned[split]
            raise UserError(f"{first.path} and {second.path} are both the {split} split.")
    return assigned


def read_parts(
    parts: Sequence[Part],
    read_part: Callable[[Part], list[Utterance]],
    log: ReadLog,
    are_disjoint: bool = False,
) -> Listing:
    """Reads the parts that `assign_parts` selects, and logs the others."""
    assigned = assign_parts(parts, are_disjoint)
    for split, members in assigned.items():
        if split != UNSPLIT and members[0].name.lower() not in SPLIT_OF_NAME:
            log.notes.append(f"{split} is {' and '.join(part.path.name for part in members)}")
    used_parts = [part for members in assigned.values() for part in members]
    log.notes += [f"{part.path} is not used" for part in parts if part not in used_parts]
    return Listing(
        {
            split: [utterance for part in members for utterance in read_part(part)]
            for split, members in assigned.items()
        }
    )
