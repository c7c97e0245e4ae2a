"""The record of a stack of cells, for a search space and for a derived network alike."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

Pair = tuple[int, int]
EdgeCandidates = Mapping[str, Sequence[str]]
"""The candidates on each edge, by the edge's name."""


def as_tuples(value: Any) -> Any:
    """JSON gives lists, and a network's fields must be hashable."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


@dataclasses.dataclass(frozen=True)
class Edge:
    """A link between two nodes of a cell. With several candidates it is mixed, and has an alpha."""

    cell: int
    source: int
    target: int
    candidates: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"cell_{self.cell}_edge_{self.source}_{self.target}"


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a search leaves as it is. Each field is the config key of that name under `model`."""

    nodes: int
    channels: int
    stem_strides: tuple[Pair, ...] = ()
    cell_pools: tuple[Pair, ...] = ((1, 1),)
    widening: float = 1.0
    pool: Pair = (1, 1)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Layout":
        """From a config's `model` section, or an architecture file's contents."""
        return cls(*(as_tuples(settings[field.name]) for field in dataclasses.fields(cls)))

    @property
    def widths(self) -> list[int]:
        """Each cell's channels."""
        return [round(self.channels * self.widening**cell) for cell in range(len(self.cell_pools))]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Node 0 is a cell's input. Each of its other nodes is the sum of its incoming edges."""

    layout: Layout
    edges: tuple[Edge, ...]

    @property
    def is_mixed(self) -> bool:
        return any(len(edge.candidates) > 1 for edge in self.edges)

    @property
    def candidates(self) -> dict[str, list[str]]:
        return {edge.name: list(edge.candidates) for edge in self.edges}

    def incoming(self, cell: int) -> list[list[Edge]]:
        """The edges into each node of a cell, from node 1 on."""
        return [
            [edge for edge in self.edges if (edge.cell, edge.target) == (cell, node)]
            for node in range(1, self.layout.nodes + 1)
        ]

    @property
    def nodes(self) -> list[list[Edge]]:
        """The edges into each node of every cell."""
        return [*itertools.chain(*map(self.incoming, range(len(self.layout.cell_pools))))]

    def with_channels(self, channels: int) -> "Architecture":
        return dataclasses.replace(self, layout=dataclasses.replace(self.layout, channels=channels))

    def narrowed(self, candidates: EdgeCandidates) -> "Architecture":
        """Only the edges that are named, with these candidates."""
        edges = (
            dataclasses.replace(edge, candidates=tuple(candidates[edge.name]))
            for edge in self.edges
            if edge.name in candidates
        )
        return dataclasses.replace(self, edges=tuple(edges))


def search_space(layout: Layout, candidates: Sequence[str]) -> Architecture:
    """In each cell, every node linked to every earlier one, by every candidate."""
    edges = (
        Edge(cell, source, target, tuple(candidates))
        for cell in range(len(layout.cell_pools))
        for target in range(1, layout.nodes + 1)
        for source in range(target)
    )
    return Architecture(layout, tuple(edges))
