"""`data.negatives`: speech and noise that holds no keyword, as long stretches of audio."""

import dataclasses
import hashlib
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from kws_jax.data.accounting import CorpusAccounting, find_unused_audio
from kws_jax.data.audio import BadAudio, Header
from kws_jax.data.audio_index import AudioIndex, AudioSpan, RunAudio, identify_audio
from kws_jax.data.clips import HELD_BYTES, Clip, load_clips, segment_of
from kws_jax.data.layouts.directory import Directory, is_audio_name
from kws_jax.data.layouts.registry import NoLayoutError
from kws_jax.data.recordings import Recordings
from kws_jax.data.source import Source, read_source
from kws_jax.data.splits import split_by_duration
from kws_jax.data.text import format_count, listed_names
from kws_jax.data.text_policy import UNSPACED_SCRIPT, VERBATIM, extract_words
from kws_jax.data.utterance import SPLITS, Problem, Utterance
from kws_jax.errors import UserError
from kws_jax.storage import expand_home

logger = logging.getLogger("kws_jax")
_PIECE_SECONDS = 10
# A rate of false accepts takes far more audio to measure than a corpus's own dev split has.
_SHARES = {"train": 0.7, "dev": 0.2, "test": 0.1}


class Tape:
    """Clips, end to end."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips, self.unreadable = clips, set[int]()
        self._starts = np.cumsum([0, *(clip.sample_count for clip in clips)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _samples(self, index: int) -> np.ndarray:
        if not isinstance(samples := self._clips[index].read(), Problem):
            return samples
        if index not in self.unreadable:
            self.unreadable.add(index)
            logger.warning("A negative is left out: %s.", samples)
        return np.zeros(0, np.float32)

    def blocks(self, start: int = 0, count: float = math.inf) -> Iterator[np.ndarray]:
        """All that can be read from sample `start` on, up to `count` samples."""
        first = int(np.searchsorted(self._starts, start, "right")) - 1
        for index in range(first, len(self._clips)):
            if (room := start + count - self._starts[index]) <= 0:
                return
            samples = self._samples(index)
            yield samples[max(start - self._starts[index], 0) : int(min(room, len(samples)))]

    def read(self, start: int, count: int) -> np.ndarray:
        """With silence for what is not there."""
        lead = np.zeros(max(-start, 0), np.float32)
        found = np.concatenate([lead, *self.blocks(max(start, 0), count - len(lead))])
        return np.pad(found, (0, count - len(found)))


@dataclasses.dataclass(frozen=True)
class Negatives:
    clips: list[Clip]
    splits: dict[str, list[Clip]]
    with_keyword: int
    """How many utterances are left out because they hold a keyword."""
    problems: list[Problem]
    fingerprint: str
    spans: dict[Clip, AudioSpan | None]
    notes: tuple[str, ...]

    def hours(self, split: str) -> float:
        return sum(clip.seconds for clip in self.splits[split]) / 3600

    @property
    def audio(self) -> RunAudio:
        spans = {split: map(self.spans.get, clips) for split, clips in self.splits.items()}
        return RunAudio(**{split: AudioIndex(members) for split, members in spans.items()})

    def select_clips(self, clips: Sequence[Clip], excluded: AudioIndex) -> list[Clip]:
        return [clip for clip in clips if self.spans[clip] not in excluded]

    def separate_from(self, corpus_audio: RunAudio) -> "Negatives":
        """Removes each clip whose audio is in another split, here or in the keyword corpus."""
        train = self.select_clips(self.splits["train"], corpus_audio.dev | corpus_audio.test)
        used, splits = corpus_audio.train, {"train": train}
        for previous, split in itertools.pairwise(SPLITS):
            used |= AudioIndex(map(self.spans.get, splits[previous]))
            splits[split] = self.select_clips(self.splits[split], used)
        notes = self.notes
        if removed_count := len(self.clips) - sum(map(len, splits.values())):
            reason = "the same audio is in another split"
            notes = (*notes, f"{format_count(removed_count, 'segment')} left out ({reason})")
        return dataclasses.replace(self, splits=splits, notes=notes)


def listed_corpora(setting: str) -> list[str]:
    return [setting] if setting and expand_home(setting).exists() else listed_names(setting)


def _compile_keyword_pattern(keywords: Iterable[str]) -> regex.Pattern[str]:
    def match_whole_word(word: str) -> str:
        literal = regex.escape(word)
        return literal if UNSPACED_SCRIPT.search(word) else rf"(?<![^\s']){literal}(?![^\s'])"

    words = filter(None, map(extract_words, keywords))
    return regex.compile("|".join(map(match_whole_word, words)) or "(?!)")


def _list_utterances(name: str) -> tuple[list[Utterance], list[str]]:
    """Returns (the utterances, notes). Without transcripts, a file's directory names its word."""
    if is_audio_name((path := expand_home(name)).name):
        return [Utterance(path, "", "")], []
    try:
        contents = read_source(Source(name, text_policy=VERBATIM, is_negatives=True))
    except NoLayoutError:
        root = Directory(path)
        if not (paths := list(root.iterate_audio_paths())):
            raise UserError(
                f"There are no recordings in {name}, which is given as negatives."
            ) from None
        utterances = [Utterance(p, p.parent.name if p.parent != path else "", "") for p in paths]
        note = f"{name} has no transcripts that can be read, so it is not checked for keywords"
        return utterances, [note, *CorpusAccounting(find_unused_audio(root, paths, {})).describe()]
    accounting = contents.compute_accounting(contents.utterances)
    return contents.utterances, [*contents.notes, *accounting.describe()]


