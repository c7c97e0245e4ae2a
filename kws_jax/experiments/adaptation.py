"""`init_from`: what a new run takes over from a trained one."""

import collections
import itertools
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from kws_jax.errors import UserError
from kws_jax.inference.model import Model, load
from kws_jax.models.cells import SCOPE, edge_alphas
from kws_jax.search.prune import prune, surviving_alpha
from kws_jax.storage import as_path
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Task, Variables
from kws_jax.training.checkpoints import digest_of
from kws_jax.training.run_folder import changed_settings


def load_source(config: ConfigDict) -> Model:
    """The run that `init_from` names, which must have the same network and features."""
    source = load(config.init_from)
    changed = changed_settings(source.config, config)
    shaping = [key for key in changed if key.startswith(("model.", "features."))]
    shaping = [key for key in shaping if not key.endswith(("dropout", "architecture"))]
    if source.task.search_space and not config.model.get("architecture"):
        shaping += changed.keys() & {"search.channel_share"}
    else:
        shaping = [key for key in shaping if key != "model.candidates"]
    if "model.name" in changed:
        shaping = ["model.name"]
    if shaping:
        needed = ", ".join("{}={} (not {})".format(key, *changed[key]) for key in shaping)
        raise UserError(f"init_from needs the network of {config.init_from}: use {needed}.")
    becomes_fixed = config.model.get("architecture") or config.get("search", {}).get("retrain")
    if source.task.search_space and source.config.search.channel_share < 1 and becomes_fixed:
        raise UserError(
            f"{config.init_from} searched with a share of its channels, so its weights do not "
            "fit a derived network. Start from a run that has retrained."
        )
    if config.adapt == "pruned" and not source.task.search_space:
        raise UserError(f"adapt=pruned needs a search to prune, and {config.init_from} is not one.")
    return source


def origin(source: Model) -> dict[str, Any]:
    """Identifies the weights that a run starts from by their content, so that they may move."""
    return {"step": source.step, "digest": digest_of(source.variables)}


def source_is_gone(config: ConfigDict) -> bool:
    return not as_path(config.init_from).exists()


def inherited(config: ConfigDict, source: Model) -> dict[str, Any]:
    """The part of the new task's `learned` that the source decides."""
    learned: dict[str, Any] = {}
    if isinstance(source.task, KeywordTask):
        learned["window_seconds"] = config.data.window_seconds or source.task.window_seconds
    if cells := source.task.architecture:
        if config.adapt == "pruned":
            cells = prune(cells, edge_alphas(source.variables), config.search.pruned_candidates)
        learned["candidates"] = cells.candidates
    return learned


def _inherited_heads(task: Task, source: Model, fresh: Any) -> dict[tuple[str, ...], np.ndarray]:
    """A class that the source knows starts from its weights there, averaged over its languages."""
    found: dict[tuple[str, ...], np.ndarray] = {}
    for head, part in itertools.product(task.heads, ("kernel", "bias")):
        same_language = [known for known in source.task.heads if known.language == head.language]
        columns = collections.defaultdict(list)
        for known in same_language or source.task.heads:
            weights = np.asarray(source.variables["params"][known.name][part]).T
            for label, column in zip(known.classes, weights, strict=True):
                columns[label].append(column)
        new = zip(head.classes, fresh[head.name][part].T, strict=True)
        means = [np.mean(columns[label] or [column], 0) for label, column in new]
        found["params", head.name, part] = np.array(means).T
    return found


def taken_over(trained: Variables, fresh: Variables) -> Variables:
    """`fresh`, but with `trained`'s value wherever that has one of the same name and shape."""
    known = flatten_dict(trained)
    return unflatten_dict(
        {
            path: known[path] if path in known and known[path].shape == value.shape else value
            for path, value in flatten_dict(fresh).items()
        }
    )


def adapted(config: ConfigDict, task: Task, source: Model, fresh: Variables) -> Variables:
    """The new network's variables: the source's wherever it has them, but for the heads."""
    fresh, trained = jax.device_get((fresh, source.variables))
    if task.search_space and source.task.search_space:
        spaces = source.task.search_space, task.search_space
        trained["alpha"][SCOPE] = surviving_alpha(spaces[0], edge_alphas(trained), spaces[1])
    for head in source.task.heads:
        del trained["params"][head.name]
    shapes = {path: value.shape for path, value in flatten_dict(fresh).items()}
    for path, value in flatten_dict(trained).items():
        # Outside the cells, only the window is not compared beforehand.
        if path[1] != SCOPE and shapes[path] != value.shape:
            raise UserError(f"init_from needs the data.window_seconds of {config.init_from}.")
    variables = flatten_dict(taken_over(trained, fresh))
    if config.adapt_head == "inherited":
        variables |= _inherited_heads(task, source, fresh["params"])
    return unflatten_dict(variables)
