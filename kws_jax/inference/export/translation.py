"""A JAX function -> an ONNX model, equation by equation.

jax2onnx would do this, but it needs an older Orbax than the one that reads our checkpoints.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper

from kws_jax.errors import UserError
from kws_jax.inference.export.graph import Graph, Value, declared
from kws_jax.inference.export.operators import ELEMENTWISE, SHAPED, Unsupported

_OPSET, _IR_VERSION = 18, 8
_CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call"
_LARGEST_NEW_CONSTANT = 2**16


def _constant(array: Any, dtype: Any = None) -> Value:
    return Value(np.asarray(array, dtype), np.shape(array))


def _is_static(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _needed(jaxpr: Any) -> list[Any]:
    """Without what only a gradient would use."""
    live, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if live.intersection(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _folded(equation: Any, inputs: list[Value]) -> list[Value] | None:
    """Computes now what depends on the weights alone, such as BatchNorm's coefficients."""
    shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    is_known = inputs and all(isinstance(value.source, np.ndarray) for value in inputs)
    if not (is_known and all(map(_is_static, shapes))):
        return None
    largest = max(_LARGEST_NEW_CONSTANT, *(math.prod(value.shape) for value in inputs))
    if max(map(math.prod, shapes)) > largest:
        return None
    whole = (np.broadcast_to(own.source, shape) for own, shape in zip(inputs, shapes, strict=False))
    found = equation.primitive.bind(*whole, **equation.params)
    return [*map(_constant, found if equation.primitive.multiple_results else [found])]


def _broadcast(graph: Graph, equation: Any, value: Value) -> Value:
    places, rank = equation.params["broadcast_dimensions"], equation.outvars[0].aval.ndim
    sizes = dict(zip(places, value.shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(rank))
    if isinstance(value.source, np.ndarray):
        return _constant(value.source.reshape(shape))
    new = [axis for axis in range(rank) if axis not in places]
    return Value(graph.add("Unsqueeze", value.source, graph.sizes(new)), shape) if new else value


def _without_leading_ones(source: str | np.ndarray) -> str | np.ndarray:
    """The quantiser takes a bias only as a vector."""
    while isinstance(source, np.ndarray) and source.ndim > 1 and len(source) == 1:
        source = source[0]
    return source


def _elementwise(graph: Graph, equation: Any, inputs: list[Value]) -> Value:
    name, first = equation.primitive.name, inputs[0].source
    if name == "select_n" and isinstance(first, np.ndarray) and len(np.unique(first)) == 1:
        return inputs[1 + int(first.flat[0])]
    shapes = [value.shape for value in inputs if value.shape]
    shape = tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True))
    sources = [value.source for value in inputs]
    if any(isinstance(value.source, str) and value.shape for value in inputs):
        sources = [*map(_without_leading_ones, sources)]
    return Value(ELEMENTWISE[name](graph, equation, *sources), shape)


def _same_ranks(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(whole.aval.ndim == part.ndim for whole, part in zip(outside, inside, strict=True))


def _scan(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    own = equation.params
    body = own["jaxpr"]
    # By rank, because JAX's releases record these counts in different ways.
    carried = _same_ranks(equation.outvars, body.out_avals)
    fixed = _same_ranks(equation.invars, body.in_avals) - carried
    changing = {graph.fresh(): aval for aval in body.in_avals[fixed:]}
    arguments = [Value(name, aval.shape) for name, aval in changing.items()]
    nodes: list[onnx.NodeProto] = []
    with graph.into(nodes):
        results = zip(_run(graph, body, inputs[:fixed] + arguments), body.out_avals, strict=True)
        outputs = [
            declared(graph.add("Identity", graph.whole(value, aval.shape)), aval.dtype)
            for value, aval in results
        ]
    described = [declared(name, aval.dtype) for name, aval in changing.items()]
    given = zip(inputs[fixed:], equation.invars[fixed:], strict=True)
    scanned = len(changing) - carried
    found = graph.add_many(
        "Scan",
        [graph.whole(value, variable.aval.shape) for value, variable in given],
        len(outputs),
        body=helper.make_graph(nodes, graph.fresh("body"), described, outputs),
        num_scan_inputs=scanned,
        scan_input_directions=[int(own["reverse"])] * scanned,
        scan_output_directions=[int(own["reverse"])] * (len(outputs) - carried) or None,
    )
    return [Value(name, out.aval.shape) for name, out in zip(found, equation.outvars, strict=True)]


def _translated(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    name, own = equation.primitive.name, equation.params
    if name in _CALLS:
        return _run(graph, own.get("jaxpr") or own["call_jaxpr"], inputs)
    if name == "scan":
        return _scan(graph, equation, inputs)
    if name == "broadcast_in_dim":
        return [_broadcast(graph, equation, inputs[0])]
    if folded := _folded(equation, inputs):
        return folded
    if name in ELEMENTWISE:
        return [_elementwise(graph, equation, inputs)]
    if name not in SHAPED:
        raise Unsupported
    given = zip(inputs, equation.invars, strict=True)
    found = SHAPED[name](graph, equation, *(graph.whole(v, var.aval.shape) for v, var in given))
    sources = found if equation.primitive.multiple_results else [found]
    return [Value(s, out.aval.shape) for s, out in zip(sources, equation.outvars, strict=True)]


def _run(graph: Graph, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, array in zip(jaxpr.constvars, closed.consts, strict=True):
        known[variable] = _constant(array, variable.aval.dtype)

    def read(atom: Any) -> Value:
        aval = atom.aval
        return _constant(atom.val, aval.dtype) if isinstance(atom, Literal) else known[atom]

    for equation in _needed(jaxpr):
        try:
            results = _translated(graph, equation, [*map(read, equation.invars)])
        except Unsupported as error:
            raise UserError(
                f"The network uses {equation.primitive.name} in a way that has no ONNX form here. "
                "Export it for JAX, to a file that ends in .jax."
            ) from error
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def to_onnx(function: Callable[[jax.Array], jax.Array], shape: Sequence[Any]) -> onnx.ModelProto:
    """`function` takes float32 "samples" of a `shape` that may be symbolic, and gives "scores"."""
    graph = Graph()
    with jax.default_matmul_precision(None):  # A stated precision marks what int8 must leave alone.
        traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
    graph.measure("samples", shape)
    (scores,), (out,) = _run(graph, traced, [Value("samples", tuple(shape))]), traced.out_avals
    graph.nodes.append(helper.make_node("Identity", [graph.whole(scores, out.shape)], ["scores"]))

    def named(sizes: Sequence[Any]) -> list[Any]:
        """The only size that is worked out from others is a recogniser's."""
        return [n if isinstance(n, int) else str(n) if n in shape else "frames" for n in sizes]

    inputs = [declared("samples", np.float32, named(shape))]
    outputs = [declared("scores", np.float32, named(out.shape))]
    return helper.make_model(
        helper.make_graph(graph.nodes, "kws_jax", inputs, outputs, graph.constants),
        producer_name="kws_jax",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
