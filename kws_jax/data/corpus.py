"""A corpus's train, dev and test utterances, with no held-out audio in training."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from kws_jax.data.accounting import CorpusAccounting
from kws_jax.data.audio_index import AudioIndex, identify_audio
from kws_jax.data.clips import HELD_BYTES, LoadedSplit, load_clips, segment_of
from kws_jax.data.layouts.context import MalformedLine, ReadLog, normalize_speaker
from kws_jax.data.recordings import Recordings
from kws_jax.data.source import Source, SourceContents, read_source
from kws_jax.data.splits import (
    RANDOM_BY_FILE,
    hold_out_tenth,
    select_fraction,
    split_randomly_by_file,
)
from kws_jax.data.text import format_count, format_names, listed_names
from kws_jax.data.text_policy import TextPolicy
from kws_jax.data.utterance import SPLITS, UNSPLIT, Listing, Utterance, get_speaker_names
from kws_jax.errors import UserError

BUILTIN = Path(__file__).parent / "builtin"
_BUILTIN_LANGUAGE = "sw"
_HELD_BYTES_TO_SCORE = HELD_BYTES // 8  # Dev and test are read far less often.
Splits = dict[str, list[Utterance]]


@dataclasses.dataclass(frozen=True)
class Corpus:
    name: str
    synthetic: bool
    splits: Splits
    made_splits: dict[str, str]
    """How each split that is not the corpus's own was made."""
    noise: tuple[Path, ...]
    notes: tuple[str, ...]
    test_source: str
    languages: tuple[str, ...]
    layout: str = ""
    recordings: Recordings = dataclasses.field(default_factory=Recordings, compare=False)
    text_policies: dict[str, TextPolicy] = dataclasses.field(default_factory=dict)
    accounting: CorpusAccounting = dataclasses.field(default_factory=CorpusAccounting)
    listed_counts: dict[str, int] = dataclasses.field(default_factory=dict)
    """The size of each split as the corpus states it, before any is made or left out."""

    def fingerprint(self) -> str:
        """A digest of the audio, transcripts, splits and languages, but not of any path."""
        is_multilingual = len(self.languages) > 1  # A single language is named by its path.
        rows = [(split, utterance) for split in SPLITS for utterance in self.splits[split]]
        digest = hashlib.sha256("".join(r.digest for r in self.recordings.of(self.noise)).encode())
        recordings = self.recordings.of(utterance.audio for _, utterance in rows)
        for (split, u), recording in zip(rows, recordings, strict=True):
            fields = split, recording.digest, *segment_of(u), u.target, u.label
            digest.update(ascii((*fields, is_multilingual and u.language)).encode())
        return digest.hexdigest()

    def load(
        self,
        split: str,
        utterances: Sequence[Utterance],
        sample_rate: int,
        window_samples: int | None = None,
    ) -> LoadedSplit:
        """`load_clips`, for some or all of a split's utterances."""
        held_bytes = HELD_BYTES if split == "train" else _HELD_BYTES_TO_SCORE
        return load_clips(utterances, sample_rate, window_samples, held_bytes, self.recordings)

    def list_speakers(self, split: str) -> list[str]:
        return sorted(set(filter(None, get_speaker_names(self.splits[split]))))

    def index_split(self, split: str) -> AudioIndex:
        return AudioIndex.from_utterances(self.splits[split], self.recordings)

    def with_notes(self, *notes: str) -> "Corpus":
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def without_audio(self, split: str, index: AudioIndex, reason: str) -> "Corpus":
        """Removes the utterances of `split` that are in `index`, and notes them."""
        remaining, removed = index.partition(self.splits[split], self.recordings)
        if not removed:
            return self
        corpus = dataclasses.replace(self, splits=self.splits | {split: remaining})
        return corpus.with_notes(describe_left_out(removed, split, reason))


def describe_left_out(utterances: Sequence[Utterance], split: str, reason: str) -> str:
    noun = "utterance" if split == UNSPLIT else f"{split} utterance"
    example = utterances[0].origin or utterances[0].audio
    return f"{format_count(len(utterances), noun)} left out ({reason}), such as {example}"


def _log_left_out(log: ReadLog, utterances: Sequence[Utterance], split: str, reason: str) -> None:
    if utterances:
        log.notes.append(describe_left_out(utterances, split, reason))
        log.unused_reasons |= {utterance.audio: reason for utterance in utterances}


def _parse_speakers(source: Source) -> dict[str, set[str]]:
    """Returns the speakers that the config holds out, by split."""
    settings = {"test": source.test_speakers, "dev": source.dev_speakers}
    return {
        split: set(filter(None, map(normalize_speaker, listed_names(setting))))
        for split, setting in settings.items()
    }


def _check_speakers(source: Source, utterances: Sequence[Utterance]) -> None:
    held_out = _parse_speakers(source)
    if shared := sorted(held_out["test"] & held_out["dev"]):
        raise UserError(f"data.test_speakers and data.dev_speakers both name {shared[0]}.")
    known = {utterance.speaker for utterance in utterances if utterance.speaker}
    for split, speakers in held_out.items():
        if speakers and source.split != "corpus":
            raise UserError(f"data.{split}_speakers cannot be used with data.split={source.split}.")
        if missing := sorted(speakers - known):
            hint = "It names no speakers: add a speaker column, or {speaker} to data.pattern"
            available = f"Its speakers are {format_names(sorted(known), 20)}" if known else hint
            raise UserError(
                f"data.{split}_speakers names {missing[0]}, who is not in {source.path}. "
                f"{available}."
            )


