"""The options that a layout's reader gets, and the log of what it did not use."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kws_jax.data.layouts.directory import make_name_key
from kws_jax.data.recordings import Recordings
from kws_jax.data.text import read_lines
from kws_jax.errors import UserError

CORPUS_VERSION = 2
"""The version of the rules that normalize text and make splits. A run keeps its own."""


class MalformedLine(NamedTuple):
    origin: str
    detail: str


@dataclasses.dataclass
class ReadLog:
    """What readers report. accounting.py finds any audio that they leave unexplained.

    Attributes:
        notes: statements about how the corpus was read.
        unused_reasons: why the audio at or below a path is not used.
        unused_fields: the columns or JSON keys that are not used, by list file.
        malformed_lines: collects the lines that cannot be parsed. If it is None, the first such
            line raises UserError, because dropping a test utterance could inflate a score.
    """

    notes: list[str] = dataclasses.field(default_factory=list)
    unused_reasons: dict[Path, str] = dataclasses.field(default_factory=dict)
    unused_fields: dict[Path, list[str]] = dataclasses.field(default_factory=dict)
    malformed_lines: list[MalformedLine] | None = None

    def add_unused_fields(self, path: Path, names: Iterable[str]) -> None:
        if merged := list(dict.fromkeys([*self.unused_fields.get(path, ()), *names])):
            self.unused_fields[path] = merged

    def reject_line(self, origin: str, detail: str) -> None:
        if self.malformed_lines is None:
            raise UserError(f"{origin}: {detail}.")
        self.malformed_lines.append(MalformedLine(origin, detail))

    def parse_lines[Parsed](
        self,
        path: Path,
        parse: Callable[[Any, str], Parsed],
        lines: Iterable[tuple[int, Any]] | None = None,
    ) -> Iterator[Parsed]:
        """Yields `parse(line, origin)` for each line, and adds the origin to its errors."""
        for line_number, line in read_lines(path) if lines is None else lines:
            origin = f"{path}:{line_number}"
            try:
                yield parse(line, origin)
            except UserError as error:
                self.reject_line(origin, str(error))


@dataclasses.dataclass(frozen=True)
class ReadContext:
    """The `data` keys that readers need; an empty string selects the default.

    Attributes:
        for_keywords: None if the corpus is read for no model in particular.
        words: the keywords that the user named.
        accepts_single_word: whether clips directly in the corpus directory are all of one word.
        is_negatives: whether transcripts serve only to find keywords in them.
        corpus_version: 1 for a run that was started in format version 1, which keeps its splits.
    """

    layout: str = ""
    languages: tuple[str, ...] = ()
    babel_pack: str = "full"
    pattern: str = ""
    transcript_suffix: str = ""
    for_keywords: bool | None = None
    words: tuple[str, ...] = ()
    accepts_single_word: bool = False
    is_negatives: bool = False
    corpus_version: int = CORPUS_VERSION
    recordings: Recordings = dataclasses.field(default_factory=Recordings)
    log: ReadLog = dataclasses.field(default_factory=ReadLog)


def normalize_speaker(name: str) -> str | None:
    """Folds case, so that "Anna" and "anna" cannot be assigned to different splits."""
    return make_name_key(name.strip()) or None


def parse_nohash_speaker(file_name: str) -> str | None:
    """Returns the speaker in a Speech Commands file name, such as 0a7c2a8d_nohash_0.wav."""
    speaker, separator, _ = file_name.casefold().partition("_nohash_")
    return speaker if separator else None
