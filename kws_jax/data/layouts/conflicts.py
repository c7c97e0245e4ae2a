"""Refuses a corpus that two readings label differently, and names the key that settles it."""

import collections
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kws_jax.data.layouts import pattern, sidecars, word_directories
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.directory import Directory, make_name_key
from kws_jax.data.layouts.parts import is_split_name
from kws_jax.data.text import format_count, format_names
from kws_jax.data.text_policy import make_comparison_key
from kws_jax.data.utterance import Listing, Utterance
from kws_jax.data.vocabulary import SILENCE, TEN_COMMANDS, UNKNOWN
from kws_jax.errors import UserError

SPREADSHEET_SUFFIXES = ".xlsx", ".xls", ".ods", ".numbers"
_ANNOTATION_SUFFIXES = ".eaf", ".textgrid", ".srt", ".vtt", ".trs", ".cha", ".exb", ".xml"
_DERIVED_FILE = re.compile(r".*\.(json|npy|npz|pt|pkl|png|jpg|md5|asd|pkf|pk|sfk|reapeaks)")
_UNREAD_LIST = re.compile(r".*(cuts|supervisions).*\.(jsonl?|ya?ml)(\.gz)?|.*\.parquet", re.I)
_DATA_SUFFIXES = *SPREADSHEET_SUFFIXES, ".json", ".gz", ".xml", ".yaml", ".yml", ".csv", ".tsv"
_SPEAKER_ID = re.compile(r"(speaker|spk|actor|user|subject|participant|id|[psfm])[ _-]?\d+|\d\d+")
_SAMPLED_FILE_COUNT = 2000


def check_unique_spans(utterances: Sequence[Utterance], context: ReadContext) -> None:
    """Refuses rows of one language that give different text to the same span of audio."""
    first_rows: dict[tuple, Utterance] = {}
    for row in utterances:
        if not (row.label or make_comparison_key(row.text)):
            continue
        span = row.audio, row.offset_seconds, row.duration_seconds, row.channel, row.language
        first = first_rows.setdefault(span, row)
        if first is row or make_comparison_key(first.word) == make_comparison_key(row.word):
            continue
        unused = context.log.unused_fields.get(Path(row.origin.rpartition(":")[0]))
        hint = (
            f" The fields that were not understood are: {format_names(unused)}." if unused else ""
        )
        raise UserError(
            f"{first.origin} and {row.origin} give different text to the same span of {row.audio}. "
            f'Correct one row, or name the columns of their times "start" and "end".{hint}'
        )


def _index_whole_files(listing: Listing) -> dict[str, Utterance]:
    """Maps each audio file that has exactly one utterance to it."""
    paths = [os.path.abspath(utterance.audio) for utterance in listing.utterances]  # noqa: PTH100
    counts = collections.Counter(paths)
    return {p: u for p, u in zip(paths, listing.utterances, strict=True) if counts[p] == 1}


def check_same_text(listing: Listing, other: Listing) -> None:
    """Refuses two layouts' readings that transcribe one audio file differently."""
    other_rows = _index_whole_files(other)
    for path, row in _index_whole_files(listing).items():
        other_row = other_rows.get(path)
        if not (other_row and other_row.word):
            continue
        other_key = make_comparison_key(other_row.word)
        if other_key not in map(make_comparison_key, (row.word, row.text)):
            raise UserError(
                f"{row.origin} gives {row.audio} the text {row.word[:60]!r}, and "
                f"{other_row.origin} gives it {other_row.word[:60]!r}. Choose with "
                f"data.layout={listing.layout} or data.layout={other.layout} (--layout)."
            )


def check_directory_labels(listing: Listing, root: Path) -> None:
    """Refuses a list whose labels name the audio's directories, and contradict one of them."""
    rows_by_depth = collections.defaultdict(list)
    root_prefix = os.path.join(os.path.abspath(root), "")  # noqa: PTH100, PTH118
    for row in listing.utterances:
        path = os.path.abspath(row.audio)  # noqa: PTH100
        if row.word and path.startswith(root_prefix):
            parents = path.removeprefix(root_prefix).split(os.sep)[:-1]  # noqa: PTH206
            for depth, name in enumerate(n for n in parents if not is_split_name(n)):
                rows_by_depth[depth].append((name, row))
    keys = {row.word: make_comparison_key(row.word) for row in listing.utterances}
    labels = {key for word, key in keys.items() if word and word not in (UNKNOWN, SILENCE)}
    for rows in rows_by_depth.values():
        directory_keys = {name: make_comparison_key(name) for name in {name for name, _ in rows}}
        shared_count = len(labels.intersection(directory_keys.values()))
        if len(directory_keys) < 2 or shared_count < min(2, len(labels)):
            continue
        for name, row in rows:
            is_other_word = row.word == UNKNOWN and directory_keys[name] not in labels
            if keys[row.word] != directory_keys[name] and not (is_other_word and labels):
                raise UserError(
                    f"{row.origin} labels {row.audio} as {row.word!r}, and its directory is "
                    f"named {name!r}. Choose with data.layout=word_folders or "
                    f"data.layout={listing.layout} (--layout)."
                )


def describe_unread_annotations(root: Directory) -> str | None:
    """Describes files that appear to hold the transcripts, and that no layout has read."""
    for directory in root.walk(max_depth=1):
        for name in filter(_UNREAD_LIST.fullmatch, directory.file_names):
            return f"{directory.path / name} is a list that cannot be read: convert it to a table"
    audio_count = sum(len(directory.audio_names) for directory in root.walk())
    counts = sidecars.count_sidecar_suffixes(root)
    suffixes = [
        suffix
        for suffix, count in counts.most_common()
        if 2 * count >= audio_count and not _DERIVED_FILE.fullmatch(suffix)
    ]
    if text_suffixes := [s for s in suffixes if not s.endswith(_ANNOTATION_SUFFIXES)]:
        settings = " or ".join(f"data.transcript_suffix={suffix}" for suffix in text_suffixes[:6])
        return (
            f"the recordings in {root.path} have files beside them: to read those, set {settings}"
        )
    if suffixes:
        return (
            f"the recordings in {root.path} have {suffixes[0]} annotations, which cannot be read: "
            "export them as text files, and name those with data.transcript_suffix"
        )
    return None


