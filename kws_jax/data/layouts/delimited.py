"""Splits a table's lines into cells, whether or not its quotation marks are balanced."""

import collections
import csv
import itertools
from collections.abc import Callable, Iterable, Iterator

SEPARATORS = "\t|;,"
_MAX_LINES_PER_ROW = 20


def _parse_csv_line(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _strip_trailing_cells(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip(' "'):
        cells.pop()
    return cells


def split_line(line: str, separator: str) -> list[str]:
    """Returns the line's cells, without any empty ones at its end."""
    if '"' not in line:
        return _strip_trailing_cells(line.split(separator))
    unquoted_cells = [cell.strip().strip('"') for cell in line.split(separator)]
    return _strip_trailing_cells(_parse_csv_line(line, separator) or unquoted_cells)


def split_rows(
    lines: Iterable[tuple[int, str]], separator: str, has_audio: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Yields each non-empty row's first line number and cells.

    A quoted cell may span several lines, but a row names only one recording. That distinguishes
    it from a stray quotation mark, after which a CSV reader would merge the following rows.
    """
    lines = iter(lines)
    lookahead = collections.deque[tuple[int, str]]()

    def join_following_lines(line: str) -> list[str] | None:
        lookahead.extend(itertools.islice(lines, _MAX_LINES_PER_ROW - len(lookahead)))
        is_audio_seen = has_audio(split_line(line, separator))
        for line_count, (_, next_line) in enumerate(lookahead, 1):
            if has_audio(split_line(next_line, separator)):
                if is_audio_seen:
                    break
                is_audio_seen = True
            line = f"{line} {next_line}"
            if cells := _parse_csv_line(line, separator):
                for _ in range(line_count):
                    lookahead.popleft()
                return _strip_trailing_cells(cells)
        return None

    while numbered_line := lookahead.popleft() if lookahead else next(lines, None):
        line_number, line = numbered_line
        has_open_quote = '"' in line and not _parse_csv_line(line, separator)
        if cells := (has_open_quote and join_following_lines(line)) or split_line(line, separator):
            yield line_number, cells
