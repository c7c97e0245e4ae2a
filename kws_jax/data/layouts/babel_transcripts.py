"""Parses BABEL transcripts into segments, with tags treated as in ESPnet's and Kaldi's recipes."""

import collections
import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from kws_jax.data.layouts.directory import make_name_key
from kws_jax.data.text import TAG_UNITS, read_lines

_TIMESTAMP = re.compile(r"\s*\[\s*(\d{1,9}(?:\.\d*)?)\s*\]\s*")
_TOKEN = re.compile(r"<[^<>\s]+>|\(\(\)\)|[^\s<]+")
_TAGS = {
    "<no-speech>": "<silence>",
    **dict.fromkeys(("<breath>", "<cough>", "<lipsmack>", "<laugh>"), "<v-noise>"),
    **dict.fromkeys(("<click>", "<ring>", "<dtmf>", "<int>"), "<noise>"),
    **{tag: tag for tag in TAG_UNITS},
}
_REMOVED_TOKENS = "<sta>", "<male-to-female>", "<female-to-male>", "~"
_EDGE_MARKS = "-*~"
_SPELLING_MARKUP = re.compile(r"[_/]")  # As in "b_c" and "/x/".
_UNITS = frozenset(TAG_UNITS.values())
_NON_SPEECH_UNITS = _UNITS - {TAG_UNITS["<hes>"]}
_UNTIMED_TEXT = "stretches of text without a time at each end"


class TranscriptSegment(NamedTuple):
    line_number: int
    start: float
    end: float
    text: str
    tagged_text: str


def _is_in_lexicon(word: str, lexicon: Collection[str]) -> bool:
    """Also tries the word without the marks of a fragment or a mispronunciation at its ends."""
    while word and word not in lexicon:
        if word[-1] not in _EDGE_MARKS and word[0] not in _EDGE_MARKS:
            return False
        word = word[:-1] if word[-1] in _EDGE_MARKS else word[1:]
    return bool(word)


class TranscriptParser:
    """Parses one pack's transcripts, and counts what it leaves out."""

    def __init__(self, lexicon_path: Path | None) -> None:
        lines = read_lines(lexicon_path) if lexicon_path else ()
        self._lexicon = {make_name_key(line.split()[0]) for _, line in lines}
        self._convert_token = functools.cache(self._convert_uncached_token)
        self.left_out_counts: collections.Counter[str] = collections.Counter()

    def _convert_uncached_token(self, token: str) -> str:
        key = make_name_key(token)
        if key in _REMOVED_TOKENS:
            return ""
        if key.startswith("<") or key == "(())":
            return TAG_UNITS[_TAGS.get(key, "<unk>")]
        if self._lexicon and not _is_in_lexicon(key, self._lexicon):
            return TAG_UNITS["<unk>"]
        return _SPELLING_MARKUP.sub(" ", token).strip(f"{_EDGE_MARKS} ")

    def parse(self, path: Path) -> Iterator[TranscriptSegment]:
        start, first_line_number, tokens = None, 0, list[str]()
        for line_number, line in read_lines(path):
            if not (timestamp := _TIMESTAMP.fullmatch(line)):
                first_line_number = first_line_number if tokens else line_number
                tokens += _TOKEN.findall(line)
                continue
            end = float(timestamp[1])
            units = list(filter(None, map(self._convert_token, tokens)))
            if tokens and start is None:
                self.left_out_counts[_UNTIMED_TEXT] += 1
            elif start is not None and not _NON_SPEECH_UNITS.issuperset(units):
                text = " ".join(unit for unit in units if unit not in _UNITS)
                yield TranscriptSegment(first_line_number, start, end, text, " ".join(units))
            elif tokens:
                self.left_out_counts["segments of only noise, silence or unknown words"] += 1
            start, tokens = end, []
        if tokens:
            self.left_out_counts[_UNTIMED_TEXT] += 1
