"""The classes of a keyword model."""

import collections
import dataclasses
import difflib
import functools
from collections.abc import Iterable

from kws_jax.data.text import listed_names, tidy_label
from kws_jax.errors import UserError

UNKNOWN, SILENCE = "_unknown_", "_silence_"
MAX_WORDS = 50_000
TEN_COMMANDS = {"yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go"}


@functools.cache
def word_key(word: str) -> str:
    """Yes and yes are one word."""
    return tidy_label(word).casefold()


def are_the_ten_commands(words: Iterable[str]) -> bool:
    """Whether these are the keywords of Speech Commands' 12-class protocol."""
    return set(map(word_key, words)) - {UNKNOWN, SILENCE} == TEN_COMMANDS


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Class i is `words[i]`."""

    words: tuple[str, ...]

    @classmethod
    def learn(
        cls, spoken: Iterable[str], keywords: str, size: int | None, detects: bool = False
    ) -> "Vocabulary":
        """From the word of each training clip: the `keywords`, the `size` commonest, or all."""
        spellings = collections.Counter(filter(None, spoken))
        counts: collections.Counter[str] = collections.Counter()
        spelling = {}
        for word, count in sorted(spellings.items()):
            counts[word_key(word)] += count
            spelling[word_key(word)] = word
        if not (keywords or size) and 2 * list(counts.values()).count(1) > counts.total():
            raise UserError(
                "Most training clips have a label of their own, as transcripts do. A keyword model "
                "needs several clips of each word; darts_asr.py is the config for transcripts."
            )
        if size and size > len(counts):
            raise UserError(f"data.vocabulary_size is {size}, but there are {len(counts)} words.")
        wanted = {word_key(word) for word in listed_names(keywords)} - {UNKNOWN, SILENCE}
        if missing := sorted(wanted - counts.keys()):
            close = difflib.get_close_matches(missing[0], counts, n=5, cutoff=0)
            raise UserError(
                f"data.words names {missing[0]!r}, which no training clip says. "
                f"The closest words are: {', '.join(close)}."
            )
        keys = sorted(wanted or (key for key, _ in counts.most_common(size)))
        if len(keys) > MAX_WORDS:
            raise UserError(
                f"There are {len(keys):,} labels, and the limit is {MAX_WORDS:,}: "
                "choose some with data.words or data.vocabulary_size."
            )
        words = [spelling[key] for key in keys]
        if detects:
            words = [spelling[key] for key in keys if key not in (UNKNOWN, SILENCE)]
            words += [UNKNOWN, SILENCE] * bool(words)
        elif wanted:
            words += [UNKNOWN] * bool(counts.keys() - wanted - {SILENCE}) + [SILENCE]
        if len(words) < 2:
            raise UserError(
                f"A keyword model needs two words, and the training clips have {len(words)}. "
                "To tell one word from silence, name it in data.words."
            )
        return cls(tuple(words))

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        return {word_key(word): index for index, word in enumerate(self.words)}

    def index(self, word: str) -> int | None:
        """The word's own class, or else the unknown class if there is one."""
        return self._classes.get(word_key(word), self._classes.get(UNKNOWN)) if word else None

    def name(self, word: str) -> str:
        """The name of the word's class, or the word itself if it has none."""
        return word if (index := self.index(word)) is None else self.words[index]

    @property
    def keywords(self) -> list[str]:
        return [word for word in self.words if word not in (UNKNOWN, SILENCE)]

    @property
    def is_twelve_classes(self) -> bool:
        return len(self.words) == 12 and are_the_ten_commands(self.words)
