"""Transcript normalization that keeps every letter, and counts what it removes or merges."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import regex

from kws_jax.data.text import TAG_UNITS
from kws_jax.data.utterance import Utterance

DEFAULT, VERBATIM = "default", "verbatim"
VERSION_1 = "version_1"
"""The policy of runs stored in format version 1, whose character sets were learned under it."""
Changes = collections.Counter[tuple[str, str]]
"""Occurrences by (original, replacement). An empty replacement is a removal."""

_IDEOGRAPHIC = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]"
UNSPACED_SCRIPT = regex.compile(
    rf"{_IDEOGRAPHIC}|[\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}]"
)
_SPACE_BETWEEN_IDEOGRAPHS = regex.compile(rf"(?<={_IDEOGRAPHIC}) (?={_IDEOGRAPHIC})")

_TAG_UNITS = "".join(TAG_UNITS.values())
_TAG_UNIT = regex.compile(f"([{_TAG_UNITS}])")
_TAG_BODY = r"[\w/*][\w/*:=.' -]{0,39}"
_TAG = regex.compile(rf"<{_TAG_BODY}>|\[{_TAG_BODY}\]|\{{{_TAG_BODY}\}}|\+\+\w+\+\+")
_INVISIBLE = regex.compile(
    rf"(?V1)[[\p{{Cf}}\p{{Cs}}{_TAG_UNITS}]--[\u200b-\u200d\u180e]]"
    r"|(?<![\p{L}\p{M}])[\u200c\u200d]+|[\u200c\u200d]+(?![\p{L}\p{M}])"
)

_PUNCTUATION = r"[[\p{Term}\p{QMark}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Pd}\p{Cc}¡¿…‥•*_~\u200b]--[\s'’‘]]"
# These marks can join the two parts of a word, as in "e-mail", "a.m" or "!kung".
_WORD_INTERNAL_MARKS = frozenset('-‐‑.:!?"*_~־゠')
# Some orthographies and transliterations use these as letters, so they can also end a word.
_POSSIBLE_LETTERS = ":!?*~{}"
_WORD_INITIAL_MARKS = frozenset("!?:")
_LETTER = regex.compile(r"(?V1)[[\p{L}\p{M}\p{N}\p{S}'’‘]--[\s]]")
_MARK_BEFORE_LETTER = regex.compile(rf"[{regex.escape(_POSSIBLE_LETTERS)}](?=\p{{L}})")
_MARK_IN_WORD = regex.compile(rf"(?<=[\p{{L}}\p{{M}}]){_MARK_BEFORE_LETTER.pattern}")

_QUOTED = regex.compile(
    r"(?<![\p{L}\p{M}\p{N}'’‘])(?P<opening>['‘]+)(?=[\p{L}\p{N}])"
    r"(?P<body>(?:[^'‘’\n]|(?<=\p{L})['’](?=\p{L}))+)(?P<closing>['’]+)(?![\p{L}\p{N}])"
)
_EDGE_APOSTROPHE = regex.compile(r"(?<![\p{L}\p{M}])['‘’](?=\p{L})|(?<=[\p{L}\p{M}])['‘’](?!\p{L})")
_DETACHED_APOSTROPHE = regex.compile(r"(?<!\S)['’‘]+(?!\S)")
_MERGED = {"’": "'", "ʼ": "'", "‘": "ʻ", "‐": "-", "‑": "-", "İ": "i"}

_INNER_CAPITAL = regex.compile(r"\p{Ll}\p{M}*\p{Lu}|\p{Lu}{2}\p{Ll}")
_MIN_INNER_CAPITAL_FRACTION = 0.1
_MIN_TURKIC_WORD_FRACTION = 0.02
_MIN_LETTER_USE_FRACTION = 0.2

_STRAY_APOSTROPHE = regex.compile(r"(?<![^\s'])'|'(?![^\s'])")
_BABEL_DESCRIPTION = (
    "; BABEL tags as in ESPnet: each is one unit in training, and is deleted from reference and "
    "hypothesis before scoring; a word outside the pack's lexicon is <unk>"
)


def tidy_spacing(text: str) -> str:
    """Converts `text` to NFC, with single spaces between words."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def make_comparison_key(text: str) -> str:
    """Returns the letters and digits of `text`, for comparing two copies of a transcript."""
    return regex.sub(r"[^\p{L}\p{M}\p{N}]", "", tidy_spacing(text).casefold())