def _pieces(utterance: Utterance, header: Header | BadAudio) -> Iterator[Utterance]:
    """A fault is left for loading to report. Silence is none here, so a piece has no text."""
    whole = dataclasses.replace(utterance, text="", label=None, tagged=None)
    try:
        if isinstance(header, BadAudio):
            raise header
        frames, rate = header.span(segment_of(whole), math.inf), header.sample_rate
    except BadAudio:
        yield whole
        return
    count = math.ceil(len(frames) / (_PIECE_SECONDS * rate))
    for start, stop in itertools.pairwise(np.linspace(frames.start, frames.stop, count + 1) // 1):
        offset, duration = float(start / rate), (stop - start) / rate
        yield dataclasses.replace(whole, offset_seconds=offset, duration_seconds=duration)


def read_negatives(setting: str, keywords: Iterable[str], sample_rate: int) -> Negatives:
    """Each corpus is split on its own, whatever splits it has."""
    pattern, corpora = _compile_keyword_pattern(keywords), listed_corpora(setting)
    splits: dict[str, list[Clip]] = {split: [] for split in SPLITS}
    with_keyword, problems = 0, []
    found_by_digest, notes = {}, []
    spans: dict[Clip, AudioSpan | None] = {}
    for name in corpora:
        listed, corpus_notes = _list_utterances(name)
        notes += corpus_notes
        recordings = Recordings(Source(name).resolved_path)
        kept = [u for u in listed if not pattern.search(extract_words(u.text))]
        with_keyword += len(listed) - len(kept)
        found = recordings.of(utterance.audio for utterance in kept)
        pieces = [p for u, own in zip(kept, found, strict=True) for p in _pieces(u, own.header)]
        loaded = load_clips(pieces, sample_rate, None, HELD_BYTES // len(corpora), recordings)
        if not loaded.clips:
            cause = loaded.problems[0] if loaded.problems else "every utterance holds a keyword"
            raise UserError(f"Nothing in {name} can serve as a negative: {cause}.")
        problems += loaded.problems
        loaded_spans = identify_audio([clip.utterance for clip in loaded.clips], recordings)
        spans |= dict(zip(loaded.clips, loaded_spans, strict=True))
        about = [(own.digest, *segment_of(u)) for u, own in zip(kept, found, strict=True)]
        found_by_digest[hashlib.sha256(ascii(about).encode()).hexdigest()] = loaded.clips
    for _, clips in sorted(found_by_digest.items()):  # In one order, wherever they move.
        chosen = split_by_duration(
            [c.utterance for c in clips], [c.seconds for c in clips], _SHARES
        )
        for clip, split in zip(clips, chosen, strict=True):
            splits[split].append(clip)
    whole = [*itertools.chain(*found_by_digest.values())]
    fingerprint = "".join(sorted(found_by_digest))
    return Negatives(whole, splits, with_keyword, problems, fingerprint, spans, tuple(notes))
