"""One language of FLEURS: a TSV file without a header for each split, and audio/SPLIT/NAME.wav."""

import itertools
import re
from pathlib import Path

from kws_jax.data.layouts.context import ReadContext, ReadLog
from kws_jax.data.layouts.delimited import split_line
from kws_jax.data.layouts.directory import Directory, make_stem_key
from kws_jax.data.text import read_lines
from kws_jax.data.utterance import SPLITS, Listing, Utterance
from kws_jax.errors import UserError

# A sentence's number, the separator and a file name.
_ROW_START = re.compile(r'"?\d[\d.e+]*"?([\t,;])"?[^\t,;/]+\.wav\b', re.IGNORECASE)
_UNUSED_COLUMNS = "sentence ID", "normalized text", "characters", "sample count", "gender"


def _find_tables(directory: Directory) -> dict[str, Path]:
    """Looks beside the audio, or in metadata/, where Lhotse downloads them."""
    path = directory.path.absolute()
    metadata_path = path.parent / "metadata" / path.name
    parent = Directory(metadata_path) if metadata_path.is_dir() else directory
    return {split: file for split in SPLITS if (file := parent.find_file(f"{split}.tsv"))}


def _find_audio_directory(directory: Directory, split: str) -> Directory | None:
    return (directory.find_subdirectory("audio") or directory).find_subdirectory(split)


def is_match(directory: Directory, context: ReadContext) -> bool:
    """Checks only each table's first line: below a header, the same rows are a plain table."""
    has_splits = any(_find_audio_directory(directory, split) for split in SPLITS)
    if not (has_splits or directory.find_subdirectory("audio")):
        return False
    return any(
        _ROW_START.match(line)
        for path in _find_tables(directory).values()
        for _, line in itertools.islice(read_lines(path), 1)
    )


def _read_split(table_path: Path, audio_directory: Directory, log: ReadLog) -> list[Utterance]:
    def parse_line(line: str, origin: str) -> Utterance:
        cells = []
        if match := _ROW_START.match(line):
            # With tabs, quotation marks are part of the sentence, and are often unbalanced.
            cells = line.split("\t") if match[1] == "\t" else split_line(line, match[1])
        if len(cells) < 3:
            raise UserError("a FLEURS row has a number, a file and a sentence, with tabs")
        audio = audio_directory.get_audio_path(make_stem_key(cells[1].strip(' "')))
        return Utterance(audio, cells[2], origin)

    log.add_unused_fields(table_path, _UNUSED_COLUMNS)
    return list(log.parse_lines(table_path, parse_line))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    splits = {}
    for split, table_path in _find_tables(directory).items():
        if audio_directory := _find_audio_directory(directory, split):
            splits[split] = _read_split(table_path, audio_directory, context.log)
        elif any(read_lines(table_path)):
            parent = directory.path / "audio"
            raise UserError(f"{parent / split} is missing: unpack {split}.tar.gz in {parent}.")
    return Listing(splits)
