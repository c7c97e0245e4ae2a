"""Finds a table's separator, its header if it has one, and the content of each column."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rapidfuzz import fuzz

from kws_jax.data.layouts.audio_paths import AudioPathResolver
from kws_jax.data.layouts.delimited import SEPARATORS, split_line
from kws_jax.data.layouts.directory import is_audio_name
from kws_jax.data.layouts.parts import is_split_name
from kws_jax.data.layouts.rows import Schema, match_fields
from kws_jax.data.text import read_lines
from kws_jax.data.text_policy import make_comparison_key
from kws_jax.errors import UserError

_SAMPLED_LINE_COUNT = 100
_ID = re.compile(r"\S*\d\S*")
_NumberedRows = list[tuple[int, list[str]]]


class TableFormat(NamedTuple):
    separator: str
    first_line_number: int
    header: list[str]
    """Empty if the table has none."""
    schema: Schema
    """Without a target if the table does not show where its transcripts or labels are."""


def _get_column(rows: Iterable[list[str]], position: int) -> list[str]:
    return [row[position].strip() for row in rows if position < len(row)]


def _score_audio_column(cells: list[str], resolver: AudioPathResolver) -> tuple[int, int]:
    """Ranks file names above IDs, since a row number can equal a recording's stem."""
    return sum(map(is_audio_name, cells)), sum(map(resolver.is_audio_reference, cells))


def _find_audio_column(
    schema: Schema, body: list[list[str]], resolver: AudioPathResolver, path: Path
) -> int | None:
    """Identifies a column with an unknown name, such as "id" or "Clip", by its cells."""
    known = {*schema.positions.values(), *(c.position for c in schema.time_columns.values())}
    scores = {
        position: _score_audio_column(_get_column(body, position), resolver)
        for position in range(len(schema.names))
        if position not in known
    }
    best_score = max(scores.values(), default=(0, 0))
    if not any(best_score):
        return None
    best = [position for position, score in scores.items() if score == best_score]
    best = [position for position in best if schema.names[position].strip()] or best
    for position in best[1:]:
        if _get_column(body, position) != _get_column(body, best[0]):
            raise UserError(
                f'{path}: the columns "{schema.names[best[0]]}" and "{schema.names[position]}" '
                'name different recordings: rename the right one "path".'
            )
    return best[0]


def _has_row_names(schema: Schema, body: list[list[str]], resolver: AudioPathResolver) -> bool:
    """Whether each row starts with a cell that the header lacks, as R's write.table saves it."""
    position = schema.positions["audio"]
    have_row_names = all(len(row) > position + 1 and row[0].strip() for row in body)
    if not (have_row_names and any(len(row) > len(schema.names) for row in body)):
        return False
    stated, shifted = (
        _score_audio_column(_get_column(body, position + shift), resolver) for shift in (0, 1)
    )
    is_wider = all(len(row) > len(schema.names) for row in body)
    return shifted > stated or (shifted == stated and any(shifted) and is_wider)


def _find_split_column(schema: Schema, body: list[list[str]]) -> Schema:
    """A column of only train, dev and test states the splits, whatever its name."""
    for position in range(len(schema.names)) if "split" not in schema.positions else ():
        cells = _get_column(body, position)
        if position not in schema.positions.values() and cells and all(map(is_split_name, cells)):
            return schema.with_positions(split=position)
    return schema


def _parse_header(
    rows: _NumberedRows, separator: str, resolver: AudioPathResolver, path: Path
) -> TableFormat | None:
    for index, (line_number, header) in enumerate(rows):
        schema = match_fields(tuple(header))
        if not schema.has_target or any(is_audio_name(cell.strip()) for cell in header):
            continue
        body = [cells for _, cells in rows[index + 1 :] if cells and cells != header]
        if "audio" not in schema.positions:
            if (position := _find_audio_column(schema, body, resolver, path)) is None:
                continue
            if position and all(len(row) > len(header) for row in body):
                raise UserError(f"{path}: each row has more cells than the header: name them all.")
            schema = schema.with_positions(audio=position)
        elif _has_row_names(schema, body, resolver):
            schema = match_fields(("", *header))
        return TableFormat(separator, line_number + 1, header, _find_split_column(schema, body))
    return None


def _is_ljspeech(body: list[list[str]]) -> bool:
    """Whether a third column repeats the second, with its numbers spelled out."""
    ratios = [fuzz.ratio(*map(make_comparison_key, row[1:])) for row in body if len(row) == 3]
    return max(map(len, body)) == 3 and sum(ratios) / len(ratios) > 50


def _infer_format(
    rows: _NumberedRows, separator: str, audio_position: int, audio_indices: list[int]
) -> TableFormat:
    """For a table without a known header. `audio_indices` are the rows that name recordings."""
    body, first_index = [rows[index][1] for index in audio_indices], audio_indices[0]
    while first_index:  # Such a row's recording is missing, and it is no title.
        cells = rows[first_index - 1][1]
        if len(cells) < 2 or not _ID.fullmatch(cells[audio_position]):
            break
        first_index -= 1
    previous = rows[first_index - 1][1] if first_index else []
    # A title is a phrase or a single cell. Any other row is a header with unknown names.
    is_header = len(previous) > 1 and bool(
        match_fields(tuple(previous)).positions or " " not in previous[audio_position]
    )
    positions, width = {"audio": audio_position}, max(map(len, body))
    if not is_header and not audio_position and _is_ljspeech(body):
        positions |= {"text": 2, "raw_text": 1}
    elif not is_header and min(map(len, body)) == 2:
        positions, width = positions | {"text": 1 - audio_position}, 2
    header = previous if is_header else []
    schema = Schema(tuple(header or [""] * width), positions, {})
    return TableFormat(separator, rows[first_index][0], header, schema)


def detect_table_format(path: Path, resolver: AudioPathResolver) -> TableFormat | None:
    """Returns None if the file is not a table of recordings."""
    lines = list(itertools.islice(read_lines(path), _SAMPLED_LINE_COUNT))
    tables = {s: [(number, split_line(line, s)) for number, line in lines] for s in SEPARATORS}
    for separator, rows in tables.items():
        if table_format := _parse_header(rows, separator, resolver, path):
            return table_format

    def score(choice: tuple[str, int]) -> tuple[int, int]:
        body = (cells for _, cells in tables[choice[0]] if len(cells) > 1)
        return _score_audio_column(_get_column(body, choice[1]), resolver)

    separator, position = max(((s, p) for p in (0, 1) for s in SEPARATORS), key=score)
    audio_indices = [
        index
        for index, (_, cells) in enumerate(tables[separator])
        if len(cells) > 1 and resolver.is_audio_reference(cells[position])
    ]
    if not audio_indices:
        return None
    return _infer_format(tables[separator], separator, position, audio_indices)
