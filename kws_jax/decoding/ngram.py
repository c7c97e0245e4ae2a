"""A back-off n-gram model, and its ARPA file."""

import dataclasses
import functools
import gzip
import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kws_jax.errors import UserError

START, END, UNKNOWN, SPACE = "<s>", "</s>", "<unk>", "<space>"
MOST_NGRAMS = 20_000_000
Tokens = tuple[str, ...]
_LN_10 = math.log(10)
_NEVER = -99  # ARPA's log10 of zero.
_HEADER_BYTES = 2**16
_SPECIAL_TOKENS = START, END, UNKNOWN, SPACE
# What other toolkits' character models put between words.
_WORD_SEPARATORS = "|", "▁", "<sp>", "<spc>", "[space]", "_"


@dataclasses.dataclass(frozen=True)
class NgramModel:
    entries: dict[Tokens, tuple[float, float]]
    """Each n-gram's log probability and log back-off weight, in nats."""
    dropped_count: int = 0
    """How many of its file's n-grams have a token that no transcript can hold."""

    @functools.cached_property
    def order(self) -> int:
        return max(map(len, self.entries))

    @functools.cached_property
    def vocabulary(self) -> dict[str, float]:
        """The unigrams' log probabilities, without the special tokens."""
        unigrams = {key[0]: value[0] for key, value in self.entries.items() if len(key) == 1}
        return {t: score for t, score in unigrams.items() if t not in (START, END, UNKNOWN)}

    @functools.cached_property
    def unit(self) -> str:
        is_spelt = SPACE in self.vocabulary or all(len(token) == 1 for token in self.vocabulary)
        return "character" if is_spelt else "word"

    @functools.cached_property
    def _rarest(self) -> float:
        return min(self.vocabulary.values())

    def advance(self, context: Tokens, token: str) -> tuple[Tokens, float]:
        """(the next context, log p(token | context)).

        A file with no use for unknown tokens gives them no chance; here they get the rarest one's.
        """
        entries, backed_off = self.entries, 0.0
        is_known = (token,) in entries
        key = (*context, token if is_known else UNKNOWN)
        while key and key not in entries:
            backed_off += entries.get(key[:-1], (0.0, 0.0))[1]
            key = key[1:]
        score = entries[key][0] if key else -math.inf
        if not is_known and score <= _NEVER * _LN_10:
            score = self._rarest
        return key[len(key) == self.order :], backed_off + score

    def arpa(self) -> str:
        sections: list[list[str]] = [[] for _ in range(self.order)]
        for key, (score, back_off) in self.entries.items():
            line = f"{max(score / _LN_10, _NEVER):.6f}\t{' '.join(key)}"
            sections[len(key) - 1].append(line + f"\t{back_off / _LN_10:.6f}" * bool(back_off))
        lines = ["\\data\\", *(f"ngram {n}={len(part)}" for n, part in enumerate(sections, 1))]
        for n, part in enumerate(sections, 1):
            lines += ["", f"\\{n}-grams:", *part]
        return "\n".join([*lines, "", "\\end\\", ""])


def _ngrams(lines: Iterable[bytes], path: Path, promised: int) -> Iterator[tuple]:
    """Each n-gram's tokens, log probability and log back-off weight."""
    token, order, ngram_count = functools.cache(bytes.decode), 0, 0
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if section := fields and re.fullmatch(rb"\\(\d+)-grams:|\\end\\", fields[0], re.I):
            order = int(section[1] or 0)
        elif fields and order:
            try:
                score, *back_off = map(float, [fields[0], *fields[order + 1 :]])
                if (
                    len(fields) <= order
                    or len(back_off) > 1
                    or not score + sum(back_off) < math.inf
                ):
                    raise ValueError
                tokens = tuple(map(token, fields[1 : order + 1]))
            except UnicodeDecodeError as error:
                raise UserError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
            except ValueError as error:
                raise UserError(f"{path}:{number}: this is not a line of {order}-grams.") from error
            yield tokens, max(score, _NEVER) * _LN_10, sum(back_off) * _LN_10
            if (ngram_count := ngram_count + 1) > promised:
                break
    if ngram_count != promised or order:
        raise UserError(f"{path} is cut short, or does not hold the {promised} n-grams it states.")


def _find_word_separator(tokens: Iterable[str], characters: str) -> str | None:
    """Returns the token that stands for the space, if `tokens` are those of a character model."""
    tokens = {token.lower() for token in tokens} - {START, END, UNKNOWN}
    if SPACE in tokens:
        return None
    for separator in _WORD_SEPARATORS:
        is_letter = separator in characters
        if separator in tokens and not is_letter:
            others = (token for token in tokens - {separator} if not token.startswith(("<", "[")))
            return separator if all(len(token) == 1 for token in others) else None
    return None


def _collect_entries(
    ngrams: Iterator[tuple], normalize_token: Callable[[str], str] | None, characters: str
) -> NgramModel:
    head = []
    for ngram in ngrams:  # The unigrams come first, and show how the space is spelled.
        head.append(ngram)
        if len(ngram[0]) > 1:
            break
    separator = _find_word_separator((ngram[0][0] for ngram in head), characters)

    @functools.cache
    def convert_token(token: str) -> str:
        if normalize_token is None:
            return token
        if token.lower() in _SPECIAL_TOKENS:
            return token.lower()
        return SPACE if token.lower() == separator else normalize_token(token)

    entries: dict[Tokens, tuple[float, float]] = {}
    dropped_count = 0
    for tokens, *scores in itertools.chain(head, ngrams):
        if all(key := tuple(map(convert_token, tokens))):
            entries[key] = max(tuple(scores), entries.get(key, (-math.inf, 0.0)))
        else:
            dropped_count += 1
    return NgramModel(entries, dropped_count)


def read_arpa(
    path: Path, normalize_token: Callable[[str], str] | None = None, characters: str = ""
) -> NgramModel:
    """Reads an ARPA file. Tokens that become equal keep the likelier one's scores.

    Args:
        path: the file, which may be gzipped.
        normalize_token: converts another toolkit's token, or returns "" to drop its n-grams.
            None reads the tokens as they are.
        characters: the recognizer's characters, none of which can stand for the space.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            counts = re.findall(rb"(?im)^\s*ngram\s+\d+\s*=\s*(\d+)", file.read(_HEADER_BYTES))
            if not (promised := sum(map(int, counts))):
                raise UserError(f"{path} is not an ARPA file in UTF-8: it has no n-gram counts.")
            if promised > MOST_NGRAMS:
                raise UserError(f"{path} has {promised:,} n-grams: prune it to {MOST_NGRAMS:,}.")
            file.seek(0)
            model = _collect_entries(_ngrams(file, path, promised), normalize_token, characters)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from error
    if not model.vocabulary:
        raise UserError(f"{path} has no words.")
    return model
