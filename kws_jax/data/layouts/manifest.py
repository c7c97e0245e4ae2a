"""JSONL, with an object on each line: NeMo's manifests, and Hugging Face's metadata.jsonl."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kws_jax.data.layouts.audio_paths import AudioPathResolver
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.directory import Directory, make_name_key
from kws_jax.data.layouts.parts import Part, find_file_parts, is_split_name
from kws_jax.data.layouts.rows import Row, Schema, match_fields, parse_row, read_list_parts
from kws_jax.data.layouts.spans import TimeColumn
from kws_jax.data.text import format_names, read_lines
from kws_jax.data.utterance import Listing
from kws_jax.errors import UserError

_AUDIO_KEY = re.compile(rb'\{[^\n]*"(audio_file(path|name)|file_name)"', re.IGNORECASE)
# A manifest saved as an indented JSON array is recognized so that it is refused, not ignored.
_ARRAY_AUDIO_KEY = re.compile(rb'\[\s*\{[^{}]*"audio_file(path|name)"', re.IGNORECASE)


def _is_manifest(path: Path, directory: Directory) -> bool:
    """NeMo's manifests end in .json, as do a corpus's notes and its clips' metadata files."""
    if path.suffix.lower() == ".jsonl" or is_split_name(path.stem):
        return True
    if make_name_key(path.stem) in directory.audio_by_stem:
        return False
    with path.open("rb") as file:
        prefix = file.read(4096)
    return bool(_AUDIO_KEY.search(prefix) or _ARRAY_AUDIO_KEY.match(prefix))


def _find_manifests(directory: Directory) -> list[Path]:
    return [p for p in directory.list_files(".jsonl", ".json") if _is_manifest(p, directory)]


def _parse_object(line: str) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise UserError(f"a manifest has one JSON object on each line ({cause})") from error
    if not isinstance(parsed, dict):
        raise UserError("a manifest has one JSON object on each line")
    return parsed


@functools.lru_cache(maxsize=256)
def _match_keys(keys: tuple[str, ...]) -> Schema:
    schema, lower_keys = match_fields(keys), [key.lower() for key in keys]
    if "audio" not in schema.positions:
        raise UserError(f'"audio_filepath" is missing (the keys are {format_names(keys)})')
    if not schema.time_columns and "duration" in lower_keys:  # In NeMo, the offset is optional.
        position = lower_keys.index("duration")
        schema = schema._replace(time_columns={"duration": TimeColumn(position, "duration", "")})
    if "text_file" in schema.positions:
        positions = dict(schema.positions)
        text_file_position = positions.pop("text_file")
        if "text" not in lower_keys:
            positions |= {"text": text_file_position, "text_file": text_file_position}
        schema = schema._replace(positions=positions)
    return schema


def read_rows(part: Part, context: ReadContext) -> Iterator[Row]:
    resolver = AudioPathResolver(part.directory, part.name)
    schemas: dict[tuple[str, ...], Schema] = {}

    def parse_line(line: str, origin: str) -> Row:
        parsed = _parse_object(line)
        keys, values = tuple(parsed), list(parsed.values())
        schema = schemas[keys] = _match_keys(keys)
        position = schema.positions.get("text_file")
        if position is not None and values[position]:
            if not (path := resolver.resolve_literal(str(values[position]))).is_file():
                raise UserError(f"there is no transcript {path}")
            values[position] = " ".join(text for _, text in read_lines(path))
        return parse_row(schema, values, resolver, origin)

    yield from context.log.parse_lines(part.path, parse_line)
    for schema in schemas.values():
        context.log.add_unused_fields(part.path, schema.unused_names)
    has_target = any(schema.has_target for schema in schemas.values())
    if schemas and not (has_target or context.is_negatives):
        keys = format_names(next(iter(schemas)))
        raise UserError(f'{part.path}: "text" is missing from every line (the keys are {keys}).')


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(find_file_parts(directory, _find_manifests))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    parts = find_file_parts(directory, _find_manifests)
    return read_list_parts(parts, lambda part: read_rows(part, context), context)