@functools.cache
def _convert_to_word_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in "'’":
        return "'"
    if category[0] in "LMN":
        return character
    return "" if category == "Cf" and character != "\u200b" else " "


def extract_words(text: str) -> str:
    """Returns the lower-case words of `text`. Every symbol or punctuation mark separates two."""
    lower_case = unicodedata.normalize("NFC", text).lower()
    converted = "".join(map(_convert_to_word_character, lower_case))
    return tidy_spacing(_STRAY_APOSTROPHE.sub(" ", converted))


@functools.cache
def _compile_punctuation_run(letter_marks: str) -> regex.Pattern[str]:
    exceptions = f"--[{regex.escape(letter_marks)}]" if letter_marks else ""
    return regex.compile(f"(?V1)[{_PUNCTUATION}{exceptions}]+")


def _find_letter_marks(text: str) -> str:
    """Returns the punctuation marks that the corpus `text` uses as letters."""
    letter_uses = collections.Counter(_MARK_IN_WORD.findall(text))
    letter_uses |= collections.Counter(
        mark for mark in _MARK_BEFORE_LETTER.findall(text) if mark in _WORD_INITIAL_MARKS
    )
    marks = {
        mark
        for mark, count in letter_uses.items()
        if count >= _MIN_LETTER_USE_FRACTION * text.count(mark)
    }
    if text.count(":") > text.count(".") + text.count(","):  # A length mark, as in "ma:".
        marks.add(":")
    unpaired_count = len(_EDGE_APOSTROPHE.findall(_QUOTED.sub(r"\g<body>", text)))
    if unpaired_count and unpaired_count >= len(_QUOTED.findall(text)):
        marks.add("'")
    return "".join(sorted(marks))


