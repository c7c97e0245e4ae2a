"""Resolves a list's audio references: relative paths, paths from another machine, or IDs."""

import functools
import os
import posixpath
import re
from pathlib import Path

from kws_jax.data.layouts.directory import Directory, is_audio_name, make_name_key, make_stem_key
from kws_jax.data.layouts.parts import find_split_in_name, is_split_name
from kws_jax.errors import UserError

# An absolute path, a path from a parent directory, or one that starts with a variable.
_EXTERNAL_PREFIX = re.compile(r"/|[a-z]:/|\.\./|\$\{?\w+\}?/|\{\w+\}/", re.IGNORECASE)
_AUDIO_DIRECTORY_NAMES = "audio", "audios", "wav", "wavs", "clips", "recordings"


def _normalize_reference(reference: str) -> str:
    return os.path.expanduser(reference.strip().replace("\\", "/"))  # noqa: PTH111


class AudioPathResolver:
    """Serves one list file in `directory`. Its `list_name` may mention a split."""

    def __init__(self, directory: Directory, list_name: str = "") -> None:
        self._directory = directory
        self._split = find_split_in_name(list_name)
        # A recipe's lists hold paths relative to the directory in which it ran.
        self._other_bases = [*directory.path.resolve().parents[:3], Path.cwd()]
        self._references_by_path: dict[Path, str] = {}

    @functools.cached_property
    def _search_root(self) -> Directory:
        """The list's directory, or audio/ beside it, as in a corpus with meta/ and audio/."""
        if not self._directory.has_audio:
            parent = self._directory.path.resolve().parent
            for name in _AUDIO_DIRECTORY_NAMES:
                if (parent / name).is_dir():
                    return Directory(parent / name)
        return self._directory

    def _is_consistent(self, stated: list[str], actual: list[str], is_external: bool) -> bool:
        """Compares parent directories, so that a file never stands for a missing one elsewhere."""
        if (extra_count := len(actual) - len(stated)) >= 0:
            splits = {find_split_in_name(n) for n in actual[:extra_count] if is_split_name(n)}
            return actual[extra_count:] == stated and (not self._split or splits <= {self._split})
        root_key = make_name_key(self._search_root.path.resolve().name)
        is_from_parent = is_external or stated[-extra_count - 1] == root_key
        return is_from_parent and stated[-extra_count:] == actual

    def _search_by_name(self, reference: str) -> list[Path]:
        """Returns the best matches below the search root, at most one for each directory."""
        *stated, name = make_name_key(posixpath.normpath(reference)).split("/")
        is_external = bool(_EXTERNAL_PREFIX.match(reference))
        matches = [
            entry
            for entry in self._search_root.audio_index.get(make_stem_key(name), [])
            if self._is_consistent(stated, entry.parent_keys, is_external)
        ]
        depth = max((min(len(entry.parent_keys), len(stated)) for entry in matches), default=0)
        matches.sort(key=lambda entry: make_name_key(entry.name) == name)
        names = {e.directory.path: e.name for e in matches if len(e.parent_keys) >= depth}
        return [directory / name for directory, name in names.items()]

    def is_audio_reference(self, cell: str) -> bool:
        if is_audio_name(cell.strip()):
            return True
        return len(self._search_by_name(_normalize_reference(cell))) == 1

    def _check_unique(self, reference: str, path: Path) -> None:
        """Refuses references in two directories that were both matched to `path` by name."""
        other = self._references_by_path.setdefault(path, reference)
        parents = [make_name_key(posixpath.dirname(name)) for name in (other, reference)]
        if not parents[0].endswith(parents[1]) and not parents[1].endswith(parents[0]):
            raise UserError(
                f"{other} and {reference} do not exist, and both match {path} by name: "
                "give each row the path of its own recording"
            )

    def resolve(self, cell: str) -> Path:
        """Returns the recording's path, or where it should be if it is missing."""
        if not (reference := _normalize_reference(cell)):
            raise UserError("no recording is named")
        literal_path = self._directory.path / reference
        is_literal = os.path.isfile(literal_path)  # noqa: PTH113
        if matches := [literal_path] if is_literal else self._search_by_name(reference):
            if len(matches) > 1:
                raise UserError(
                    f"{cell} could be {matches[0]} or {matches[1]}: give its directory too"
                )
            if not is_literal:
                self._check_unique(reference, matches[0])
            if not os.path.isabs(reference):  # noqa: PTH117
                self._other_bases = []
            return matches[0]
        return self.resolve_literal(reference)

    def resolve_literal(self, cell: str) -> Path:
        """Resolves the path of any file as written, without a search by name."""
        reference = _normalize_reference(cell)
        for base in self._directory.path, *self._other_bases:
            if os.path.isfile(base / reference):  # noqa: PTH113
                if base in self._other_bases:
                    self._other_bases = [base]
                return base / reference
        return self._directory.path / reference
