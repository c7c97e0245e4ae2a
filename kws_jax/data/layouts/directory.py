"""Cached directory listings, with lookups that ignore letter case and Unicode form."""

import collections
import copy
import functools
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

_LOSSLESS = "wav", "wave", "flac", "aiff", "aif", "aifc", "w64", "rf64", "caf", "au", "wv", "ape"
_OTHER = "sph nist ogg oga opus spx mp3 mp2 m4a m4b mp4 aac webm weba mka wma amr 3gp raw pcm"
_AUDIO_EXTENSIONS = (*_LOSSLESS, *_OTHER.split())
"""In order of preference, among files that differ only in extension."""
_AUDIO_NAME = re.compile(rf"(.+)\.({'|'.join(_AUDIO_EXTENSIONS)})", re.IGNORECASE | re.DOTALL)
_HIDDEN_PREFIXES = ".", "__MACOSX", "lost+found"
_RUN_MARKERS = "config.json", "study.json"
_RUN_MARKER_START = re.compile(rb'\{\s*"format_version"')


def make_name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def is_audio_name(name: str) -> bool:
    return bool(_AUDIO_NAME.fullmatch(name))


def strip_audio_extension(name: str) -> str:
    """Removes only an audio extension, since an utterance ID may contain other dots."""
    return match[1] if (match := _AUDIO_NAME.fullmatch(name)) else name


def make_stem_key(name: str) -> str:
    return make_name_key(strip_audio_extension(name))


def _is_run_directory(path: Path) -> bool:
    """Whether kws_jax wrote this directory, whose JSONL files would look like manifests."""
    for name in _RUN_MARKERS:
        if os.path.isfile(marker := path / name):  # noqa: PTH113 (False where access is denied.)
            with marker.open("rb") as file:
                return bool(_RUN_MARKER_START.match(file.read(64)))
    return False


class IndexedAudio(NamedTuple):
    parent_keys: list[str]
    """The name keys of the directories between the indexed directory and the file."""
    directory: "Directory"
    name: str


class _Entries(NamedTuple):
    file_names: list[str]
    subdirectories: list["Directory"]
    ignored_paths: list[Path]


class Directory:
    """A directory that is listed once, however many layouts examine it."""

    def __init__(self, path: Path, link_targets: frozenset[str] = frozenset()) -> None:
        self.path = path
        self.name = path.name
        self._link_targets = link_targets

    @functools.cached_property
    def _entries(self) -> _Entries:
        entries = _Entries([], [], [])
        with os.scandir(self.path) as iterator:
            for entry in sorted(iterator, key=lambda entry: entry.name):
                is_hidden = entry.name.startswith(_HIDDEN_PREFIXES)
                if not (is_hidden or entry.is_dir()):
                    entries.file_names.append(entry.name)
                    continue
                path = self.path / entry.name
                if is_hidden or _is_run_directory(path):
                    entries.ignored_paths.append(path)
                elif not entry.is_symlink():
                    entries.subdirectories.append(Directory(path, self._link_targets))
                elif not self._is_link_cycle(target := os.path.realpath(entry)):
                    entries.subdirectories.append(Directory(path, self._link_targets | {target}))
        return entries

    def _is_link_cycle(self, target: str) -> bool:
        return target in self._link_targets or self.path.resolve().is_relative_to(target)

    @property
    def file_names(self) -> list[str]:
        """The sorted names of the non-hidden files."""
        return self._entries.file_names

    @property
    def subdirectories(self) -> list["Directory"]:
        return self._entries.subdirectories

    @property
    def ignored_paths(self) -> list[Path]:
        """Hidden files, hidden directories and run directories, which no layout reads."""
        return self._entries.ignored_paths

    @property
    def absolute_name(self) -> str:
        """The directory's name, even if its path is "."."""
        return Path(os.path.abspath(self.path)).name  # noqa: PTH100 (Links are not resolved.)

    def without_subdirectories(self, excluded: Collection["Directory"]) -> "Directory":
        """Returns a view of this directory that lacks the `excluded` subdirectories."""
        remaining = [child for child in self.subdirectories if child not in excluded]
        view = copy.copy(self)
        view._entries = self._entries._replace(subdirectories=remaining)
        vars(view).pop("audio_index", None)
        return view

    @functools.cached_property
    def _file_names_by_key(self) -> dict[str, str]:
        return {make_name_key(name): name for name in self.file_names}

    def find_file(self, name: str) -> Path | None:
        actual_name = self._file_names_by_key.get(make_name_key(name))
        return self.path / actual_name if actual_name else None

    def list_files(self, *suffixes: str) -> list[Path]:
        return [self.path / name for name in self.file_names if name.lower().endswith(suffixes)]

    def find_subdirectory(self, name: str) -> "Directory | None":
        return next((child for child in self.subdirectories if child.name.lower() == name), None)

    @functools.cached_property
    def audio_names(self) -> list[str]:
        """One file name for each recording: a.wav beside a.mp3 is a converted copy of it."""
        preferred: dict[str, tuple[int, str]] = {}
        for name in self.file_names:
            if match := _AUDIO_NAME.fullmatch(name):
                ranked = _AUDIO_EXTENSIONS.index(match[2].casefold()), name
                preferred[match[1]] = min(ranked, preferred.get(match[1], ranked))
        return sorted(name for _, name in preferred.values())

    @functools.cached_property
    def audio_by_stem(self) -> dict[str, str]:
        return {make_stem_key(name): name for name in self.audio_names}

    @functools.cached_property
    def audio_index(self) -> dict[str, list[IndexedAudio]]:
        """The audio files at any depth, by stem key."""
        index = collections.defaultdict(list)
        for directory in self.walk():
            parent_keys = list(map(make_name_key, directory.path.relative_to(self.path).parts))
            for name in directory.audio_names:
                index[make_stem_key(name)].append(IndexedAudio(parent_keys, directory, name))
        return dict(index)

    def get_audio_path(self, stem: str) -> Path:
        """Returns the audio file with this stem, or a WAV path if there is none."""
        return self.path / self.audio_by_stem.get(make_name_key(stem), f"{stem}.wav")

    def walk(self, max_depth: float = math.inf) -> Iterator["Directory"]:
        """Yields this directory and its descendants, in a fixed order."""
        yield self
        for child in self.subdirectories if max_depth else ():
            yield from child.walk(max_depth - 1)

    def iterate_audio_paths(self) -> Iterator[Path]:
        """Yields the recordings at any depth."""
        for directory in self.walk():
            yield from (directory.path / name for name in directory.audio_names)

    @property
    def has_audio(self) -> bool:
        """Whether there is a recording at any depth."""
        return any(directory.audio_names for directory in self.walk())