def _move_speakers(splits: Splits, source: Source, log: ReadLog) -> dict[str, str]:
    """Makes the named speakers' utterances their split, and returns how each was made."""
    held_out = _parse_speakers(source)
    pooled = [utterance for utterances in splits.values() for utterance in utterances]
    named_speakers = held_out["test"] | held_out["dev"]
    methods = {}
    for split in SPLITS:
        others = [u for u in splits[split] if u.speaker not in named_speakers]
        if selected := [u for u in pooled if u.speaker in held_out.get(split, ())]:
            methods[split] = f"from data.{split}_speakers"
            _log_left_out(log, others, split, f"not by data.{split}_speakers")
        splits[split] = selected or others
    return methods


def _remove_shared_audio(
    splits: Splits, split: str, held_out_splits: Sequence[str], contents: SourceContents
) -> None:
    held_out = [utterance for name in held_out_splits for utterance in splits[name]]
    index = AudioIndex.from_utterances(held_out, contents.recordings)
    splits[split], removed = index.partition(splits[split], contents.recordings)
    reason = f"the same audio is in {' or '.join(held_out_splits)}"
    _log_left_out(contents.log, removed, split, reason)


def complete_splits(
    listing: Listing, source: Source, contents: SourceContents
) -> tuple[Splits, dict[str, str]]:
    """Returns one language's three splits, and how each that the corpus lacks was made."""
    if source.split == "random_by_file":
        methods = dict.fromkeys(("dev", "test"), RANDOM_BY_FILE)
        return split_randomly_by_file(listing.utterances), methods
    splits = {split: listing.splits.get(split, []) for split in SPLITS}
    splits["train"] = listing.splits.get(UNSPLIT, splits["train"])
    methods = _move_speakers(splits, source, contents.log)
    by_word = source.for_keywords
    if by_word is None:
        by_word = any(utterance.label for utterance in splits["train"])
    if source.corpus_version > 1 and contents.log.malformed_lines is None:
        _remove_shared_audio(splits, "dev", ["test"], contents)
    for split in "test", "dev":
        if splits["train"] and not splits[split]:
            spans = identify_audio(splits["train"], contents.recordings)
            identities = [span and span[:3] for span in spans]
            splits["train"], splits[split], methods[split] = hold_out_tenth(
                splits["train"], identities, by_word, source.corpus_version
            )
    return splits, methods


def create_corpus(
    source: Source,
    contents: SourceContents,
    splits: Splits,
    made_splits: dict[str, str],
    accounting: CorpusAccounting,
) -> Corpus:
    is_builtin = source.resolved_path.is_relative_to(BUILTIN.resolve())
    name = f"built-in {source.resolved_path.name}" if is_builtin else source.path
    listings = list(contents.listings.values())
    listed_counts: collections.Counter[str] = collections.Counter()
    for listing in listings:
        listed_counts.update({split: len(members) for split, members in listing.splits.items()})
    return Corpus(
        name=f"{name} ({source.languages})" if source.languages else name,
        synthetic=is_builtin,
        splits=splits,
        made_splits=made_splits,
        noise=contents.noise,
        notes=(*contents.notes, *accounting.describe()),
        test_source=f"made {made_splits['test']}"
        if "test" in made_splits
        else listings[0].test_source,
        languages=tuple(contents.listings),
        layout=" and ".join(dict.fromkeys(listing.layout for listing in listings)),
        recordings=contents.recordings,
        text_policies=contents.text_policies,
        accounting=accounting,
        listed_counts=dict(listed_counts),
    )


def _check_splits(splits: Splits, source: Source, language: str, is_multilingual: bool) -> None:
    name = f"{source.path} ({language})" if is_multilingual or source.languages else source.path
    for split, utterances in splits.items():
        if not utterances:
            raise UserError(f"{name} has no {split} utterances, and too few to make that split.")


def read_corpus(source: Source, malformed_lines: list[MalformedLine] | None = None) -> Corpus:
    """An empty path is the built-in corpus: its commands for keywords, or else its digits.

    Given `malformed_lines`, it collects bad lines there, accepts an empty split, and keeps audio
    that is in two splits, so that an inspection can list it.
    """
    is_builtin_default, is_inspection = not source.path, malformed_lines is not None
    if is_builtin_default:
        languages = source.languages or ("" if source.for_keywords else _BUILTIN_LANGUAGE)
        path = BUILTIN / ("commands" if source.for_keywords else "digits")
        source = dataclasses.replace(source, path=str(path), languages=languages)
    contents = read_source(source, malformed_lines)
    _check_speakers(source, contents.utterances)
    made_splits: dict[str, str] = {}
    splits: Splits = {split: [] for split in SPLITS}
    for language, listing in contents.listings.items():
        language_splits, methods = complete_splits(listing, source, contents)
        if not is_inspection:
            _check_splits(language_splits, source, language, len(contents.listings) > 1)
        selected = select_fraction(language_splits["train"], source.train_share)
        if len(selected) < len(language_splits["train"]):
            selected_ids = set(map(id, selected))
            others = [u for u in language_splits["train"] if id(u) not in selected_ids]
            _log_left_out(contents.log, others, "train", f"data.train_share={source.train_share}")
        made_splits |= methods
        for split, utterances in (language_splits | {"train": selected}).items():
            splits[split] += utterances
    if source.corpus_version > 1 and not is_inspection:
        _remove_shared_audio(splits, "train", ["dev", "test"], contents)
        if missing := contents.listings.keys() - {u.language for u in splits["train"]}:
            raise UserError(
                f"All the training audio of {source.path} ({min(missing)}) is also in dev or "
                "test, so none is left to train on: kws-jax inspect lists the copies."
            )
    used = [utterance for utterances in splits.values() for utterance in utterances]
    accounting = CorpusAccounting() if is_builtin_default else contents.compute_accounting(used)
    return create_corpus(source, contents, splits, made_splits, accounting)
