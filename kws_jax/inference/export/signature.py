"""What an exported model takes, gives, and says about itself, in whichever format."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.data.text import TAG_UNITS
from kws_jax.inference.model import Model
from kws_jax.layers.fusion import plain_layers
from kws_jax.tasks.ctc import CtcTask
from kws_jax.tasks.keywords import KeywordTask

EXPORT_FORMAT = 1


class Signature(NamedTuple):
    function: Callable[[jax.Array], jax.Array]
    shape: Sequence[Any]
    metadata: dict[str, Any]


def _of_keywords(model: Model, task: KeywordTask, variables: Any) -> Signature:
    settings = dataclasses.asdict(model.detector_settings)
    if settings["threshold"] is None:
        settings = {key: settings[key] for key in ("labels", "window_samples")}
    return Signature(
        lambda samples: task.probabilities(variables, samples),
        jax.export.symbolic_shape(f"batch, {task.front_end.window_samples}"),
        {"task": "keywords", "padding": model.config.data.padding, **settings},
    )


def _of_recogniser(task: CtcTask, variables: Any) -> Signature:
    head, frame = task.head_of(task.language), task.samples_per_frame
    labels = ["", *("" if c in TAG_UNITS.values() else c for c in task.characters[head].characters)]

    def log_probabilities(samples: jax.Array) -> jax.Array:
        batch, length = samples.shape
        # In whole frames, every size inside is a multiple of one number, which JAX can reason on.
        more = (length + frame - 1) // frame * frame - length
        padded = jax.lax.pad(samples, 0.0, [(0, 0, 0), (0, more, 0)])
        logits, _ = task.logits(variables, padded, jnp.full(batch, length, np.int32))
        return jax.nn.log_softmax(logits[:, head, :, : len(labels)])

    about = {"task": "recognition", "language": task.languages[head], "frame_samples": frame}
    shape = jax.export.symbolic_shape("batch, length")
    return Signature(log_probabilities, shape, {**about, "labels": labels})


def signature(model: Model) -> Signature:
    task, variables = model.task, jax.device_get(model.variables)
    if isinstance(task, CtcTask):
        function, shape, metadata = _of_recogniser(task, variables)
    else:
        function, shape, metadata = _of_keywords(model, model.keyword_task, variables)
    common = {"format_version": EXPORT_FORMAT, "sample_rate": task.sample_rate}
    return Signature(plain_layers()(function), shape, common | metadata)
