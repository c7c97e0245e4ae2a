"""Dropping a mixed network's weakest candidates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kws_jax.models.architecture import Architecture, Edge


def prune(space: Architecture, alpha: Mapping[str, Any], kept: int) -> Architecture:
    """Each edge keeps its `kept` strongest candidates, in order. Ties go to the earlier."""

    def strongest(edge: Edge) -> list[str]:
        ranked = np.argsort(-np.asarray(alpha[edge.name]), stable=True)
        return [edge.candidates[index] for index in sorted(ranked[:kept])]

    return space.narrowed({edge.name: strongest(edge) for edge in space.edges})


def surviving_alpha(
    space: Architecture, alpha: Mapping[str, Any], pruned: Architecture
) -> dict[str, np.ndarray]:
    """The entries of `space`'s alpha for the candidates that `pruned` still has."""
    return {
        edge.name: np.asarray(alpha[edge.name])[np.isin(edge.candidates, kept.candidates)]
        for edge, kept in zip(space.edges, pruned.edges, strict=True)
    }
