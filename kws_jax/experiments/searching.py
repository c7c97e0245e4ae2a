"""What a search adds to training: its budgets, and the derived network with its scores."""

import dataclasses
import logging
import math
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from kws_jax.architecture_file import as_text, described
from kws_jax.data.prefetch import prefetch
from kws_jax.errors import UserError
from kws_jax.experiments.adaptation import taken_over
from kws_jax.experiments.phase import Results
from kws_jax.experiments.preparation import PreparedData
from kws_jax.models.architecture import Architecture
from kws_jax.models.cells import SCOPE, edge_alphas
from kws_jax.search import derive
from kws_jax.search.budget import Budget, overspend
from kws_jax.storage import write_text
from kws_jax.tasks.task import Scores, Task, Variables
from kws_jax.training.evaluation import score
from kws_jax.training.mesh import replicate, shard_rows

logger = logging.getLogger("kws_jax")
ALPHA_FIELDS = "alpha_entropy", "alpha_moved", "parameter_free_share"
_RECALIBRATION_BATCHES = 50  # BatchNorm then keeps 0.9 ** 50, or 0.5%, of the old statistics.


def layer_costs(task: Task) -> dict[str, dict[tuple[str, ...], float]]:
    shapes = jax.eval_shape(task.init, jax.random.key(0))
    sizes = {path: weights.size for path, weights in flatten_dict(shapes["params"]).items()}
    return {"multiplies": task.multiplies_by_layer(shapes), "params": sizes}


def _budgets(
    task: Task, space: Architecture, settings: ConfigDict, edges_per_node: int
) -> tuple[Budget, ...]:
    """Refuses a budget that no network of `space` fits."""
    if not (settings.max_multiplies or settings.max_params):
        return ()
    budgets = tuple(
        Budget.from_layers(f"search.max_{name}", most, space, costs)
        for name, costs in layer_costs(task.with_architecture(space)).items()
        if (most := settings[f"max_{name}"])
    )
    for budget in budgets:
        if (least := budget.cheapest(space, edges_per_node)) > budget.most:
            raise UserError(
                f"{budget.setting} is too small: the cheapest network here "
                f"takes {math.ceil(least):,}. Raise it, or use fewer channels."
            )
    return budgets


@dataclasses.dataclass(frozen=True)
class Search:
    data: PreparedData
    mixed: Architecture
    space: Architecture
    """The same at the derived network's width, of which `mixed` may have only a share."""
    edges_per_node: int
    budgets: tuple[Budget, ...]

    @classmethod
    def of(cls, data: PreparedData) -> "Search | None":
        """None for a fixed network. A budget that nothing fits is refused here, before any step."""
        config, task = data.record.config, data.task
        if not (mixed := task.search_space):
            if task.architecture:
                _budgets(task, task.architecture, config.search, len(task.architecture.edges))
            return None
        space, kept = mixed.with_channels(config.model.channels), config.search.edges_per_node
        search = cls(data, mixed, space, kept, _budgets(task, space, config.search, kept))
        search.random_architecture(0)  # Limits may each be possible, and not all at once.
        return search

    @property
    def _limits(self) -> tuple[Budget, ...]:
        """What deriving must keep to. Only the budgets among them steer alpha."""
        if (share := self.data.record.config.search.max_parameter_free) == 1:
            return self.budgets
        return *self.budgets, Budget.of_parameter_free(share, self.space, self.edges_per_node)

    def derived(self, variables: Variables) -> Architecture:
        return derive.derive(self.space, edge_alphas(variables), self.edges_per_node, self._limits)

    def penalty(self, alpha: Any) -> jax.Array:
        return overspend(self.budgets, self.space, alpha[SCOPE], self.edges_per_node)

    def random_architecture(self, seed: int) -> Architecture:
        return derive.random_architecture(self.space, self.edges_per_node, self._limits, seed)

    def conclude(self, run: Path, variables: Variables) -> Results:
        """Writes architecture.json, and returns what a search adds to results.json."""
        alpha, task = edge_alphas(variables), self.data.task
        fixed = self.derived(variables)
        weights = derive.mixing_weights(self.space, alpha)
        write_text(run / "architecture.json", as_text(described(fixed, self.space, weights)))
        costs = layer_costs(task.with_architecture(fixed))
        found = {
            "alpha_moved": derive.moved_share(self.space, alpha),
            "parameter_free_share": derive.parameter_free_share(fixed),
            **{f"derived_{name}": round(sum(own.values())) for name, own in costs.items()},
        }
        logger.info(
            f"Alpha moved {found['alpha_moved']:.1%} of each edge's weight. The derived network "
            f"has {found['derived_params']:,} parameters and {found['derived_multiplies']:,} "
            f"multiplies, and {found['parameter_free_share']:.0%} of its edges are parameter-free."
        )
        return {"alpha_entropy": float(derive.mean_entropy(alpha)), **found}

    def score_untrained(self, variables: Variables) -> Scores:
        """The derived network's test scores on the mixed one's weights, with new statistics."""
        data = self.data
        fixed = self.derived(variables)
        task = data.task.with_architecture(self.mixed.narrowed(fixed.candidates))
        key = jax.random.key(data.record.config.seed)
        kept = replicate(taken_over(variables, jax.eval_shape(task.init, key)))
        loss = jax.default_matmul_precision("highest")(task.training_loss(data.corpus))
        new_statistics = jax.jit(lambda variables, batch: loss(variables, batch, key)[1])
        # One bucket, so one compilation.
        bucket = max(data.sampler.buckets, key=lambda bucket: len(bucket.train))
        draws = data.sampler.draws(0, _RECALIBRATION_BATCHES * len(data.sampler.buckets))
        chosen = [draw for draw in draws if draw.bucket is bucket]
        for batch in prefetch(lambda draw: shard_rows(draw.load(data.skipped.add)[0]), chosen):
            kept["batch_stats"] = replicate(new_statistics(kept, batch))
        scores = score(task, kept, data.splits["test"]).scores
        logger.info("Derived, untrained (search.retrain would train it): %s", task.describe(scores))
        return scores
