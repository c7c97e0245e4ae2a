"""`data.pattern`: fields in the paths of audio files, such as {label}_{speaker}_{index}.wav."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from kws_jax.data.layouts.context import ReadContext, normalize_speaker, parse_nohash_speaker
from kws_jax.data.layouts.directory import Directory, strip_audio_extension
from kws_jax.data.layouts.parts import is_split_name
from kws_jax.data.layouts.rows import group_by_split
from kws_jax.data.text import format_count, tidy_label
from kws_jax.data.utterance import UNSPLIT, Listing, Utterance
from kws_jax.errors import UserError

_PLACEHOLDER = re.compile(r"\{([a-z_][a-z0-9_]*)\}|\*")
_USED_FIELDS = "label", "text", "speaker", "language", "split"
_MAX_PLACEHOLDERS = 8  # Matching backtracks over each.
_FIELD_SEPARATOR = re.compile(r"[_-]")


class PathPattern:
    """Matches the end of a path, ignoring letter case, Unicode form and the audio extension."""

    def __init__(self, pattern: str) -> None:
        self.text = pattern
        body = unicodedata.normalize("NFC", pattern.replace("\\", "/"))
        pieces = _PLACEHOLDER.split(strip_audio_extension(body.removeprefix("./")))
        self._literals, self._placeholders = pieces[::2], pieces[1::2]
        self.fields = list(dict.fromkeys(filter(None, self._placeholders)))
        if not set(self.fields) & set(_USED_FIELDS) or re.search("[{}]", "".join(self._literals)):
            raise UserError(
                f"data.pattern={pattern} needs one of the fields "
                f"{', '.join(f'{{{name}}}' for name in _USED_FIELDS)}, in lower case."
            )
        if len(self._placeholders) > _MAX_PLACEHOLDERS or "" in self._literals[1:-1]:
            raise UserError(
                f"data.pattern={pattern} may have up to {_MAX_PLACEHOLDERS} fields, "
                "with text between each two."
            )
        self._depth = body.removeprefix("./").count("/") + 1
        self._greedy, self._lazy = self._compile("+"), self._compile("+?")

    def _compile(self, quantifier: str) -> re.Pattern[str]:
        parts, seen = [re.escape(self._literals[0])], set()
        for name, literal in zip(self._placeholders, self._literals[1:], strict=True):
            if not name:
                parts.append(f"[^/]{quantifier.replace('+', '*')}")
            else:
                parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]{quantifier})")
            seen.add(name)
            parts.append(re.escape(literal))
        return re.compile("".join(parts), re.IGNORECASE)

    @property
    def has_target(self) -> bool:
        return "label" in self.fields or "text" in self.fields

    def match(self, path: Path, is_greedy: bool = True) -> dict[str, str] | None:
        """Returns the fields in `path`. If `is_greedy`, earlier ones take any extra separators."""
        tail = strip_audio_extension("/".join(path.absolute().parts[-self._depth :]))
        expression = self._greedy if is_greedy else self._lazy
        match = expression.fullmatch(unicodedata.normalize("NFC", tail))
        return match.groupdict() if match else None


def _set_fields(utterance: Utterance, fields: dict[str, str]) -> Utterance:
    label = tidy_label(fields.get("label", "")) or utterance.label
    return dataclasses.replace(
        utterance,
        text=fields.get("text", "").replace("_", " ") or utterance.text or label or "",
        label=label,
        speaker=normalize_speaker(fields.get("speaker", "")) or utterance.speaker,
        language=fields.get("language", "").lower() or utterance.language,
    )


def apply_pattern(listing: Listing, context: ReadContext) -> Listing:
    """Sets the fields that `context.pattern` finds in each utterance's path."""
    pattern = PathPattern(context.pattern)
    fields = {path: pattern.match(path) for path in {u.audio for u in listing.utterances}}
    if not any(fields.values()):
        example = f", such as {min(fields)}" if fields else ""
        raise UserError(f"data.pattern={pattern.text} matches no audio file{example}.")
    if unmatched := sorted(path for path, values in fields.items() if not values):
        context.log.notes.append(
            f"data.pattern does not match {format_count(len(unmatched), 'listed file')}, "
            f"such as {unmatched[0]}"
        )

    def get_used_values(values: dict[str, str] | None) -> list[str | None]:
        return [(values or {}).get(field) for field in _USED_FIELDS]

    if ambiguous := sorted(
        path
        for path, values in fields.items()
        if get_used_values(values) != get_used_values(pattern.match(path, is_greedy=False))
    ):
        context.log.notes.append(
            f"data.pattern fits {format_count(len(ambiguous), 'file')} in two ways, so earlier "
            f"fields take the extra separators: {ambiguous[0].name} gives {fields[ambiguous[0]]}"
        )
    splits = {
        split: [_set_fields(utterance, fields[utterance.audio] or {}) for utterance in utterances]
        for split, utterances in listing.splits.items()
    }
    if "split" in pattern.fields:
        utterances = [utterance for members in splits.values() for utterance in members]
        values = [(fields[utterance.audio] or {}).get("split", "") for utterance in utterances]
        splits = group_by_split(utterances, values, context)
    return dataclasses.replace(listing, splits=splits)


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(context.pattern) and PathPattern(context.pattern).has_target


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    """Lists the matching files, for `apply_pattern`. Directories named for splits state them."""
    pattern, paths = PathPattern(context.pattern), list(directory.iterate_audio_paths())
    context.log.unused_reasons[directory.path] = "not matched by data.pattern"
    if not (matching_paths := [path for path in paths if pattern.match(path)]):
        example = f", such as {paths[0]}" if paths else ""
        raise UserError(f"data.pattern={pattern.text} matches no audio file{example}.")
    utterances = [
        Utterance(path, "", "", speaker=parse_nohash_speaker(path.name)) for path in matching_paths
    ]
    values = [
        next(filter(is_split_name, path.relative_to(directory.path).parts[:-1]), "")
        for path in matching_paths
    ]
    if all(values) and len(set(values)) > 1:
        return Listing(group_by_split(utterances, values, context))
    return Listing({UNSPLIT: utterances})


def split_name_fields(paths: Sequence[Path]) -> list[list[str]]:
    """Splits file names at _ and -. Returns [field][file], or [] unless all split alike."""
    rows = [_FIELD_SEPARATOR.split(strip_audio_extension(path.name)) for path in paths]
    widths = collections.Counter(map(len, rows))
    width, count = widths.most_common(1)[0] if rows else (0, 0)
    if width < 2 or count < 0.9 * len(rows):
        return []
    return [list(column) for column in zip(*(r for r in rows if len(r) == width), strict=True)]


def is_category_field(values: Sequence[str]) -> bool:
    """Whether a field has several values that recur, as labels and speakers do."""
    return 1 < len(set(values)) <= len(values) / 2


def suggest_pattern(path: Path) -> str:
    """Returns a pattern that takes the first field of this file's name for its label."""
    stem = strip_audio_extension(path.name)
    separators = _FIELD_SEPARATOR.findall(stem)
    leading_names = ["{label}", "{speaker}", *["*"] * len(separators)]
    names = [*leading_names[: len(separators)], "{index}"]
    fields = zip(names, [*separators, path.name[len(stem) :]], strict=True)
    return "".join(name + separator for name, separator in fields) if separators else "{label}"
