"""Reports everything in a corpus that is not used: audio files, fields and characters."""

import collections
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kws_jax.data.audio import Header
from kws_jax.data.audio_index import merge_intervals
from kws_jax.data.layouts.context import ReadLog
from kws_jax.data.layouts.directory import (
    Directory,
    is_audio_name,
    make_name_key,
    strip_audio_extension,
)
from kws_jax.data.recordings import Recordings
from kws_jax.data.text import format_count, format_names
from kws_jax.data.text_policy import Changes
from kws_jax.data.utterance import Utterance

_UNLISTED = "not named in any list that was read"
_IGNORED = "hidden, or in a run directory"
_OTHER_FORMAT = "another format of a recording that is used"
_MIN_UNLISTED_SECONDS = 0.1  # Lists round their times.
_MAX_LISTED_CHANGES = 30


def _iterate_ignored_audio(path: Path) -> Iterator[Path]:
    """macOS stores a file's metadata as ._NAME, which is not audio."""
    below = (parent / name for parent, _, names in path.walk() for name in names)
    for candidate in below if path.is_dir() else [path]:
        if is_audio_name(candidate.name) and not candidate.name.startswith("._"):
            yield candidate


def find_unused_audio(
    root: Directory, used_paths: Iterable[Path], reasons: Mapping[Path, str]
) -> dict[str, list[Path]]:
    """Groups each audio file below `root` that is not in `used_paths` by the reason.

    Args:
        root: the corpus directory.
        used_paths: the files that utterances and background noise refer to.
        reasons: explanations by file or directory. The nearest one to a file applies.
    """
    resolve_directory = functools.cache(os.path.realpath)

    def split_path(path: Path) -> tuple[str, str]:
        parent, name = os.path.split(path)
        return resolve_directory(parent), name

    used_names = collections.defaultdict(set)
    for parent, name in map(split_path, used_paths):
        used_names[parent].add(name)
    file_reasons = {split_path(path): reason for path, reason in reasons.items()}
    unused = collections.defaultdict(list)
    for directory in root.walk():
        parent = resolve_directory(directory.path)
        names = used_names.get(parent, set())
        # On a case-insensitive file system, a list may spell a name differently.
        respelled_keys = set(map(make_name_key, names.difference(directory.file_names)))
        stems = set(map(strip_audio_extension, names))
        ancestors = directory.path, *directory.path.parents
        directory_reason = next((reasons[path] for path in ancestors if path in reasons), _UNLISTED)
        for name in directory.file_names:
            if name in names or not is_audio_name(name) or make_name_key(name) in respelled_keys:
                continue
            default = _OTHER_FORMAT if strip_audio_extension(name) in stems else directory_reason
            unused[file_reasons.get((parent, name), default)].append(directory.path / name)
        for ignored_path in directory.ignored_paths:
            for path in _iterate_ignored_audio(ignored_path):
                if path.name not in used_names.get(split_path(path)[0], ()):
                    unused[_IGNORED].append(path)
    return dict(unused)


def measure_unlisted_audio(
    utterances: Sequence[Utterance], recordings: Recordings
) -> dict[Path, float]:
    """Returns the seconds that no utterance covers, for each recording that has some."""
    intervals = collections.defaultdict(list)
    for utterance in utterances:
        duration = utterance.duration_seconds
        end = float("inf") if duration is None else utterance.offset_seconds + duration
        intervals[utterance.audio].append((utterance.offset_seconds, end))
    paths = [path for path, spans in intervals.items() if (0, float("inf")) not in spans]
    unlisted_seconds = {}
    for path, recording in zip(paths, recordings.of(paths), strict=True):
        if isinstance(recording.header, Header) and recording.header.frames:
            length = recording.header.frames / recording.header.sample_rate
            merged = merge_intervals(intervals[path])
            covered = sum(max(min(end, length) - start, 0) for start, end in merged)
            if length - covered > _MIN_UNLISTED_SECONDS:
                unlisted_seconds[path] = length - covered
    return unlisted_seconds


def _quote(text: str) -> str:
    return text if text.isprintable() and text.strip() else ascii(text)


@dataclasses.dataclass(frozen=True)
class CorpusAccounting:
    """What a corpus holds that a run does not use, or uses in a changed form."""

    unused_audio: dict[str, list[Path]] = dataclasses.field(default_factory=dict)
    unlisted_seconds: dict[Path, float] = dataclasses.field(default_factory=dict)
    unused_fields: dict[Path, list[str]] = dataclasses.field(default_factory=dict)
    text_changes: Changes = dataclasses.field(default_factory=Changes)

    def describe(self) -> list[str]:
        """Returns one sentence, without its period, for each finding."""
        sentences = [
            f"{format_count(len(paths), 'audio file')} not used ({reason}), such as {paths[0]}"
            for reason, paths in self.unused_audio.items()
        ]
        if seconds := self.unlisted_seconds:
            sentences.append(
                f"{sum(seconds.values()):,.1f} s of {format_count(len(seconds), 'recording')} not "
                f"used (outside each listed offset and duration), such as in {next(iter(seconds))}"
            )
        files_by_fields = collections.defaultdict(list)
        for path, names in self.unused_fields.items():
            files_by_fields[format_names(names, 30)].append(str(path))
        for fields, files in files_by_fields.items():
            sentences.append(f"fields not used in {format_names(files, 3)}: {fields}")
        return sentences + self._describe_text_changes()

    def _describe_text_changes(self) -> list[str]:
        removed, merged, capital_count = [], [], 0
        for (original, replacement), count in self.text_changes.most_common():
            if not replacement:
                removed.append(f"{_quote(original)} ({count:,})")
            elif len(original) == 1 and replacement == original.lower():
                capital_count += count
            else:
                merged.append(f"{original} into {replacement} ({count:,})")
        if capital_count:
            merged.insert(0, f"upper case into lower ({capital_count:,})")
        lists = {"removed from the text": removed, "merged in the text": merged}
        return [
            f"{title}: {format_names(items, _MAX_LISTED_CHANGES)}"
            for title, items in lists.items()
            if items
        ]

    def to_json(self, max_path_count: int | None = None) -> dict[str, Any]:
        """Lists up to `max_path_count` files for each reason; None lists all."""
        return {
            "unused_audio": [
                {
                    "reason": reason,
                    "count": len(paths),
                    "files": [*map(str, paths[:max_path_count])],
                }
                for reason, paths in self.unused_audio.items()
            ],
            "unlisted_seconds": sum(self.unlisted_seconds.values()),
            "unused_fields": [
                {"file": str(path), "fields": names} for path, names in self.unused_fields.items()
            ],
            "text_changes": [
                {"original": original, "replacement": replacement, "count": count}
                for (original, replacement), count in self.text_changes.most_common()
            ],
        }


def account_for_corpus(
    root: Directory | None,
    listed: Sequence[Utterance],
    used_paths: Iterable[Path],
    log: ReadLog,
    text_changes: Changes,
    recordings: Recordings,
) -> CorpusAccounting:
    """Compares what is below `root` with what was read. A list file or a download has no root."""
    return CorpusAccounting(
        find_unused_audio(root, used_paths, log.unused_reasons) if root else {},
        measure_unlisted_audio(listed, recordings),
        log.unused_fields,
        text_changes,
    )
