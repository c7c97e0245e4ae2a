"""A directory for each word, as in Speech Commands, optionally under train/, dev/ and test/."""

import collections
import dataclasses
import re
from pathlib import Path

from kws_jax.data.layouts.context import ReadContext, normalize_speaker, parse_nohash_speaker
from kws_jax.data.layouts.directory import Directory, make_name_key
from kws_jax.data.layouts.parts import (
    Part,
    find_directory_parts,
    find_split_in_name,
    is_split_name,
    read_parts,
)
from kws_jax.data.text import read_lines, tidy_label
from kws_jax.data.utterance import SPLITS, UNSPLIT, Listing, Utterance
from kws_jax.errors import UserError

SPLIT_LISTS = {"validation_list.txt": "dev", "testing_list.txt": "test"}
_NOISE_NAME = re.compile(r"[\W_]*background[\W_]+noise[\W_]*", re.IGNORECASE)


def _is_noise(directory: Directory) -> bool:
    return bool(_NOISE_NAME.fullmatch(directory.name))


def list_word_directories(root: Directory) -> list[Directory]:
    return [child for child in root.subdirectories if not _is_noise(child) and child.has_audio]


def _has_words(root: Directory) -> bool:
    """A directory named "train" that holds clips, and no subdirectories, is the word "train"."""
    return bool(list_word_directories(root))


def find_parts(root: Directory) -> list[Part]:
    """Returns the directories that hold word directories: one for each split, or `root`."""
    parts = find_directory_parts(root, _has_words)
    # The word "test run" may have a subdirectory for each speaker.
    has_exact_name = any(is_split_name(part.name) for part in parts if part.path != root.path)
    are_all_splits = all(find_split_in_name(child.name) for child in list_word_directories(root))
    return parts if has_exact_name or are_all_splits else [Part("", root.path, root)]


def _has_speaker_directories(words: list[Directory]) -> bool:
    """Whether the same subdirectory names recur under several words."""
    counts = collections.Counter(
        make_name_key(child.name) for word in words for child in word.subdirectories
    )
    return sum(count > 1 for count in counts.values()) > 1


def _read_words(root: Directory, context: ReadContext) -> list[Utterance]:
    words, utterances = list_word_directories(root), []
    has_speakers = context.corpus_version > 1 and _has_speaker_directories(words)
    if has_speakers:
        context.log.notes.append("each subdirectory of a word is taken for one speaker")
    for word in words:
        label = tidy_label(word.name)
        for path in word.iterate_audio_paths():
            speaker = parse_nohash_speaker(path.name)
            if has_speakers and not speaker and path.parent != word.path:
                speaker = normalize_speaker(path.relative_to(word.path).parts[0])
            utterances.append(Utterance(path, label, "", speaker=speaker, label=label))
    for name in root.audio_names:
        context.log.unused_reasons[root.path / name] = "in no word's directory"
    return utterances


def _make_path_key(path: str) -> tuple[str, ...]:
    """Omits the extension, so that a list still applies after its clips have changed format."""
    *parents, name = make_name_key(path.strip().strip('"')).replace("\\", "/").split("/")
    return *parents, name.rpartition(".")[0] or name


def _apply_split_lists(listing: Listing, root: Path, lists: dict[str, Path]) -> Listing:
    utterances = listing.splits[UNSPLIT]
    keys = [_make_path_key(u.audio.relative_to(root).as_posix()) for u in utterances]
    split_by_key = dict.fromkeys(keys, "train")

    def find_key(line_key: tuple[str, ...]) -> tuple[str, ...] | None:
        """A line may start with directories above the corpus."""
        suffixes = (line_key[start:] for start in range(len(line_key)))
        return next((suffix for suffix in suffixes if suffix in split_by_key), None)

    for split, path in lists.items():
        matches = list(map(find_key, {_make_path_key(line) for _, line in read_lines(path)}))
        listed_keys = set(filter(None, matches))
        if matches and not listed_keys:
            raise UserError(
                f"{path} names none of the clips: each line should be a path such as "
                f"{utterances[0].audio.relative_to(root)}."
            )
        if repeated := sorted(key for key in listed_keys if split_by_key[key] != "train"):
            raise UserError(f"{'/'.join(repeated[0])} is in both lists in {path.parent}.")
        split_by_key |= dict.fromkeys(listed_keys, split)
        if absent_count := matches.count(None):
            listing = listing.with_notes(f"{absent_count} lines of {path.name} name no clip")
    splits: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    for key, utterance in zip(keys, utterances, strict=True):
        splits[split_by_key[key]].append(utterance)
    return dataclasses.replace(listing, splits=splits, test_source="testing_list.txt")


def _list_noise(root: Directory, parts: list[Part]) -> tuple[Path, ...]:
    training_parts = (part for part in parts if find_split_in_name(part.name) == "train")
    parents = [root, *(part.directory for part in training_parts if part.path != root.path)]
    directories = (child for parent in parents for child in parent.subdirectories)
    return tuple(path for d in directories if _is_noise(d) for path in d.iterate_audio_paths())


def _read_single_word(root: Directory, context: ReadContext) -> Listing:
    label = tidy_label(context.words[0] if len(context.words) == 1 else root.absolute_name)
    utterances = [
        Utterance(root.path / name, label, "", speaker=parse_nohash_speaker(name), label=label)
        for name in root.audio_names
    ]
    note = f"every clip in {root.path} is taken for the word {label!r}"
    return Listing({UNSPLIT: utterances}, _list_noise(root, []), (note,))


def is_match(directory: Directory, context: ReadContext) -> bool:
    is_single_word = context.accepts_single_word and bool(directory.audio_names)
    return is_single_word or _has_words(directory)


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    if not (parts := find_parts(directory)):
        return _read_single_word(directory, context)
    context.log.unused_reasons[directory.path] = "in no split's word directory"
    listing = read_parts(parts, lambda part: _read_words(part.directory, context), context.log)
    listing = dataclasses.replace(listing, noise=_list_noise(directory, parts))
    lists = {s: path for name, s in SPLIT_LISTS.items() if (path := directory.find_file(name))}
    if parts[0].directory is not directory:
        return listing.with_notes(*(f"{path} is not used" for path in lists.values()))
    if all(is_split_name(word.name) for word in list_word_directories(directory)):
        raise UserError(
            f"The splits in {directory.path} hold neither transcripts nor a directory for each "
            "word. If the labels are in the file names, set data.pattern."
        )
    return _apply_split_lists(listing, directory.path, lists) if lists else listing
