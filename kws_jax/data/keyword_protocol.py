"""Which clips a keyword model is trained and scored on, and the name of that protocol."""

import math

from kws_jax.data.background import silence_clips
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.speech_commands import VERSION_OF_SIZES
from kws_jax.data.splits import RANDOM_BY_FILE, hash_clip
from kws_jax.data.utterance import UNSPLIT
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, Vocabulary


def load_keyword_split(
    corpus: Corpus,
    split: str,
    vocabulary: Vocabulary,
    *,
    only_its_words: bool,
    sample_rate: int,
    window_samples: int,
) -> LoadedSplit:
    """The silence class, and under the 12-class protocol the unknown one, are one word's size.

    A corpus without splits is scored just as it is.
    """
    listed = corpus.splits[split]
    kept = [u for u in listed if not only_its_words or vocabulary.index(u.word) is not None]
    names = [vocabulary.name(utterance.word) for utterance in kept]
    spoken = sum(name not in (UNKNOWN, SILENCE) for name in names)
    word_size = math.ceil(spoken / max(len(vocabulary.keywords), 1))
    if vocabulary.is_twelve_classes and split != UNSPLIT:
        unknown = [u for u, name in zip(kept, names, strict=True) if name == UNKNOWN]
        surplus = set(sorted(unknown, key=hash_clip)[word_size:])
        kept = [utterance for utterance in kept if utterance not in surplus]
    silence = []
    if SILENCE in vocabulary.words and SILENCE not in names and split != UNSPLIT:
        silence = silence_clips(corpus.noise, split, word_size, sample_rate, window_samples)
    loaded = corpus.load(split, kept, sample_rate, window_samples)
    return LoadedSplit(
        loaded.clips + silence, loaded.problems, len(listed) - len(kept), len(silence)
    )


def _speech_commands_version(corpus: Corpus) -> str | None:
    """Known by the size of its splits, so that a user's own copy is known too."""
    for version in VERSION_OF_SIZES.values():
        if f"speech_commands_test_set_{version}" in corpus.test_source:
            return version
    if corpus.test_source.startswith("test of speech_commands/"):  # As TFDS prepares it.
        return "v0.02"
    if corpus.made_splits.get("test") == RANDOM_BY_FILE:
        return {64_721: "v0.01", 105_829: "v0.02"}.get(sum(corpus.listed_counts.values()))
    sizes = corpus.listed_counts.get("dev", 0), corpus.listed_counts.get("test", 0)
    return VERSION_OF_SIZES.get(sizes) if corpus.test_source == "testing_list.txt" else None


def protocol_name(corpus: Corpus, vocabulary: Vocabulary) -> str:
    """Such as "Speech Commands v0.02, 35-word". Only the whole, official data gets that prefix."""
    keywords = len(vocabulary.keywords)
    others = [word.strip("_") for word in vocabulary.words if word in (UNKNOWN, SILENCE)]
    name = f"{keywords}-word" + (f" with {' and '.join(others)}" if others else "")
    if vocabulary.is_twelve_classes:
        name = "12-class"
    version = _speech_commands_version(corpus)
    return f"Speech Commands {version}, {name}" if version else f"custom, {name}"
