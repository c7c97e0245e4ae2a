"""Reads the listings that a config's `data` keys select, and normalizes their text."""

import collections
import dataclasses
from collections.abc import Iterable
from pathlib import Path

from ml_collections import ConfigDict

from kws_jax.config import spots_keywords
from kws_jax.data import speech_commands, tfds_sets
from kws_jax.data.accounting import CorpusAccounting, account_for_corpus
from kws_jax.data.layouts.context import CORPUS_VERSION, MalformedLine, ReadContext, ReadLog
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.layouts.registry import read_languages
from kws_jax.data.recordings import Recordings
from kws_jax.data.text import listed_names
from kws_jax.data.text_policy import DEFAULT, VERSION_1, Changes, TextPolicy
from kws_jax.data.utterance import Listing, Utterance
from kws_jax.data.vocabulary import are_the_ten_commands, word_key
from kws_jax.storage import expand_home

ANY_LANGUAGE = ""


@dataclasses.dataclass(frozen=True)
class Source:
    """The config's `data` keys that select the utterances, and how they are to be read.

    Attributes:
        for_keywords: None if the corpus is read for no model in particular.
        is_detector: whether the run has negatives, so that one word is enough.
        is_negatives: whether the corpus is itself given as negatives.
        text_policies: a trained run's (language, policy) pairs, in place of learning new ones.
    """

    path: str = ""
    languages: str = ""
    split: str = "corpus"
    tfds_splits: str = ""
    words: str = ""
    for_keywords: bool | None = False
    train_share: float = 1.0
    layout: str = ""
    babel_pack: str = "full"
    pattern: str = ""
    transcript_suffix: str = ""
    test_speakers: str = ""
    dev_speakers: str = ""
    text_policy: str = DEFAULT
    is_detector: bool = False
    is_negatives: bool = False
    corpus_version: int = CORPUS_VERSION
    text_policies: tuple[tuple[str, TextPolicy], ...] = ()

    @classmethod
    def from_config(cls, config: ConfigDict, corpus_version: int = CORPUS_VERSION) -> "Source":
        keys = (field.name for field in dataclasses.fields(cls) if field.name in config.data)
        return cls(
            **{key: config.data[key] for key in keys},
            for_keywords=spots_keywords(config),
            is_detector=bool(config.data.get("negatives")),
            corpus_version=corpus_version,
        )

    @property
    def resolved_path(self) -> Path:
        return expand_home(self.path).resolve()


@dataclasses.dataclass(frozen=True)
class SourceContents:
    """The normalized listing and text policy of each language, with what reading them found."""

    listings: dict[str, Listing]
    text_policies: dict[str, TextPolicy]
    text_changes: Changes
    root: Directory | None
    log: ReadLog
    recordings: Recordings

    @property
    def utterances(self) -> list[Utterance]:
        return [utterance for listing in self.listings.values() for utterance in listing.utterances]

    @property
    def noise(self) -> tuple[Path, ...]:
        return tuple(path for listing in self.listings.values() for path in listing.noise)

    @property
    def notes(self) -> list[str]:
        listing_notes = (note for listing in self.listings.values() for note in listing.notes)
        return list(dict.fromkeys([*listing_notes, *self.log.notes]))

    def compute_accounting(self, used: Iterable[Utterance]) -> CorpusAccounting:
        """Accounts for everything but the `used` utterances and the background noise."""
        used_paths = [*(utterance.audio for utterance in used), *self.noise]
        return account_for_corpus(
            self.root, self.utterances, used_paths, self.log, self.text_changes, self.recordings
        )


def _read_listings(
    source: Source, context: ReadContext
) -> tuple[dict[str, Listing], Directory | None]:
    """Returns (the listings by language, the user's corpus directory if there is one)."""
    path = expand_home(source.path)
    if source.path.startswith(tfds_sets.PREFIX):
        name = source.path.removeprefix(tfds_sets.PREFIX)
        return {name: tfds_sets.read(name, source.tfds_splits)}, None
    if source.path in speech_commands.ARCHIVES and not path.exists():
        is_twelve_classes = are_the_ten_commands(context.words) and source.split == "corpus"
        if source.corpus_version == 1 and source.path == "speech_commands_v1":
            is_twelve_classes = False  # Such a run was tested on testing_list.txt.
        return {"en": speech_commands.read(source.path, is_twelve_classes)}, None
    root = Directory(path)
    return read_languages(root, context), root if path.is_dir() else None


def _choose_text_policy(source: Source, language: str, listing: Listing) -> TextPolicy:
    stored = dict(source.text_policies)
    if policy := stored.get(language) or stored.get(ANY_LANGUAGE):
        return policy
    name = VERSION_1 if source.corpus_version == 1 else source.text_policy
    return TextPolicy.learn(name, (utterance.text for utterance in listing.utterances))


def _normalize_listing(
    listing: Listing, language: str, policy: TextPolicy, source: Source, changes: Changes
) -> Listing:
    normalized_labels: dict[str, str] = {}

    def normalize(utterance: Utterance) -> Utterance:
        text, tagged = utterance.text, utterance.tagged
        if utterance.label and source.for_keywords is not False:  # The label is used as written.
            if text not in normalized_labels:
                normalized_labels[text] = policy.normalize(text)
            text = normalized_labels[text]
        else:
            text = policy.normalize(text, changes)
        if tagged is not None:
            tagged = policy.normalize_tagged(tagged)
        return dataclasses.replace(utterance, text=text, tagged=tagged, language=language)

    splits = {split: list(map(normalize, members)) for split, members in listing.splits.items()}
    return dataclasses.replace(listing, splits=splits)


def _count_merged_labels(listings: Iterable[Listing], changes: Changes) -> None:
    counts = collections.Counter(u.label for listing in listings for u in listing.utterances)
    spellings: dict[str, str] = {}
    for label in sorted(filter(None, counts), reverse=True):
        if (spelling := spellings.setdefault(word_key(label), label)) != label:
            changes[label, spelling] += counts[label]


def read_source(
    source: Source, malformed_lines: list[MalformedLine] | None = None
) -> SourceContents:
    """Reads each chosen language. Given `malformed_lines`, bad lines go there and do not raise."""
    words = tuple(listed_names(source.words))
    context = ReadContext(
        layout=source.layout,
        languages=tuple(listed_names(source.languages)),
        babel_pack=source.babel_pack,
        pattern=source.pattern,
        transcript_suffix=source.transcript_suffix,
        for_keywords=source.for_keywords,
        words=words,
        accepts_single_word=len(words) == 1 or (source.is_detector and not words),
        is_negatives=source.is_negatives,
        corpus_version=source.corpus_version,
        recordings=Recordings(source.resolved_path),
        log=ReadLog(malformed_lines=malformed_lines),
    )
    raw_listings, root = _read_listings(source, context)
    listings, policies, changes = {}, {}, Changes()
    for language, listing in raw_listings.items():
        policy = policies[language] = _choose_text_policy(source, language, listing)
        listings[language] = _normalize_listing(listing, language, policy, source, changes)
    if source.for_keywords is not False:
        _count_merged_labels(listings.values(), changes)
    return SourceContents(listings, policies, changes, root, context.log, context.recordings)
