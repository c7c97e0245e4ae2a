"""Selects the utterances of a corpus on which a trained run is scored."""

import dataclasses
from typing import NamedTuple

from kws_jax.data.audio_index import RunAudio, identify_audio
from kws_jax.data.corpus import Corpus, complete_splits, create_corpus, describe_left_out
from kws_jax.data.layouts.context import ReadLog
from kws_jax.data.source import Source, SourceContents, read_source
from kws_jax.data.utterance import UNSPLIT, Listing, Utterance
from kws_jax.errors import UserError


class _Selection(NamedTuple):
    split: str
    utterances: list[Utterance]
    made_splits: dict[str, str]


def _select_utterances(
    listing: Listing, source: Source, contents: SourceContents, run_audio: RunAudio
) -> _Selection:
    stated_test = listing.splits.get("test", []) if source.split == "corpus" else []
    if stated_test and not source.test_speakers:
        return _Selection("test", stated_test, {})
    recordings = contents.recordings
    _, training = run_audio.train.partition(listing.utterances, recordings)
    if not training and UNSPLIT in listing.splits:
        return _Selection(UNSPLIT, listing.utterances, {})
    if not training and stated_test:
        return _Selection("test", stated_test, {})
    splits, methods = complete_splits(listing, source, dataclasses.replace(contents, log=ReadLog()))
    made_spans = list(filter(None, identify_audio(splits["test"], recordings)))
    _, run_test = run_audio.test.partition(listing.utterances, recordings)
    if training and run_test:  # The run's own corpus, which may have changed since.
        is_unchanged = len(made_spans) == len(run_test) and all(
            span in run_audio.test for span in made_spans
        )
        utterances = splits["test"] if is_unchanged else run_test
        contents.log.notes.append(
            f"it holds the run's training audio, so only the run's own test split is scored: "
            f"{len(utterances):,} of {len(listing.utterances):,} utterances"
        )
        return _Selection("test", utterances, methods)
    if UNSPLIT in listing.splits:
        return _Selection(UNSPLIT, listing.utterances, {})
    return _Selection("test", stated_test or splits["test"], methods)


def _remove_run_audio(corpus: Corpus, split: str, run_audio: RunAudio) -> Corpus:
    """Keeps dev audio only in a corpus without training audio, such as the dev list itself."""
    filtered = corpus.without_audio(split, run_audio.train, "the run trained on the same audio")
    if filtered is not corpus:
        return filtered.without_audio(
            split, run_audio.dev, "the run's dev split has the same audio"
        )
    _, dev = run_audio.dev.partition(corpus.splits[split], corpus.recordings)
    note = f"{len(dev):,} of the scored utterances are in the run's dev split, which chose its step"
    return corpus.with_notes(note) if dev else corpus


def read_scoring_set(source: Source, run_audio: RunAudio | None = None) -> Corpus:
    """Returns a corpus with one split: "test", or UNSPLIT if all of it is to be scored.

    Args:
        source: the corpus, with the run's own keys for making splits.
        run_audio: what the run used. Its training audio is left out.
    """
    run_audio = run_audio or RunAudio()
    if source.split == "corpus":  # Both BABEL packs have one test split, and a list may have moved.
        source = dataclasses.replace(source, babel_pack="full")
    contents = read_source(source)
    selections = [
        _select_utterances(listing, source, contents, run_audio)
        for listing in contents.listings.values()
    ]
    utterances = [utterance for selection in selections for utterance in selection.utterances]
    if not utterances:
        raise UserError(
            f"{source.path} has no test utterances. To score another split, name its path."
        )
    split = UNSPLIT if all(selection.split == UNSPLIT for selection in selections) else "test"
    made_splits = {k: v for selection in selections for k, v in selection.made_splits.items()}
    accounting = contents.compute_accounting(contents.utterances)
    corpus = create_corpus(source, contents, {split: utterances}, made_splits, accounting)
    if not (corpus := _remove_run_audio(corpus, split, run_audio)).splits[split]:
        raise UserError(
            f"Nothing in {source.path} is new to the run: "
            f"{describe_left_out(utterances, split, 'its training or dev audio')}. "
            "To score it anyway, give --include-training-audio."
        )
    return corpus
