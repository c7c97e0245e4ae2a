"""What the step, the loop and inference need from a task."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from kws_jax.data.batch import Batch, Example
from kws_jax.data.clips import Clip, LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.utterance import Problem, Utterance
from kws_jax.models.architecture import Architecture
from kws_jax.models.cost import count_macs

Variables = dict[str, Any]
Scores = dict[str, Any]
TaskLoss = Callable[[Variables, Any, jax.Array], tuple[jax.Array, Any]]
"""(variables, batch, key) -> (the training loss, the new batch statistics)."""


class Head(NamedTuple):
    """A network's last layer."""

    name: str
    language: str
    classes: tuple[str, ...]


class Answer(NamedTuple):
    utterance: Utterance
    said: str
    predicted: str | None
    """None where the audio could not be read."""

    def row(self) -> dict[str, Any]:
        """A row of predictions.jsonl."""
        u = self.utterance
        location = {"audio": str(u.audio), "offset": u.offset_seconds, "language": u.language}
        return {**location, "speaker": u.speaker, "said": self.said, "predicted": self.predicted}


class Scored(NamedTuple):
    scores: Scores
    answers: list[Answer]
    missed: Sequence[Problem]


def utterance_keys(key: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Each utterance's keys for augmentation and for dropout, whichever row it lands on."""
    keys = jax.vmap(lambda id: jax.random.split(jax.random.fold_in(key, id)))(batch.ids)
    return keys[:, 0], keys[:, 1]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """Everything between a waveform and an answer but the variables. A task is hashable."""

    network: nn.Module

    answer_field: ClassVar[str]
    """The field of a prediction that holds the answer itself."""
    rates: ClassVar[tuple[str, ...]]
    """The scores that validation logs beside the loss."""

    @staticmethod
    @abc.abstractmethod
    def learn(config: ConfigDict, corpus: Corpus) -> dict[str, Any]:
        """What the training split decides, as JSON: the other arguments of `from_config`."""

    @classmethod
    @abc.abstractmethod
    def from_config(cls, config: ConfigDict, *args: Any, **kwargs: Any) -> Self: ...

    @property
    @abc.abstractmethod
    def sample_rate(self) -> int: ...

    @property
    @abc.abstractmethod
    def heads(self) -> tuple[Head, ...]: ...

    @property
    def architecture(self) -> Architecture | None:
        """The network's cells, if it is made of them."""
        return getattr(self.network, "architecture", None)

    @property
    def search_space(self) -> Architecture | None:
        """The cells, if alpha mixes them."""
        return self.architecture if self.architecture and self.architecture.is_mixed else None

    def with_architecture(self, architecture: Architecture) -> Self:
        return dataclasses.replace(self, network=self.network.clone(architecture=architecture))

    @abc.abstractmethod
    def load_split(self, corpus: Corpus, split: str) -> LoadedSplit: ...

    @abc.abstractmethod
    def example(self, id: int, clip: Clip, config: ConfigDict) -> Example | Problem:
        """A training example, or why this clip cannot be one."""

    @abc.abstractmethod
    def bucket_lengths(self, examples: Sequence[Example], config: ConfigDict) -> list[int]: ...

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Variables: ...

    @abc.abstractmethod
    def training_loss(self, corpus: Corpus, dtype: Any = np.float32) -> TaskLoss:
        """The network's activations have `dtype`. Its features, logits and loss are float32."""

    def fit(self, samples: np.ndarray) -> np.ndarray:
        """The part of a recording that the network hears."""
        return samples

    def seconds_heard(self, clip: Clip) -> float:
        """What training on the clip costs, towards `train.hours_heard`."""
        return clip.seconds

    @abc.abstractmethod
    def padded_length(self, sample_count: int) -> int:
        """The length of the row that inference puts such a recording in."""

    @abc.abstractmethod
    def logits(self, variables: Variables, samples: jax.Array, sample_counts: jax.Array) -> Any:
        """Inference: arrays with a row for each recording."""

    @abc.abstractmethod
    def prediction(self, outputs: Any, row: int) -> dict[str, Any]:
        """One row of what `logits` gave, as `predict --json` prints it."""

    def joined(self, parts: Sequence[tuple[float, dict[str, Any]]]) -> dict[str, Any]:
        """A recording's prediction, from the start in seconds and the prediction of each piece."""
        ((_, prediction),) = parts
        return prediction

    @abc.abstractmethod
    def score(self, batches: Iterable[tuple[list[Clip], Any]], missed: Sequence[Problem]) -> Scored:
        """Scores clips by what `logits` gave for them.

        Each of `missed`, which grows as `batches` are read, counts as wholly wrong.
        """

    def logged(self, scores: Scores) -> dict[str, float]:
        """The scores that validation records."""
        return {name: scores[name] for name in ("loss", *self.rates)}

    @abc.abstractmethod
    def error(self, scores: Scores) -> float: ...

    @abc.abstractmethod
    def describe(self, scores: Scores) -> str: ...

    @abc.abstractmethod
    def protocol(self, corpus: Corpus) -> dict[str, Any]:
        """What a reader of the scores needs to know."""

    def multiplies_by_layer(self, variables: Variables) -> dict[tuple[str, ...], float]:
        """Returns the MACs for one second of audio by module path, without the front end."""
        second = np.zeros((1, self.sample_rate), np.float32), np.array([self.sample_rate])
        return dict(count_macs(self.logits, variables, *second))

    def multiplies_per_second(self, variables: Variables) -> int:
        return round(sum(self.multiplies_by_layer(variables).values()))
