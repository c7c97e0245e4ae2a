"""An exported model beside the JAX model that it came from."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kws_jax.data.batch import pad_rows
from kws_jax.data.clips import Clip, LoadedSplit, load_clips
from kws_jax.data.corpus import read_corpus
from kws_jax.data.source import Source
from kws_jax.data.utterance import Problem
from kws_jax.errors import UserError
from kws_jax.inference.model import Model
from kws_jax.inference.windows import Scorer
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Scored, Task
from kws_jax.training.evaluation import clip_outputs

Run = Callable[[np.ndarray], np.ndarray]
"""An exported model: samples -> scores."""
_TOLERANCE = 2e-3
_PROBES, _WINDOWS_AT_ONCE = 4, 16


@functools.partial(jax.jit, static_argnums=0)
def _windows(task: KeywordTask, samples: jax.Array, counts: jax.Array) -> jax.Array:
    return task.front_end.windows(samples, counts)


def model_input(task: Task, samples: np.ndarray) -> np.ndarray:
    """A batch of one recording."""
    if not isinstance(task, KeywordTask):
        return samples[None]
    row = pad_rows([samples], (1, task.front_end.window_samples), np.float32)
    return np.asarray(_windows(task, *row))


def _as_logits(task: Task, scores: np.ndarray) -> Any:
    """In the form that `task.logits` gives."""
    if not isinstance(task, CtcTask):
        return np.log(np.maximum(scores, 1e-30))
    frames = scores.shape[1]
    room = task.padded_length(frames * task.samples_per_frame) // task.samples_per_frame + 1
    # Padded, so that the loss is not compiled for every length.
    padded = np.pad(scores, [(0, 0), (0, room - frames), (0, 0)])
    return padded[:, None].repeat(len(task.heads), 1), np.array([frames])


def scored(task: Task, run: Run, split: LoadedSplit) -> Scored:
    missed = list(split.problems)

    def batches() -> Iterator[tuple[list[Clip], Any]]:
        for clip in split.clips:
            if isinstance(samples := clip.read(), Problem):
                missed.append(samples)
            else:
                yield [clip], _as_logits(task, run(model_input(task, samples)))

    return task.score(batches(), missed)


def window_scorer_of(run: Run, window: int) -> Scorer:
    def score(samples: np.ndarray, hop: int) -> np.ndarray:
        windows = sliding_window_view(samples, window)[::hop]
        parts = np.split(windows, range(_WINDOWS_AT_ONCE, len(windows), _WINDOWS_AT_ONCE))
        return np.concatenate([run(np.ascontiguousarray(part)) for part in parts])

    return score


def _probes(task: Task) -> Sequence[Clip]:
    """Built-in speech of several lengths, under a little noise, as from a microphone."""
    is_keyword, rng = isinstance(task, KeywordTask), np.random.default_rng(0)
    spoken = read_corpus(Source(for_keywords=is_keyword)).splits["test"][:_PROBES]
    probes = []
    for clip in load_clips(spoken, task.sample_rate).clips:
        samples = task.fit(clip.samples())[: task.padded_length(1) - int(rng.integers(999))]
        samples = samples + rng.normal(0, 0.003, len(samples)).astype(np.float32)
        probes.append(Clip(clip.utterance, len(samples), samples, task.sample_rate))
    return probes


def largest_difference(model: Model, run: Run) -> float:
    """Between the two models' probabilities. More than rounding explains is refused."""
    task, differences = model.task, []
    for clips, outputs in clip_outputs(task, model.variables, _probes(task), lambda _: None):
        for row, clip in enumerate(clips):
            found = run(model_input(task, clip.samples()).repeat(2, 0))[-1]
            if isinstance(task, CtcTask):
                (logits, counts), head = outputs, task.head_of(task.language)
                expected, found = logits[row, head, : counts[row], : found.shape[1]], np.exp(found)
            else:
                expected = outputs[row]
            differences.append(np.abs(found - jax.nn.softmax(expected)).max())
    if not (largest := float(np.max(differences))) <= _TOLERANCE:
        raise UserError(
            f"The export's probabilities differ from the model's by {largest:.2g}, "
            "so it was not written."
        )
    return largest
