"""What a derived network may cost, and the penalty that steers a search towards that."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kws_jax.errors import UserError
from kws_jax.models.architecture import Architecture, Edge
from kws_jax.models.candidates import ZERO, is_parameter_free
from kws_jax.models.cells import SCOPE, get_shared_operation_name, operation_name
from kws_jax.models.cost import WHILE_BODY


def _derivable(edge: Edge) -> np.ndarray:
    return np.array(edge.candidates) != ZERO


def _list_operation_names(edge: Edge) -> list[str]:
    return [
        get_shared_operation_name(edge, name)
        if is_parameter_free(name)
        else operation_name(edge, name)
        for name in edge.candidates
    ]


@dataclasses.dataclass(frozen=True)
class Budget:
    setting: str
    """As the user stated it, for messages."""
    most: float
    fixed: float
    """The cost of everything but the edges."""
    by_edge: Mapping[str, np.ndarray]
    """The cost of each of an edge's candidates."""

    @classmethod
    def from_layers(
        cls, key: str, most: float, space: Architecture, costs: Mapping[tuple[str, ...], float]
    ) -> "Budget":
        """Builds a budget from `costs`, which is by module path in the supernet.

        A parameter-free candidate costs the same on every edge that shares it, which is an upper
        bound on what the derived network computes.
        """
        operation_costs: dict[str, float] = collections.defaultdict(float)
        for path, cost in costs.items():
            if WHILE_BODY in path:
                raise UserError(
                    f"{key} cannot bound {'/'.join(path[: path.index(WHILE_BODY)])}, which has "
                    "MACs in a lax.while_loop. Use lax.scan, whose trip count is static."
                )
            if len(path) > 1 and path[0] == SCOPE:
                operation_costs[path[1]] += cost
        names = {edge.name: _list_operation_names(edge) for edge in space.edges}
        by_edge = {edge: np.array([operation_costs[n] for n in names[edge]]) for edge in names}
        edge_cost = sum(operation_costs[name] for name in sorted(set().union(*names.values())))
        return cls(f"{key}={most:,.0f}", most, sum(costs.values()) - edge_cost, by_edge)

    @classmethod
    def of_parameter_free(cls, share: float, space: Architecture, edges_per_node: int) -> "Budget":
        """At most this share of the derived edges may be pools or skips."""
        kept = sum(min(edges_per_node, len(edges)) for edges in space.nodes)
        by_edge = {
            e.name: np.array([*map(is_parameter_free, e.candidates)], int) for e in space.edges
        }
        return cls(f"search.max_parameter_free={share}", round(share * kept, 6), 0, by_edge)

    @property
    def room(self) -> float:
        return self.most - self.fixed

    def cheapest(self, space: Architecture, edges_per_node: int) -> float:
        """The least that a derived network can cost."""

        def least(edge: Edge) -> float:
            costs = self.by_edge[edge.name]
            return costs[_derivable(edge)].min(initial=costs.max())

        kept = (sorted(map(least, edges))[:edges_per_node] for edges in space.nodes)
        return self.fixed + sum(map(sum, kept))

    def expected(
        self, space: Architecture, alpha: Mapping[str, Any], edges_per_node: int
    ) -> jax.Array:
        """The edges' mean cost, if each node keeps edges at random and draws candidates by alpha.

        Deriving never picks zero, so a search cannot meet the budget by favouring it.
        """

        def mean_cost(edge: Edge) -> jax.Array:
            return (
                jax.nn.softmax(alpha[edge.name], where=_derivable(edge)) @ self.by_edge[edge.name]
            )

        kept = [min(edges_per_node / len(e), 1) * sum(map(mean_cost, e)) for e in space.nodes]
        return jnp.stack(kept).sum()

    def of_favourites(
        self, space: Architecture, alpha: Mapping[str, Any], edges_per_node: int
    ) -> jax.Array:
        """The cost of the edges that alpha would pick now, if there were no budget."""

        def node_cost(edges: list[Edge]) -> jax.Array:
            weights = jnp.stack([jax.nn.softmax(alpha[e.name]) * _derivable(e) for e in edges])
            costs = jnp.array([self.by_edge[edge.name] for edge in edges])
            kept = jnp.argsort(-weights.max(1))[:edges_per_node]
            return costs[kept, weights[kept].argmax(1)].sum()

        return jnp.stack([*map(node_cost, space.nodes)]).sum()


def overspend(
    budgets: Sequence[Budget], space: Architecture, alpha: Mapping[str, Any], edges_per_node: int
) -> jax.Array:
    """The sum of ln(the edges' expected cost), over the budgets that alpha's favourites exceed.

    Holding the expected cost itself under a budget collapses the search: only a lot of weight on
    free candidates can offset the dear ones that will never be picked.
    """
    search = space, alpha, edges_per_node
    terms = (
        (budget.of_favourites(*search) > budget.room) * jnp.log1p(budget.expected(*search))
        for budget in budgets
    )
    return sum(terms, jnp.zeros(()))
