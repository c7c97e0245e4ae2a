"""What a corpus holds, and every problem in it. Unlike a run, this decodes all of its audio."""

import collections
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kws_jax.data.audio import MAX_SECONDS
from kws_jax.data.clips import SILENT, is_silent, listed_clip
from kws_jax.data.corpus import Corpus, describe_left_out, read_corpus
from kws_jax.data.layouts.context import MalformedLine
from kws_jax.data.recordings import Recording
from kws_jax.data.source import Source
from kws_jax.data.text_policy import describe_text_policies
from kws_jax.data.threads import map_in_threads
from kws_jax.data.utterance import Problem, Utterance
from kws_jax.data.vocabulary import word_key

_BIN_EDGES = 0, 0.5, 1, 2, 3, 5, 10, 15, 20, 30, 60, MAX_SECONDS


class _Heard(NamedTuple):
    split: str
    utterance: Utterance
    seconds: float = 0.0
    sound: bytes = b""
    """A digest of its samples, which a lossless copy in another format shares."""
    problem: Problem | None = None


def _hear(split: str, utterance: Utterance, recording: Recording) -> _Heard:
    if isinstance(clip := listed_clip(utterance, recording.header), Problem):
        return _Heard(split, utterance, problem=clip)
    if isinstance(samples := clip.read(), Problem):
        return _Heard(split, utterance, problem=samples)
    if not is_silent(samples):
        return _Heard(split, utterance, clip.seconds, hashlib.sha256(samples.data).digest())
    is_meant = "silen" in utterance.text.lower()
    return _Heard(
        split, utterance, clip.seconds, b"", None if is_meant else Problem(utterance, *SILENT)
    )


def _own_problems(heard: Sequence[_Heard]) -> Iterator[tuple[str, Problem]]:
    for split, utterance, _, _, problem in heard:
        if problem:
            yield split, problem
        if not (utterance.target or utterance.label):
            yield split, Problem(utterance, "empty transcript", "it has no transcript or label")


def _leaks(heard: Sequence[_Heard]) -> Iterator[tuple[str, Problem]]:
    """Each copy in a later split, and each speaker's first utterance there."""
    sounds: dict[bytes, _Heard] = {}
    voices: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for own in heard:
        split, utterance = own.split, own.utterance
        if own.sound and (first := sounds.setdefault(own.sound, own)).split != split:
            where = first.utterance.origin or first.utterance.audio
            detail = f"the same audio is in {first.split}, at {where}"
            yield split, Problem(utterance, "audio in two splits", detail)
        if utterance.speaker and split not in (
            splits := voices[utterance.language, utterance.speaker]
        ):
            if splits:
                detail = f"its speaker, {utterance.speaker}, is in {' and '.join(splits)} too"
                yield split, Problem(utterance, "speaker in two splits", detail)
            splits.append(split)


def _unseen(corpus: Corpus, by_label: bool) -> Iterator[tuple[str, Problem]]:
    def units(utterance: Utterance) -> set[str]:
        return {word_key(utterance.word)} - {""} if by_label else set(utterance.text)

    known: dict[str, set[str]] = collections.defaultdict(set)
    for utterance in corpus.splits["train"]:
        known["" if by_label else utterance.language] |= units(utterance)
    kind = "label" if by_label else "character"
    for split in ("dev", "test") if known else ():
        for utterance in corpus.splits[split]:
            if unseen := sorted(units(utterance) - known["" if by_label else utterance.language]):
                detail = f"training never has the {kind} {', '.join(map(repr, unseen))}"
                yield split, Problem(utterance, f"unseen {kind}", detail)


def _row(
    split: str | None, origin: str, audio: str | None, reason: str, detail: str
) -> dict[str, Any]:
    file, _, line = origin.rpartition(":")
    place = {"file": file or audio, "line": int(line) if line else None, "audio": audio}
    return {"reason": reason, "split": split, **place, "detail": detail}


def _size(heard: Sequence[_Heard]) -> dict[str, Any]:
    speakers = {(own.utterance.language, own.utterance.speaker) for own in heard}
    return {
        "utterances": len(heard),
        "hours": sum(own.seconds for own in heard) / 3600,
        "speakers": sum(speaker is not None for _, speaker in speakers),
    }


def _histogram(heard: Sequence[_Heard]) -> list[dict[str, float]]:
    """A bin holds its upper edge, so that a one-second clip is "up to 1"."""
    bins = np.searchsorted(_BIN_EDGES[1:-1], [own.seconds for own in heard if own.seconds])
    counts = np.bincount(bins.astype(int), minlength=len(_BIN_EDGES) - 1).tolist()
    return [
        {"over_seconds": low, "up_to_seconds": high, "utterances": count}
        for (low, high), count in zip(itertools.pairwise(_BIN_EDGES), counts, strict=True)
    ]


def _describe_shared_audio(corpus: Corpus) -> list[str]:
    held_out = corpus.index_split("dev") | corpus.index_split("test")
    _, shared = held_out.partition(corpus.splits["train"], corpus.recordings)
    reason = "the same audio is in dev or test"
    return [f"in a run, {describe_left_out(shared, 'train', reason)}"] if shared else []


def inspect_corpus(source: Source) -> dict[str, Any]:
    """What `kws-jax inspect --json` prints. The splits are those that a run would use."""
    malformed: list[MalformedLine] = []
    corpus = read_corpus(source, malformed)
    splits = [split for split, part in corpus.splits.items() for _ in part]
    utterances = [utterance for part in corpus.splits.values() for utterance in part]
    jobs = [
        *zip(splits, utterances, corpus.recordings.of(u.audio for u in utterances), strict=True)
    ]
    heard = [*map_in_threads(lambda job: _hear(*job), jobs, "Decoding")]
    by_label = any(utterance.label for utterance in utterances)
    if by_label:
        labels = collections.Counter(word_key(u.word) for u in utterances if u.word)
        contents: dict[str, Any] = {"labels": dict(sorted(labels.items()))}
    else:
        characters = collections.Counter("".join(u.text for u in utterances))
        contents = {
            "characters": dict(sorted(characters.items())),
            "text_policy": describe_text_policies(corpus.text_policies, utterances),
        }
    found = itertools.chain(_own_problems(heard), _leaks(heard), _unseen(corpus, by_label))
    return {
        "name": corpus.name,
        "layout": corpus.layout,
        "languages": [*corpus.languages],
        **_size(heard),
        "splits": {
            split: _size([own for own in heard if own.split == split])
            | {"made": corpus.made_splits.get(split), "speaker_names": corpus.list_speakers(split)}
            for split in corpus.splits
        },
        **contents,
        "durations": _histogram(heard),
        "notes": [*corpus.notes, *_describe_shared_audio(corpus)],
        **corpus.accounting.to_json(),
        "problems": [_row(None, origin, None, "malformed line", why) for origin, why in malformed]
        + [_row(split, **problem.row()) for split, problem in found],
    }