@dataclasses.dataclass(frozen=True)
class TextPolicy:
    """How one language's transcripts are normalized. A recognizer's run stores these fields.

    Attributes:
        name: DEFAULT, VERBATIM or VERSION_1. The other fields apply only to DEFAULT.
        keeps_case: whether capitals are distinct letters, as in a transliteration.
        is_turkic: whether the lower case of I is the dotless ı.
        letter_marks: punctuation marks that are letters wherever they stand.
    """

    name: str = DEFAULT
    keeps_case: bool = False
    is_turkic: bool = False
    letter_marks: str = ""

    @classmethod
    def learn(cls, name: str, transcripts: Iterable[str]) -> Self:
        """Infers the orthography's conventions from all of a language's transcripts."""
        if name != DEFAULT:
            return cls(name)
        text = _TAG.sub(" ", unicodedata.normalize("NFC", "\n".join(sorted(set(transcripts)))))
        words = text.split()
        mixed_case_words = [word for word in words if _INNER_CAPITAL.search(word)]
        turkic_count = sum("ı" in word or "İ" in word for word in words)
        return cls(
            name,
            keeps_case=len(set(mixed_case_words)) > 1
            and len(mixed_case_words) >= _MIN_INNER_CAPITAL_FRACTION * len(words),
            is_turkic=turkic_count > _MIN_TURKIC_WORD_FRACTION * len(words),
            letter_marks=_find_letter_marks(UNSPACED_SCRIPT.sub(" ", text)),
        )

    def normalize(self, text: str, changes: Changes | None = None) -> str:
        """Returns the normalized `text`, and adds what was removed or merged to `changes`."""
        changes = Changes() if changes is None else changes
        text = unicodedata.normalize("NFC", text)
        if self.name == VERSION_1:
            return extract_words(text)
        if self.name == VERBATIM:
            return tidy_spacing(_remove_matches(_TAG_UNIT, "", text, changes))
        text = _remove_matches(_INVISIBLE, "", text, changes)
        text = _remove_matches(_TAG, " ", text, changes)
        text = self._remove_punctuation(self._remove_single_quotes(text, changes), changes)
        text = tidy_spacing(_remove_matches(_DETACHED_APOSTROPHE, "", text, changes))
        text = _remove_matches(_SPACE_BETWEEN_IDEOGRAPHS, "", text, changes)
        return tidy_spacing(self._merge_characters(text, changes))

    def normalize_tagged(self, tagged_text: str) -> str:
        """Normalizes the words of a BABEL transcript, and keeps the tag units between them."""
        parts = _TAG_UNIT.split(tagged_text)
        parts[::2] = map(self.normalize, parts[::2])
        return tidy_spacing(" ".join(parts))

    def normalize_token(self, token: str, characters: str) -> str:
        """Converts a language model's token, or returns "" if no transcript can hold it.

        Args:
            token: a word or a character. With its punctuation, "no." is not the word "no".
            characters: the recognizer's characters, which may include marks inside words.
        """
        if len(token) == 1 and token in characters:
            return token
        changes = Changes()
        normalized = self.normalize(token, changes)
        has_removals = any(not replacement for _, replacement in changes)
        if self.name == VERSION_1:
            has_removals = " " in self.normalize(f"a{token}a")
        return "" if has_removals else normalized

    def _remove_single_quotes(self, text: str, changes: Changes) -> str:
        def replace(match: regex.Match[str]) -> str:
            is_ambiguous = match["opening"] == "'" and _LETTER.match(match["body"][-1])
            if is_ambiguous and "'" in self.letter_marks:
                return match[0]
            changes.update((mark, "") for mark in match["opening"] + match["closing"])
            return f" {match['body']} "

        return _QUOTED.sub(replace, text)

    def _remove_punctuation(self, text: str, changes: Changes) -> str:
        def replace(match: regex.Match[str]) -> str:
            marks = match[0]
            start, end = match.span()
            before, after = text[max(start - 1, 0) : start], text[end : end + 1]
            if UNSPACED_SCRIPT.search(before + after):
                changes.update((mark, "") for mark in marks)
                return ""
            is_in_number = marks == "," and before.isdigit() and after.isdigit()
            if is_in_number or (
                marks in _WORD_INTERNAL_MARKS and _LETTER.match(before) and _LETTER.match(after)
            ):
                return marks
            changes.update((mark, "") for mark in marks)
            return " "

        return _compile_punctuation_run(self.letter_marks).sub(replace, text)

    def _merge_characters(self, text: str, changes: Changes) -> str:
        replacements = _MERGED | ({"I": "ı"} if self.is_turkic else {})
        for character in set(text):
            if self.keeps_case and character.isupper():
                continue
            if (replacement := replacements.get(character, character.lower())) != character:
                changes[character, replacement] += text.count(character)
            if character in replacements:
                text = text.replace(character, replacement)
        return text if self.keeps_case else text.lower()

    def describe(self, has_babel_tags: bool = False) -> str:
        """States what an error rate under this policy counts."""
        if self.name == VERBATIM:
            rules = ["as written"]
        elif self.name == VERSION_1:
            rules = [
                "lower case",
                "punctuation and symbols become spaces, except an apostrophe inside a word",
                "combining marks and digits are kept",
            ]
        else:
            lower_case = "Turkic lower case" if self.is_turkic else "lower case"
            rules = [
                "case is kept" if self.keeps_case else lower_case,
                "sentence punctuation and tags are removed",
                *([f"{' '.join(self.letter_marks)} count as letters"] if self.letter_marks else []),
            ]
        description = "; ".join(["NFC", *rules, "characters are code points, spaces included"])
        return description + (_BABEL_DESCRIPTION if has_babel_tags else "")


def describe_text_policies(
    policies: Mapping[str, TextPolicy], utterances: Sequence[Utterance]
) -> str:
    """States what an error rate on `utterances` counts, from the policy of each language."""
    has_babel_tags = any(utterance.tagged is not None for utterance in utterances)
    descriptions = {name: policy.describe(has_babel_tags) for name, policy in policies.items()}
    if len(distinct := set(descriptions.values())) == 1:
        return distinct.pop()
    return ". ".join(f"{language}: {text}" for language, text in descriptions.items())


def _remove_matches(
    pattern: regex.Pattern[str], replacement: str, text: str, changes: Changes
) -> str:
    def replace(match: regex.Match[str]) -> str:
        changes[match[0], ""] += 1
        return replacement

    return pattern.sub(replace, text)
