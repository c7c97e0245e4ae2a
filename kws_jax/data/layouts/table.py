"""Tables of recordings: from a spreadsheet, Hugging Face's metadata.csv, or in LJSpeech's style."""

from collections.abc import Iterator
from pathlib import Path

from kws_jax.data.layouts.audio_paths import AudioPathResolver
from kws_jax.data.layouts.columns import TableFormat, detect_table_format
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.delimited import split_rows
from kws_jax.data.layouts.directory import Directory, make_name_key
from kws_jax.data.layouts.parts import Part, find_file_parts, find_split_in_name
from kws_jax.data.layouts.rows import Row, parse_row, read_list_parts
from kws_jax.data.layouts.word_directories import SPLIT_LISTS
from kws_jax.data.text import format_count, format_names, read_lines
from kws_jax.data.utterance import Listing
from kws_jax.errors import UserError

_LIST_NAMES = "metadata", "transcripts", "transcriptions", "labels"


def _is_table(path: Path, directory: Directory) -> bool:
    has_list_name = path.stem.lower() in _LIST_NAMES or bool(find_split_in_name(path.stem))
    if path.suffix.lower() == ".txt":
        is_sidecar = make_name_key(path.stem) in directory.audio_by_stem
        if is_sidecar or path.name.lower() in SPLIT_LISTS or not has_list_name:
            return False
    if not (table_format := detect_table_format(path, AudioPathResolver(directory, path.stem))):
        return False
    # A table of speakers or durations must not prevent word directories from being read.
    may_have_words = sum(bool(child.audio_names) for child in directory.subdirectories) > 1
    return table_format.schema.has_target or has_list_name or not may_have_words


def _find_tables(directory: Directory) -> list[Path]:
    paths = directory.list_files(".csv", ".tsv", ".psv", ".txt")
    return [path for path in paths if _is_table(path, directory)]


def _repair_cells(cells: list[str], table_format: TableFormat) -> list[str]:
    """Rejoins a last column that holds the separator, and converts decimal commas."""
    schema, separator = table_format.schema, table_format.separator
    last = len(schema.names) - 1
    if len(cells) > len(schema.names):
        if schema.positions.get("text") != last or "raw_text" in schema.positions:
            raise UserError(
                f"the row has {len(cells)} cells, not {len(schema.names)}: "
                f"put quotation marks around text that holds {separator!r}"
            )
        cells = [*cells[:last], separator.join(cells[last:])]
    cells = [*cells, *[""] * (len(schema.names) - len(cells))]
    if "raw_text" in schema.positions and not cells[last].strip():
        cells[last] = cells[schema.positions["raw_text"]]
    for column in schema.time_columns.values():
        cells[column.position] = cells[column.position].replace(",", ".")
    return cells


def _require_format(part: Part, resolver: AudioPathResolver, context: ReadContext) -> TableFormat:
    table_format = detect_table_format(part.path, resolver)
    if table_format and table_format.schema.has_target:
        return table_format
    if table_format and context.is_negatives and not table_format.schema.positions["audio"]:
        # Any cell after the path could be the transcript in which to look for keywords.
        schema = table_format.schema._replace(names=("", "")).with_positions(text=1)
        return table_format._replace(schema=schema)
    header = f" ({', '.join(table_format.header)})" if table_format and table_format.header else ""
    raise UserError(
        f"{part.path} does not say which column holds what{header}: "
        'give it a header row with "path", and "text" or "label", or choose with data.layout.'
    )


def read_rows(part: Part, context: ReadContext) -> Iterator[Row]:
    resolver = AudioPathResolver(part.directory, part.name)
    table_format = _require_format(part, resolver, context)
    schema, skipped_line_numbers = table_format.schema, []
    context.log.add_unused_fields(part.path, schema.unused_names)

    def get_cell(cells: list[str], field: str) -> str:
        position = schema.positions.get(field, len(cells))
        return cells[position].strip() if position < len(cells) else ""

    def has_audio(cells: list[str]) -> bool:
        return resolver.is_audio_reference(get_cell(cells, "audio"))

    def iterate_rows() -> Iterator[tuple[int, list[str]]]:
        """Skips totals, rows of units, and the repeated header of concatenated tables."""
        lines = (
            line for line in read_lines(part.path) if line[0] >= table_format.first_line_number
        )
        for line_number, cells in split_rows(lines, table_format.separator, has_audio):
            has_target = any(get_cell(cells, field) for field in ("text", "raw_text", "label"))
            if cells != table_format.header and (has_target or has_audio(cells)):
                yield line_number, cells
            elif cells != table_format.header:
                skipped_line_numbers.append(str(line_number))

    def parse_cells(cells: list[str], origin: str) -> Row:
        return parse_row(schema, _repair_cells(cells, table_format), resolver, origin)

    yield from context.log.parse_lines(part.path, parse_cells, iterate_rows())
    if skipped_line_numbers:
        context.log.notes.append(
            f"{format_count(len(skipped_line_numbers), 'row')} of {part.path} with no recording "
            f"and no text: left out (line {format_names(skipped_line_numbers)})"
        )


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(find_file_parts(directory, _find_tables))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    parts = find_file_parts(directory, _find_tables)
    return read_list_parts(parts, lambda part: read_rows(part, context), context)
