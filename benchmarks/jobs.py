"""What is timed: a config, the shape of its batch, and the weights that both sides start from."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from kws_jax.config import flatten, spots_keywords, with_changes
from kws_jax.config_file import read_config
from kws_jax.data.batch import Batch
from kws_jax.data.sampler import held_out_size
from kws_jax.experiments.preparation import search_mode
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.training.step import BILEVEL_MODES

_CLASSES = 29
_RANDOM_KEYS = "dropout", "_masks", "augment.probability", "speed_percent", "_db"


@dataclasses.dataclass(frozen=True)
class Job:
    """Its `name` is a config, then any +KEY=VALUE, and perhaps +seconds=S for each utterance."""

    name: str
    trains: bool
    is_check: bool = False
    """In float32, and with nothing random, since the two libraries draw different numbers."""

    @property
    def _changes(self) -> dict[str, str]:
        return dict(change.split("=") for change in self.name.split("+")[1:])

    @property
    def config(self) -> ConfigDict:
        changes = {key: value for key, value in self._changes.items() if key != "seconds"}
        config = read_config(self.name.split("+")[0], changes | {"train.schedule": "constant"})
        if not self.is_check:
            return config
        keys = [key for key, _ in flatten(config.to_dict()) if key.endswith(_RANDOM_KEYS)]
        plain: dict[str, Any] = dict.fromkeys(keys, 0) | {"train.precision": "float32"}
        if config.train.optimizer in ("adamw", "muon"):  # They would magnify rounding.
            plain |= {"train.optimizer": "sgd", "train.learning_rate": 0.01}
        return with_changes(config, plain)

    @property
    def seconds(self) -> float:
        return float(self._changes.get("seconds", 1 if spots_keywords(self.config) else 2))

    @property
    def task(self) -> Any:
        if spots_keywords(config := self.config):
            return KeywordTask.from_config(config, list(map(str, range(_CLASSES))), self.seconds)
        return CtcTask.from_config(config, {"x": "x" * (_CLASSES - 1)})

    @property
    def mode(self) -> str:
        return search_mode(self.config, self.task)


class Inputs(NamedTuple):
    variables: Any
    batch: Batch
    features: np.ndarray
    held_out_rows: int


def make_inputs(job: Job) -> Inputs:
    config, task, rng = job.config, job.task, np.random.default_rng(0)
    rows, samples = config.train.batch_size, round(job.seconds * task.sample_rate)
    labels = 1 if spots_keywords(config) else int(10 * job.seconds)
    batch = Batch(
        ids=np.arange(rows),
        samples=rng.normal(0, 0.1, (rows, samples)).astype(np.float32),
        sample_counts=np.full(rows, samples),
        fewest_samples=np.full(rows, samples),
        labels=rng.integers(1, _CLASSES, (rows, labels)),
        label_counts=np.full(rows, labels),
        heads=np.zeros(rows, int),
    )
    variables = jax.jit(task.init)(jax.random.key(0, impl="rbg"))
    features = jax.tree.leaves(jax.jit(task.front_end)(batch.samples, batch.sample_counts))[0]
    held = held_out_size(rows, config.search.held_out_share) if job.mode in BILEVEL_MODES else 0
    return Inputs(jax.device_get(variables), batch, np.asarray(features), held)
