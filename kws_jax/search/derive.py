"""What alpha says: how decided it is, and the fixed network that it picks."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from kws_jax.errors import UserError
from kws_jax.models.architecture import Architecture, Edge
from kws_jax.models.candidates import ZERO, is_parameter_free
from kws_jax.search.budget import Budget

# The solver tells values apart down to about 1e-6, and a short search moves alpha by less.
_SCALE, _TIE_BREAK = 1e7, 1e-4


def mean_entropy(alpha: Any) -> jax.Array:
    """The entropy of softmax(alpha) in nats, averaged over edges: log(candidates) at the start."""
    entropies = [-jax.nn.softmax(a) @ jax.nn.log_softmax(a) for a in jax.tree.leaves(alpha)]
    return jnp.stack(entropies).mean()


def mixing_weights(space: Architecture, alpha: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """softmax(alpha), by edge and candidate."""

    def weights(edge: Edge) -> dict[str, float]:
        scores = np.exp(np.asarray(alpha[edge.name], np.float64) - np.max(alpha[edge.name]))
        return dict(zip(edge.candidates, (scores / scores.sum()).tolist(), strict=True))

    return {edge.name: weights(edge) for edge in space.edges}


def moved_share(space: Architecture, alpha: Mapping[str, Any]) -> float:
    """How much of an edge's weight, on average, has moved since all its candidates were equal."""
    weights = (np.array([*edge.values()]) for edge in mixing_weights(space, alpha).values())
    return float(np.mean([np.abs(own - own.mean()).sum() / 2 for own in weights]))


def parameter_free_share(fixed: Architecture) -> float:
    return float(np.mean([is_parameter_free(*edge.candidates) for edge in fixed.edges]))


def derive(
    space: Architecture,
    alpha: Mapping[str, Any],
    edges_per_node: int,
    budgets: Sequence[Budget] = (),
) -> Architecture:
    """The fixed network whose operations have the most mixing weight, of those that fit.

    Where no budget binds, that is each node's strongest edges, each with its strongest candidate
    other than zero. Ties go to the earlier source and candidate.
    """
    weights = mixing_weights(space, alpha)
    choices = [(e, name) for e in space.edges for name in e.candidates if name != ZERO]
    limits = []
    for edges in space.nodes:
        kept = min(edges_per_node, len(edges))
        limits.append(([edge in edges for edge, _ in choices], kept, kept))
        limits += [([edge is own for edge, _ in choices], 0, 1) for own in edges]
    for budget in budgets:
        costs = [budget.by_edge[edge.name][edge.candidates.index(name)] for edge, name in choices]
        limits.append((costs, 0, int(budget.room)))
    strengths = np.array([weights[edge.name][name] for edge, name in choices])
    solution = scipy.optimize.milp(
        _TIE_BREAK * np.arange(len(choices)) - _SCALE * strengths,
        integrality=1,
        constraints=scipy.optimize.LinearConstraint(*map(np.array, zip(*limits, strict=True))),
        options={"mip_rel_gap": 0},
    )
    if not solution.success:
        stated = " and ".join(budget.setting for budget in budgets)
        raise UserError(f"No network of this search space fits {stated}.")
    chosen = (choice for choice, taken in zip(choices, solution.x, strict=True) if taken > 0.5)
    return space.narrowed({edge.name: [name] for edge, name in chosen})


def random_architecture(
    space: Architecture, edges_per_node: int, budgets: Sequence[Budget], seed: int
) -> Architecture:
    """What a search that learned nothing would derive. With no budget, all are equally likely."""
    rng = np.random.default_rng(seed)
    alpha = {edge.name: rng.normal(size=len(edge.candidates)) for edge in space.edges}
    return derive(space, alpha, edges_per_node, budgets)
