"""architecture.json: a fixed network's layout and edges, as a search writes and a person edits."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kws_jax.errors import UserError
from kws_jax.models.architecture import Architecture, Edge, Layout
from kws_jax.packaged import CONFIGS
from kws_jax.settings import LAYOUT
from kws_jax.storage import as_path

ARCHITECTURE_FORMAT = 1
_LARGEST_BYTES = 8_000_000  # The largest search space that the settings allow takes under 1 MB.
_PLACE = "cell", "source", "target"


def _place(edge: Edge) -> dict[str, int]:
    return {field: getattr(edge, field) for field in _PLACE}


def described(
    fixed: Architecture,
    space: Architecture | None = None,
    weights: Mapping[str, Mapping[str, float]] | None = None,
) -> dict[str, Any]:
    """The file's contents. A search adds its `space`, and the mixing `weights` by edge."""
    edges = [_place(edge) | {"operation": edge.candidates[0]} for edge in fixed.edges]
    contents = {"format_version": ARCHITECTURE_FORMAT, **dataclasses.asdict(fixed.layout)}
    if not (space and weights):
        return contents | {"edges": edges}
    return contents | {
        "edges": [
            row | {"weight": weights[edge.name][edge.candidates[0]]}
            for row, edge in zip(edges, fixed.edges, strict=True)
        ],
        "mixed_edges": [_place(edge) | {"weights": weights[edge.name]} for edge in space.edges],
    }


def as_text(contents: Mapping[str, Any]) -> str:
    """JSON with a line for each setting and each edge."""

    def shown(key: str, value: Any) -> str:
        if not key.endswith("edges"):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"

    fields = (f'  "{key}": {shown(key, value)}' for key, value in contents.items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _layout(contents: Mapping[str, Any]) -> Layout:
    for name, (_, rule) in LAYOUT.items():
        if not rule.holds(contents.get(name)):
            raise ValueError(f'"{name}" must be {rule.expected}')
    return Layout.from_settings(contents)


def _edge(row: Any, layout: Layout) -> Edge:
    fields = row if isinstance(row, dict) else {}
    cell, source, target = (fields.get(field) for field in _PLACE)
    if not (
        type(cell) is type(source) is type(target) is int
        and 0 <= cell < len(layout.cell_pools)
        and 0 <= source < target <= layout.nodes
        and isinstance(fields.get("operation"), str)
    ):
        raise ValueError(
            f'the edge {json.dumps(row)[:100]} needs an "operation", a "cell" from 0 to '
            f'{len(layout.cell_pools) - 1}, and 0 <= "source" < "target" <= {layout.nodes}'
        )
    return Edge(cell, source, target, (fields["operation"].strip().lower(),))


def _parsed(contents: Any) -> Architecture:
    if not isinstance(contents, dict) or not isinstance(contents.get("edges"), list):
        raise ValueError('it has no list of "edges"')
    if (version := contents.get("format_version")) != ARCHITECTURE_FORMAT:
        raise ValueError(
            f'"format_version" is {json.dumps(version)}, and this release reads only 1'
        )
    layout = _layout(contents)
    edges = [_edge(row, layout) for row in contents["edges"]]
    if len({edge.name for edge in edges}) < len(edges):
        raise ValueError("two of its edges join the same nodes")
    edges.sort(key=lambda edge: (edge.cell, edge.target, edge.source))
    architecture = Architecture(layout, tuple(edges))
    if [] in architecture.nodes:
        cell, node = divmod(architecture.nodes.index([]), layout.nodes)
        raise ValueError(f"no edge leads to node {node + 1} of cell {cell}")
    return architecture


def _locate(reference: str | Path) -> Path:
    path = as_path(reference)
    if path.exists():
        return path / "architecture.json" if path.is_dir() else path
    packaged = {file.stem: file for file in sorted(CONFIGS.glob("architectures/*.json"))}
    name = str(reference).removeprefix("configs/architectures/").removesuffix(".json")
    if name not in packaged:
        known = ", ".join(packaged)
        raise UserError(f"There is no architecture {reference}. The packaged ones are: {known}.")
    return packaged[name]


def read_architecture(reference: str | Path) -> Architecture:
    """`reference` is a file, a run's folder, or the name of a packaged architecture."""
    path = _locate(reference)
    try:
        with path.open("rb") as file:
            if len(contents := file.read(_LARGEST_BYTES + 1)) > _LARGEST_BYTES:
                raise ValueError(f"it is over {_LARGEST_BYTES // 10**6} MB")
        return _parsed(json.loads(contents))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not an architecture: {error}.") from error
