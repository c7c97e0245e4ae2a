"""A stem and a stack of DARTS cells: the convolutions of every searched network."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from kws_jax.layers.fusion import materialise, recomputed
from kws_jax.layers.normalisation import MaskedBatchNorm
from kws_jax.layers.pooling import downsample_by_max
from kws_jax.layers.winograd import shared_transforms
from kws_jax.models.architecture import Architecture, Edge
from kws_jax.models.candidates import CANDIDATES, Learned, ParameterFree
from kws_jax.models.conv_block import ConvBlock
from kws_jax.models.cost import attribute_macs

SCOPE = "cells"
"""What a network calls its `Cells`, and so where each collection keeps their variables."""


def edge_alphas(variables: Mapping[str, Any]) -> dict[str, Any]:
    """A mixed network's alpha, by the edge's name."""
    return variables["alpha"][SCOPE]


def operation_name(edge: Edge, candidate: str) -> str:
    return f"{edge.name}_{candidate}"


def get_shared_operation_name(edge: Edge, candidate: str) -> str:
    """Returns the name of a parameter-free candidate, which a node's outgoing edges share."""
    return f"cell_{edge.cell}_node_{edge.source}_{candidate}"


class _Operation(nn.Module):
    """A learned candidate, ReLU and BatchNorm, times its mixing weight."""

    candidate: Learned
    train: bool

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array, weight: jax.Array) -> jax.Array:
        def normalise(inner: jax.Array) -> jax.Array:
            return jnp.where(mask, MaskedBatchNorm()(inner, mask, self.train), 0)

        maps = nn.relu(self.candidate.apply(maps, normalise)).astype(maps.dtype)
        return MaskedBatchNorm(name="norm")(maps, mask, self.train, weight)


class Cells(nn.Module):
    """H_i = sum over edges j -> i, and their candidates f, of softmax(alpha_ji)_f * f(H_j).

    Chen et al. 2020, arXiv 2005.07029. A cell's output is H_1..H_K side by side. Input and
    output are zero at padded frames.
    """

    architecture: Architecture
    rematerialise: bool = False

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array, train: bool) -> jax.Array:
        layout = self.architecture.layout
        for depth, strides in enumerate(layout.stem_strides):
            maps = ConvBlock(layout.channels, 3, strides, name=f"stem_{depth}")(maps, mask, train)
            mask = mask[:, :: strides[0]]
        nodes = [maps]
        for cell, (pool, width) in enumerate(zip(layout.cell_pools, layout.widths, strict=True)):
            maps = jnp.concatenate([downsample_by_max(node, mask, pool) for node in nodes], -1)
            mask = mask[:, :: pool[0]]
            if cell:
                maps = ConvBlock(width, 1, name=f"join_{cell}")(maps, mask, train)
            with shared_transforms():
                nodes = self._cell(cell, maps, mask, train)
        return jnp.concatenate([downsample_by_max(node, mask, layout.pool) for node in nodes], -1)

    @nn.nowrap
    def _cell(self, cell: int, maps: jax.Array, mask: jax.Array, train: bool) -> list[jax.Array]:
        nodes = [maps]
        shared_outputs: dict[str, jax.Array] = {}

        def term(edge: Edge, name: str, weight: jax.Array) -> jax.Array:
            candidate = CANDIDATES[name]
            if isinstance(candidate, ParameterFree):
                shared_name = get_shared_operation_name(edge, name)
                if shared_name not in shared_outputs:
                    with attribute_macs((*self.path, shared_name)):
                        output = candidate.apply(nodes[edge.source], mask)
                    shared_outputs[shared_name] = materialise(output)
                return weight * shared_outputs[shared_name]
            block = _Operation(candidate, train, name=operation_name(edge, name))
            if self.rematerialise and train:
                return recomputed(block, nodes[edge.source], mask, weight)
            return block(nodes[edge.source], mask, weight)

        for edges in self.architecture.incoming(cell):
            total = sum(
                term(edge, name, weight)
                for edge in edges
                for name, weight in zip(edge.candidates, self._weights(edge), strict=True)
            )
            nodes.append(materialise(jnp.where(mask, total, 0).astype(maps.dtype)))
        return nodes[1:]

    @nn.nowrap
    def _weights(self, edge: Edge) -> jax.Array:
        if len(edge.candidates) == 1:
            return jnp.ones(1)
        return nn.softmax(self.variable("alpha", edge.name, jnp.zeros, len(edge.candidates)).value)
