"""Reading and formatting text, and the character set that maps characters to CTC labels."""

import dataclasses
import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kws_jax.errors import UserError

BLANK = 0
# Private-use characters, which every text policy removes from transcripts.
TAG_UNITS = {
    tag: chr(0xE000 + index)
    for index, tag in enumerate(("<unk>", "<hes>", "<noise>", "<v-noise>", "<silence>"))
}
MAX_LINE_CHARACTERS = 1_000_000
MAX_CHARACTERS = 20_000

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_UNSAFE_IN_FILE_NAME = re.compile(r"[\x00-\x1f/\\]")
_MAX_FILE_NAME_BYTES = 200


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. Its spaces stay: a tab may mark a column."""
    not_utf8 = f'{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, ended in enumerate(lines, 1):
                if "\0" in ended:  # As in UTF-16 without a byte-order mark.
                    raise UserError(not_utf8)
                if len(line := ended.rstrip("\n")) > MAX_LINE_CHARACTERS:
                    limit = f"{MAX_LINE_CHARACTERS:,} characters"
                    raise UserError(f"{path}:{number}: the line is over the limit of {limit}.")
                if line.strip():
                    yield number, line
    except UnicodeDecodeError as error:
        raise UserError(not_utf8) from error


def listed_names(text: str) -> list[str]:
    """The distinct names in a setting such as "de, nl", sorted."""
    return sorted({name.strip() for name in text.split(",")} - {""})


def tidy_label(label: str) -> str:
    """NFC, since macOS stores folder names decomposed, and on one line."""
    readable = label.encode(errors="replace").decode()  # A file name may hold stray bytes.
    return " ".join(unicodedata.normalize("NFC", readable).split())


def escape_control_characters(text: str) -> str:
    """Replaces tabs, newlines and other control characters with their escape sequences."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_file_name(name: str) -> str:
    """Converts text from a corpus into one path component of bounded length."""
    escaped = _UNSAFE_IN_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)
    if len(encoded := escaped.encode(errors="replace")) <= _MAX_FILE_NAME_BYTES:
        return escaped
    return f"{escaped[:32]}-{hashlib.sha256(encoded).hexdigest()[:16]}"


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Joins the first `max_count` names with commas, and counts the rest."""
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Returns, for example, "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclasses.dataclass(frozen=True)
class CharacterSet:
    """Label i + 1 is `characters[i]`; label 0 is the CTC blank."""

    characters: str

    @classmethod
    def learn(cls, transcripts: Iterable[str]) -> "CharacterSet":
        if len(found := set().union(*transcripts)) > MAX_CHARACTERS:
            raise UserError(
                f"The transcripts have {len(found):,} different characters, "
                f"and the limit is {MAX_CHARACTERS:,}."
            )
        return cls("".join(sorted(found)))

    @functools.cached_property
    def tag_labels(self) -> list[int]:
        return list(self.encode("".join(TAG_UNITS.values())))

    @functools.cached_property
    def _labels(self) -> dict[str, int]:
        return {character: label for label, character in enumerate(self.characters, 1)}

    def encode(self, text: str) -> tuple[int, ...]:
        """The labels of `text`, less any character that is not in the set."""
        return tuple(self._labels[character] for character in text if character in self._labels)

    def decode(self, labels: Iterable[int]) -> str:
        return "".join(self.characters[label - 1] for label in labels)
