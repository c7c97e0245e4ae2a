"""Converts a manifest's objects or a table's rows, whose fields have names, to utterances."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from kws_jax.data.layouts.audio_paths import AudioPathResolver
from kws_jax.data.layouts.context import ReadContext, normalize_speaker, parse_nohash_speaker
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.layouts.parts import (
    Part,
    assign_parts,
    find_split_in_name,
    is_split_name,
    read_parts,
    resolve_eval_split,
)
from kws_jax.data.layouts.spans import (
    Span,
    TimeColumn,
    apply_spans,
    match_time_columns,
    parse_seconds,
)
from kws_jax.data.text import format_count, format_names, tidy_label
from kws_jax.data.utterance import UNSPLIT, Listing, Utterance
from kws_jax.errors import UserError

# In order of preference. Case, spaces and punctuation in a name are ignored.
_FIELD_NAMES = {
    "audio": "audiofilepath audiofilename filename path filepath audiopath audiofile wavfilename "
    "wavpath wavfile file audio wav",
    "text": "text sentence transcript transcription normalizedtext normalisedtext wrd",
    "text_file": "textfilepath",
    "label": "label keyword",
    "weak_label": "word command class category intent",
    "speaker": "speaker speakerid clientid spkid spk speakername",
    "language": "lang language",
    "split": "split set subset partition",
}
# How pandas, R, databases and spreadsheets write a missing value. "NA" and "nan" can be words.
_MISSING_TEXT = frozenset(("NaN", "<NA>", "N/A", "#N/A"))
_MISSING_METADATA = _MISSING_TEXT | {"NA", "None", "NULL", "null"}
_SPLIT_ABBREVIATIONS = {
    "tr": "train",
    "trn": "train",
    **dict.fromkeys(("cv", "dv", "va"), "dev"),
    **dict.fromkeys(("te", "tt", "tst"), "test"),
}
_UNASSIGNED = "", "unassigned"


class Schema(NamedTuple):
    """Where each known field is among a table's columns or a JSON object's keys."""

    names: tuple[str, ...]
    positions: dict[str, int]
    time_columns: dict[str, TimeColumn]

    @property
    def has_target(self) -> bool:
        return bool(self.positions.keys() & {"text", "text_file", "label"})

    @property
    def unused_names(self) -> list[str]:
        used = {*self.positions.values(), *(c.position for c in self.time_columns.values())}
        return [
            name.strip() or f"column {position + 1}"
            for position, name in enumerate(self.names)
            if position not in used
        ]

    def with_positions(self, **positions: int) -> "Schema":
        return self._replace(positions=self.positions | positions)


@functools.lru_cache(maxsize=256)
def match_fields(names: tuple[str, ...]) -> Schema:
    keys = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    positions = {
        field: keys.index(key)
        for field, known_keys in _FIELD_NAMES.items()
        for key in reversed(known_keys.split())
        if key in keys
    }
    # Beside a transcript, a "category" more likely describes it than states what was said.
    weak_label = positions.pop("weak_label", None)
    if weak_label is not None and "text" not in positions:
        positions.setdefault("label", weak_label)
    return Schema(names, positions, match_time_columns(names, keys))


def parse_split_value(value: str) -> str | None:
    return _SPLIT_ABBREVIATIONS.get(value.strip().lower()) or find_split_in_name(value)


class Row(NamedTuple):
    utterance: Utterance
    span: Span
    split: str
    """The value of the split field, if the row has one."""


def _convert_to_text(value: Any, field: str, missing_values: frozenset[str]) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"the {field} must be text, not a list or an object")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return "" if (text := str(value).strip()) in missing_values else text


def parse_row(
    schema: Schema, values: Sequence[Any], resolver: AudioPathResolver, origin: str
) -> Row:
    def get_text(field: str, missing_values: frozenset[str] = _MISSING_METADATA) -> str:
        position = schema.positions.get(field, len(values))
        value = values[position] if position < len(values) else None
        return _convert_to_text(value, field, missing_values)

    audio = resolver.resolve(get_text("audio", _MISSING_TEXT))
    label = tidy_label(get_text("label", _MISSING_TEXT))
    times = {
        field: parse_seconds(values[column.position], column.name)
        for field, column in schema.time_columns.items()
        if column.position < len(values)
        and _convert_to_text(values[column.position], column.name, _MISSING_METADATA)
    }
    utterance = Utterance(
        audio,
        get_text("text", _MISSING_TEXT) or label,
        origin,
        speaker=normalize_speaker(get_text("speaker")) or parse_nohash_speaker(audio.name),
        label=label or None,
        language=get_text("language").lower(),
    )
    return Row(utterance, Span(schema.time_columns, times), get_text("split"))


def _find_split_directory(utterance: Utterance, root: Directory) -> str:
    root_parts, audio_parts = root.path.parts, utterance.audio.parts
    if audio_parts[: len(root_parts)] != root_parts:
        return ""
    return next(filter(is_split_name, audio_parts[len(root_parts) :][:1]), "")


def _read_split_values(rows: list[Row], part: Part, context: ReadContext) -> list[str] | None:
    """Returns each row's split as a field or its audio's directory states it, if either does."""
    values = [row.split for row in rows]
    if any(map(parse_split_value, set(values))):
        return values
    if distinct_values := sorted(set(values) - {""}):
        context.log.notes.append(
            f"the split field of {part.path} is not used, because none of its values "
            f"({format_names(distinct_values)}) is train, dev or test"
        )
    if any(is_split_name(child.name) for child in part.directory.subdirectories):
        values = [_find_split_directory(row.utterance, part.directory) for row in rows]
        if all(values) and len(set(map(parse_split_value, set(values)))) > 1:
            return values
    return None


def group_by_split(
    utterances: Sequence[Utterance], values: Sequence[str], context: ReadContext
) -> dict[str, list[Utterance]]:
    """Groups `utterances` by the split that each of `values` names."""
    splits = {value: parse_split_value(value) for value in set(values)}
    groups: dict[str, list[Utterance]] = collections.defaultdict(list)
    unassigned_count = 0
    for utterance, value in zip(utterances, values, strict=True):
        if split := splits[value]:
            groups[split].append(utterance)
        elif value.lower() in _UNASSIGNED:
            context.log.unused_reasons[utterance.audio] = "assigned to no split"
            unassigned_count += 1
        else:
            origin = utterance.origin or utterance.audio
            raise UserError(f"{origin}: the split {value!r} is not train, dev or test.")
    if unassigned_count:
        context.log.notes.append(f"{format_count(unassigned_count, 'row')} in no split: left out")
    if len(resolved := resolve_eval_split(groups)) < len(groups):
        origin = utterances[0].origin or utterances[0].audio
        raise UserError(f"{origin}: eval is one split too many beside dev and test.")
    return resolved


def _normalize_numeric_speaker(utterance: Utterance) -> Utterance:
    """Maps speaker "2.0" to "2": pandas writes integers so in a column that has an empty cell."""
    if match := re.fullmatch(r"(\d+)\.0", utterance.speaker or ""):
        return dataclasses.replace(utterance, speaker=match[1])
    return utterance


def read_list_parts(
    parts: list[Part], read_rows: Callable[[Part], Iterable[Row]], context: ReadContext
) -> Listing:
    """Reads list files. One that is named for no split may state the split of each row."""
    rows_by_part: dict[Part, list[Row]] = {}

    def read_part(part: Part) -> list[Utterance]:
        rows = rows_by_part[part] = list(read_rows(part))
        utterances = apply_spans([(row.utterance, row.span) for row in rows], context)
        if context.corpus_version == 1:  # Its made splits depend on the speakers' exact names.
            return utterances
        return list(map(_normalize_numeric_speaker, utterances))

    listing = read_parts(parts, read_part, context.log)
    if UNSPLIT not in assign_parts(parts):
        for part, rows in rows_by_part.items():
            stated = {parse_split_value(value) for value in {row.split for row in rows} - {""}}
            if stated - {find_split_in_name(part.name)}:
                context.log.add_unused_fields(part.path, ["split"])
        return listing
    ((part, rows),) = rows_by_part.items()
    if (values := _read_split_values(rows, part, context)) is None:
        return listing
    splits = group_by_split(listing.utterances, values, context)
    if splits.keys() == {"train"}:  # Dev and test are then made, as for a corpus without splits.
        splits = {UNSPLIT: splits["train"]}
    return dataclasses.replace(listing, splits=splits)
