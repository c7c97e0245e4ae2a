"""The utterances that a run could not use, and the limit on how many they may be."""

import collections
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kws_jax import hosts
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.utterance import TOO_LONG, Problem
from kws_jax.errors import UserError
from kws_jax.storage import append_rows, read_rows, write_rows


class Skipped:
    """Streamed audio may show its fault only in mid-run, on any thread of any process."""

    def __init__(
        self, corpus: Corpus, splits: Mapping[str, LoadedSplit], most_share: float
    ) -> None:
        self._corpus, self._most_share = corpus, most_share
        train = splits["train"]
        self._sizes = collections.Counter(clip.utterance.language for clip in train.clips)
        self._sizes.update(problem.utterance.language for problem in train.problems)
        self._bad: dict[str, dict[int, Problem]] = collections.defaultdict(dict)
        self._rows: dict[tuple[str, int], dict[str, Any]] = {}
        self._file: Path | None = None
        self._unsettled: list[tuple[str, int, str, str]] = []
        for name, split in splits.items():
            for problem in split.problems:
                self.add(problem, name)
        self.settle()

    @functools.cached_property
    def _indices(self) -> dict[int, int]:
        """A place in a split, unlike a path, still holds after the corpus has moved."""
        splits = self._corpus.splits.values()
        return {id(u): index for part in splits for index, u in enumerate(part)}

    def _note(self, split: str, index: int, reason: str, detail: str) -> dict[str, Any] | None:
        """Its row, if that is new."""
        problem = Problem(self._corpus.splits[split][index], reason, detail)
        if split == "train" and reason != TOO_LONG:
            self._bad[problem.utterance.language][index] = problem
        row = {"split": split, "index": index, **problem.row()}
        return row if self._rows.setdefault((split, index), row) is row else None

    def _check_share(self) -> None:
        for language, bad in self._bad.items():
            if len(bad) > self._most_share * (size := self._sizes[language]):
                which = f"{language} " * (len(self._corpus.languages) > 1)
                raise UserError(
                    f"{len(bad)} of {size} {which}training utterances are unusable, which is over "
                    f"data.max_bad_share={self._most_share} (see kws-jax inspect). "
                    f"The first: {bad[min(bad)]}."
                )

    def add(self, problem: Problem, split: str = "train") -> None:
        index = self._indices[id(problem.utterance)]
        self._unsettled.append((split, index, problem.reason, problem.detail))

    def settle(self) -> None:
        """Lists what every process has found since the last time, and stops if that is too much."""
        own = [self._unsettled.pop(0) for _ in range(len(self._unsettled))]
        rows = [row for found in hosts.gather(own) for one in found if (row := self._note(*one))]
        if rows and self._file:
            append_rows(self._file, rows)
        self._check_share()

    def keep_in(self, run: Path) -> None:
        """A resumed run keeps what its earlier steps found."""
        self._file = run / "skipped.jsonl"
        for row in read_rows(self._file):
            self._rows.setdefault((row["split"], row["index"]), row)
        write_rows(self._file, self._rows.values())

    def counts(self, split: str) -> dict[str, int]:
        rows = (row for row in self._rows.values() if row["split"] == split)
        return dict(collections.Counter(row["reason"] for row in rows))