def _describe_name_labels(path: Path) -> str:
    return (
        f"if the labels are in file names such as {path.name}, "
        f"set data.pattern={pattern.suggest_pattern(path)}"
    )


def _sample_audio_paths(directories: Sequence[Directory]) -> list[Path]:
    count = max(_SAMPLED_FILE_COUNT // len(directories), 20)
    samples = []
    for directory in directories:
        paths = list(directory.iterate_audio_paths())
        samples += paths[:: max(len(paths) // count, 1)]
    return samples


def _check_single_word(root: Directory, context: ReadContext) -> None:
    paths = _sample_audio_paths([root])
    *fields, _ = pattern.split_name_fields(paths) or [[]]
    categories = [field for field in fields if pattern.is_category_field(field)]
    word_keys = set(map(make_name_key, context.words))
    is_label_in_names = any(word_keys & set(map(make_name_key, field)) for field in categories)
    if is_label_in_names or (len(categories) > 1 and not context.words):
        raise UserError(
            f"The clips in {root.path} may be of several words: {_describe_name_labels(paths[0])}; "
            "if they are of one, set data.layout=word_folders."
        )


def _check_nesting(root: Directory, words: list[Directory], context: ReadContext) -> None:
    """Refuses two levels of directories unless the names show that the outer ones are words."""
    if any(word.audio_names for word in words):
        return
    outer = sorted({make_name_key(word.name) for word in words})
    inner = sorted({make_name_key(child.name) for word in words for child in word.subdirectories})
    known_words = TEN_COMMANDS | set(map(make_name_key, context.words))
    has_outer_words = not known_words.isdisjoint(outer) and known_words.isdisjoint(inner)
    has_inner_ids = all(map(_SPEAKER_ID.fullmatch, inner)) and not _SPEAKER_ID.fullmatch(outer[0])
    if not (has_outer_words or has_inner_ids):
        raise UserError(
            f"The directories in {root.path} ({format_names(outer, 5)}) hold more directories "
            f"({format_names(inner, 5)}), and either could be the words: set "
            "data.pattern={label}/{speaker}/* or data.pattern={speaker}/{label}/*, "
            "or list languages in data.languages."
        )


def check_word_directories(root: Directory, context: ReadContext) -> None:
    """Refuses to take directory names for labels where the labels appear to be elsewhere."""
    choice = "if the directories are the words, set data.layout=word_folders"
    if annotations := describe_unread_annotations(root):
        raise UserError(f"No transcripts were read, but {annotations}; {choice}.")
    parts = word_directories.find_parts(root)
    words = [w for part in parts for w in word_directories.list_word_directories(part.directory)]
    if not words:
        _check_single_word(root, context)
        return
    _check_nesting(root, words, context)
    names = list(dict.fromkeys(make_name_key(word.name) for word in words))
    data_files = [path.name for path in root.list_files(*_DATA_SUFFIXES)]
    if data_files and len(names) == 1:
        raise UserError(
            f"{root.path} has one directory of audio, {words[0].name}, and {data_files[0]} is not "
            f'a table with the columns "path", and "text" or "label"; {choice}.'
        )
    if data_files:
        context.log.notes.append(f"the labels are not taken from {format_names(data_files)}")
    paths = _sample_audio_paths(words)
    if any("_nohash_" in path.name.casefold() for path in paths):
        return
    *fields, _ = pattern.split_name_fields(paths) or [[]]
    fields = [list(map(make_name_key, field)) for field in fields]
    repeats_name = [set(field) <= set(names) for field in fields]
    other_fields = itertools.compress(fields, (not repeats for repeats in repeats_name))
    if not any(map(pattern.is_category_field, other_fields)) or repeats_name[0]:
        return
    hint = _describe_name_labels(paths[0])
    if len(names) == 1 or all(_SPEAKER_ID.fullmatch(n) for n in names) or any(repeats_name):
        raise UserError(
            f"The directories in {root.path} ({format_names(names, 5)}) may not be words: "
            f"{hint}; {choice}."
        )
    if all(map(is_split_name, names)):
        raise UserError(f"The splits in {root.path} have no directory for each word: {hint}.")
    context.log.notes.append(f"the directory names are the labels; {hint}")


def describe_missing_layout(root: Directory, context: ReadContext) -> str:
    """Says what `root` holds, and which key would make it readable."""
    if spreadsheets := root.list_files(*SPREADSHEET_SUFFIXES):
        return f'{spreadsheets[0]} is a spreadsheet: save it as "CSV UTF-8"'
    if annotations := describe_unread_annotations(root):
        return annotations
    paths = list(root.iterate_audio_paths())
    summary = f"{root.path} has {format_count(len(paths), 'audio file')}, and no manifest or table"
    hints = []
    for suffix, count in sidecars.count_sidecar_suffixes(root).most_common(1):
        hints.append(
            f"to use the {count} with a {suffix} file, set data.transcript_suffix={suffix}"
        )
    if pattern.split_name_fields(paths):
        hints.append(_describe_name_labels(paths[0]))
    if context.for_keywords is False:
        hints.append("a directory for each word needs a keyword config, such as bcresnet_kws")
    elif paths:
        hints.append("if all the clips are of one word, name it in data.words")
    return f"{summary}: {'; '.join(hints)}" if hints else summary
