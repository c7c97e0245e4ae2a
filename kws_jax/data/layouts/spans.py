"""A list's time columns: their names, their units, and the span of audio that they select."""

import collections
import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kws_jax.data.audio import Header
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.utterance import Utterance
from kws_jax.errors import UserError

_UNITS = {
    "seconds": "s|sec|secs|second|seconds|ssmsec|hhmmssms",
    "milliseconds": "ms|msec|millis|milliseconds",
    "samples": "sample|samples",
}
_FIELDS = {
    "start": "start|begin|beg|onset|offset|tmin|xmin",
    "end": "end|stop|finish|tmax|xmax",
    "duration": "duration|dur|length",
}
_TIME_COLUMN = re.compile(
    r"(?:seg|segment|utt|utterance|time)?(?:{})(?:time)?(?:in)?(?:{})?".format(
        *("|".join(f"(?P<{k}>{v})" for k, v in table.items()) for table in (_FIELDS, _UNITS))
    )
)
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d+)?)")
_TOLERANCE_SECONDS = 0.05
_WRONG_UNIT_FACTOR = 100


class TimeColumn(NamedTuple):
    position: int
    name: str
    unit: str
    """A key of _UNITS, or "" if the name states none."""


class Span(NamedTuple):
    """A row's times, in their columns' units, by "start", "end" and "duration"."""

    columns: Mapping[str, TimeColumn]
    values: Mapping[str, float]

    def get_seconds(self, field: str, sample_rate: int) -> float | None:
        if field not in self.values:
            return None
        divisors = {"milliseconds": 1000, "samples": sample_rate}
        return self.values[field] / divisors.get(self.columns[field].unit, 1)


def match_time_columns(names: Sequence[str], keys: Sequence[str]) -> dict[str, TimeColumn]:
    """Finds the start column, and the end or duration column that goes with it.

    Args:
        names: the column names as written.
        keys: the same names in lower case, without spaces or punctuation.
    """
    matches = [_TIME_COLUMN.fullmatch(key) for key in keys]
    has_onset = any(match and match["start"] == "onset" for match in matches)
    columns: dict[str, TimeColumn] = {}
    for position, match in enumerate(matches):
        if not match:
            continue
        field = next(field for field in _FIELDS if match[field])
        if match[field] == "offset" and has_onset:
            field = "end"
        unit = next((unit for unit in _UNITS if match[unit]), "")
        if field not in columns or keys[position] == "offset":
            columns[field] = TimeColumn(position, names[position], unit)
    if "start" not in columns:
        return {}
    if {"end", "duration"} <= columns.keys():
        is_nemo_style = keys[columns["start"].position] == "offset"
        del columns["end" if is_nemo_style else "duration"]
    return columns


def parse_seconds(value: Any, name: str) -> float:
    """Parses a non-negative number, or a time such as 00:01:02.5."""
    if clock := _CLOCK_TIME.fullmatch(str(value).strip()):
        return 3600 * float(clock[1] or 0) + 60 * float(clock[2]) + float(clock[3])
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise UserError(f'"{name}" must be a number of seconds, not {value!r}')
    return seconds


def _convert_span(span: Span, header: Header | None, is_only_row: bool) -> tuple[float, Any]:
    """Returns (the offset, the duration or None) in seconds."""
    sample_rate = header.sample_rate if header else 1
    offset = span.get_seconds("start", sample_rate) or 0.0
    end = span.get_seconds("end", sample_rate)
    duration = span.get_seconds("duration", sample_rate) if end is None else round(end - offset, 6)
    if not (header and is_only_row and duration is not None):
        return offset, duration
    length = header.frames / sample_rate
    if "start" not in span.values:
        is_rounded = duration.is_integer() and _TOLERANCE_SECONDS < abs(length - duration) < 1
        return 0.0, None if is_rounded else duration
    # Such times say where the file was cut from a longer recording.
    is_already_cut = (
        span.columns["start"].name.lower() != "offset"
        and length / 2 <= duration <= length + _TOLERANCE_SECONDS
        and offset + duration > length + 2 * _TOLERANCE_SECONDS
    )
    return (0.0, None) if is_already_cut else (offset, duration)


def apply_spans(rows: Sequence[tuple[Utterance, Span]], context: ReadContext) -> list[Utterance]:
    """Sets the offset and duration of one list's utterances, checked against their recordings."""
    paths = [utterance.audio for utterance, span in rows if span.values]
    recordings = dict(zip(paths, context.recordings.of(paths), strict=True))
    row_counts = collections.Counter(paths)
    utterances, overruns = [], []
    for utterance, span in rows:
        if not span.values:
            utterances.append(utterance)
            continue
        probed = recordings[utterance.audio].header
        header = probed if isinstance(probed, Header) and probed.frames else None
        is_only_row = row_counts[utterance.audio] == 1
        if span.columns.keys() == {"start"} and not is_only_row:
            raise UserError(
                f'{utterance.origin}: "{span.columns["start"].name}" has no matching "end" or '
                f'"duration", and {utterance.audio} has several rows: add or rename that column.'
            )
        offset, duration = _convert_span(span, header, is_only_row)
        utterances.append(
            dataclasses.replace(utterance, offset_seconds=offset, duration_seconds=duration)
        )
        if header and offset + (duration or 0) > _WRONG_UNIT_FACTOR * (
            length := header.frames / header.sample_rate
        ):
            overruns.append((utterance, span, length))
    if 2 * len(overruns) > len(paths):
        utterance, span, length = overruns[0]
        values = " and ".join(f'"{span.columns[k].name}" is {v:g}' for k, v in span.values.items())
        raise UserError(
            f"{utterance.origin}: {values}, but {utterance.audio} lasts {length:.2f} s, so the "
            "unit is not seconds: put it in the columns' names, as in start_ms or start_sample."
        )
    return utterances
