"""The records that every corpus layout is read into."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

SPLITS = ("train", "dev", "test")
UNSPLIT = "all"
TOO_LONG = "too long"
"""The one problem that is a setting's doing, and no fault in the corpus."""
SPLIT_OF_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclasses.dataclass(frozen=True, slots=True)
class Utterance:
    audio: Path
    text: str
    """The transcript: as written in a Listing, and normalized in a Corpus."""
    origin: str
    """Where it is listed, as file:line, for messages; empty if it was found in a folder."""
    offset_seconds: float = 0.0
    duration_seconds: float | None = None
    """None runs to the end of the recording."""
    speaker: str | None = None
    label: str | None = None
    """A keyword as the corpus spells it. Normalising would make one word of C and C++."""
    language: str = ""
    """As its corpus states it, or else the name of the corpus's folder."""
    channel: int | None = None
    """Counted from 0. None is the mean of all."""
    tagged: str | None = None
    """The transcript with a character for each tag, in a corpus that has tags."""

    @property
    def word(self) -> str:
        return self.label or self.text

    @property
    def target(self) -> str:
        """What a recogniser is trained to spell."""
        return self.tagged or self.text


def get_speaker_names(utterances: Sequence[Utterance]) -> list[str | None]:
    """Prefixes each name with its language if there are several, since IDs repeat across them."""
    is_multilingual = len({u.language for u in utterances if u.speaker}) > 1
    return [
        f"{u.language}/{u.speaker}" if u.speaker and is_multilingual else u.speaker
        for u in utterances
    ]


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a layout's reader finds."""

    splits: dict[str, list[Utterance]]
    """By the names in SPLITS, or all under UNSPLIT."""
    noise: tuple[Path, ...] = ()
    """Recordings of background noise."""
    notes: tuple[str, ...] = ()
    """What the run should say about how the corpus was read."""
    test_source: str = "the corpus's own"
    layout: str = ""

    @property
    def utterances(self) -> list[Utterance]:
        return [utterance for part in self.splits.values() for utterance in part]

    def with_notes(self, *notes: str) -> "Listing":
        return dataclasses.replace(self, notes=(*self.notes, *notes))


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """Why an utterance could not be used."""

    utterance: Utterance
    reason: str
    """One of a few fixed phrases, so that problems can be counted."""
    detail: str = ""

    def __str__(self) -> str:
        parts = self.utterance.origin, str(self.utterance.audio), self.detail or self.reason
        return ": ".join(filter(None, parts))

    def row(self) -> dict[str, str]:
        place = {"origin": self.utterance.origin, "audio": str(self.utterance.audio)}
        return {**place, "reason": self.reason, "detail": self.detail}
