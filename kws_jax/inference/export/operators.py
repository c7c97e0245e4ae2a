"""JAX's primitives as ONNX operators. Each takes the graph, the equation and its inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kws_jax.inference.export.graph import Graph, tensor_type

EXACT = "exact"
"""Starts the name of each product that must never be quantised."""
Operator = Callable[..., Any]


class Unsupported(Exception):
    """A form of a primitive that none of the project's layers uses."""


def _require(holds: Any) -> None:
    if not holds:
        raise Unsupported


def _shape(equation: Any, operand: int = 0) -> tuple[Any, ...]:
    return equation.invars[operand].aval.shape


def _out(equation: Any) -> Any:
    return equation.outvars[0].aval


def _number(equation: Any, value: float) -> np.ndarray:
    return np.asarray(value, _out(equation).dtype)


def _same(kind: str) -> Operator:
    return lambda graph, _, *inputs: graph.add(kind, *inputs)


def _maximum(graph: Graph, _: Any, left: Any, right: Any) -> str:
    is_relu = isinstance(right, np.ndarray) and right.dtype.kind == "f" and not right.any()
    return graph.add("Relu", left) if is_relu and right.size == 1 else graph.add("Max", left, right)


def _select(graph: Graph, equation: Any, which: Any, *cases: Any) -> str:
    _require(equation.invars[0].aval.dtype == bool and _out(equation).dtype != bool)
    return graph.add("Where", which, cases[1], cases[0])


_ONE_TO_ONE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "min", "neg", "abs", "sign")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "erf", "and", "or", "not")},
    "logistic": "Sigmoid",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
}
ELEMENTWISE: dict[str, Operator] = {
    **{name: _same(kind) for name, kind in _ONE_TO_ONE.items()},
    **dict.fromkeys(("copy", "stop_gradient"), lambda g, e, x: x),
    "max": _maximum,
    "select_n": _select,
    "ne": lambda g, e, *pair: g.add("Not", g.add("Equal", *pair)),
    "rem": lambda g, e, *pair: g.add("Mod", *pair, fmod=1),
    "square": lambda g, e, x: g.add("Mul", x, x),
    "integer_pow": lambda g, e, x: g.add("Pow", x, _number(e, e.params["y"])),
    "rsqrt": lambda g, e, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "expm1": lambda g, e, x: g.add("Sub", g.add("Exp", x), _number(e, 1)),
    "convert_element_type": lambda g, e, x: g.add("Cast", x, to=tensor_type(_out(e).dtype)),
}


def _slice(graph: Graph, source: Any, bounds: dict[int, tuple[Any, Any, int]]) -> Any:
    """`bounds` has (start, stop, stride) by axis."""
    if not bounds:
        return source
    starts, stops, strides = zip(*bounds.values(), strict=True)
    return graph.add("Slice", source, *map(graph.sizes, (starts, stops, [*bounds], strides)))


def _static_slice(graph: Graph, equation: Any, source: Any) -> Any:
    own, shape = equation.params, _shape(equation)
    strides = own["strides"] or [1] * len(shape)
    bounds = enumerate(zip(own["start_indices"], own["limit_indices"], strides, strict=True))
    return _slice(graph, source, {axis: b for axis, b in bounds if b != (0, shape[axis], 1)})


def _dynamic_slice(graph: Graph, equation: Any, source: Any, *indices: Any) -> str:
    sizes = equation.params["slice_sizes"]
    starts = graph.add("Concat", *(graph.reshaped(index, [1]) for index in indices), axis=0)
    starts = graph.add("Max", graph.add("Cast", starts, to=tensor_type(np.int64)), np.int64(0))
    room = [whole - part for whole, part in zip(_shape(equation), sizes, strict=True)]
    starts = graph.add("Min", starts, graph.sizes(room))
    return graph.add("Slice", source, starts, graph.add("Add", starts, graph.sizes(sizes)))


def _split(graph: Graph, equation: Any, source: Any) -> list[str]:
    sizes, axis = equation.params["sizes"], int(equation.params["axis"])
    return graph.add_many("Split", [source, graph.sizes(sizes)], len(sizes), axis=axis)


def _stack(graph: Graph, equation: Any, *sources: Any) -> str:
    axis = equation.params["axis"]
    parts = (graph.add("Unsqueeze", source, graph.sizes([axis])) for source in sources)
    return graph.add("Concat", *parts, axis=axis)


def _pad(graph: Graph, equation: Any, source: Any, fill: Any) -> Any:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(not any(between))
    return graph.add("Pad", source, graph.sizes([*before, *after]), fill)


def _counting(graph: Graph, size: Any, axis: int, rank: int, dtype: Any = np.int64) -> Any:
    """0, 1, 2 and so on, along one axis of `rank`."""
    steps = graph.add("Range", np.int64(0), graph.reshaped(graph.sizes([size]), []), np.int64(1))
    steps = graph.reshaped(steps, [size if own == axis else 1 for own in range(rank)])
    return graph.add("Cast", steps, to=tensor_type(dtype))


def _iota(graph: Graph, equation: Any) -> str:
    axis, out = equation.params["dimension"], _out(equation)
    steps = _counting(graph, out.shape[axis], axis, out.ndim, out.dtype)
    return graph.add("Expand", steps, graph.sizes(out.shape))


def _gather(graph: Graph, equation: Any, source: Any, indices: Any) -> str:
    """From the flattened source, at each output's place in it. Indices must be in range."""
    numbers, shape, out = equation.params["dimension_numbers"], _shape(equation), _out(equation)
    if len(numbers.start_index_map) == 1 and not numbers.operand_batching_dims:
        (axis,), rank = numbers.start_index_map, len(_shape(equation, 1)) - 1
        is_whole = equation.params["slice_sizes"] == (*shape[:axis], 1, *shape[axis + 1 :])
        others = (*range(axis), *range(axis + rank, out.ndim))
        if is_whole and numbers.collapsed_slice_dims == (axis,) and numbers.offset_dims == others:
            indices = graph.add("Squeeze", indices, graph.sizes([-1]))
            return graph.add("Gather", source, indices, axis=axis)  # As `jnp.take`.
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    indexed = [axis for axis in range(out.ndim) if axis not in numbers.offset_dims]
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    running = zip(
        [*(a for a in range(len(shape)) if a not in dropped), *numbers.operand_batching_dims],
        [*numbers.offset_dims, *(indexed[a] for a in numbers.start_indices_batching_dims)],
        strict=True,
    )
    indices = graph.add("Cast", indices, to=tensor_type(np.int64))
    starts = graph.add("Mul", indices, graph.sizes([strides[a] for a in numbers.start_index_map]))
    starts = graph.add("ReduceSum", starts, graph.sizes([-1]))
    terms = [graph.reshaped(starts, [n if a in indexed else 1 for a, n in enumerate(out.shape)])]
    for axis, along in running:
        steps = _counting(graph, out.shape[along], along, out.ndim)
        terms.append(graph.add("Mul", steps, graph.sizes([strides[axis]])))
    return graph.add("Gather", graph.reshaped(source, [-1]), graph.total(terms))


def _reduction(kind: str) -> Operator:
    def reduce(graph: Graph, equation: Any, source: Any) -> str:
        axes = graph.sizes(equation.params["axes"])
        return graph.add(kind, source, axes, keepdims=0, noop_with_empty_axes=1)

    return reduce


def _place_of(kind: str) -> Operator:
    def place(graph: Graph, equation: Any, source: Any) -> str:
        found = graph.add(kind, source, axis=equation.params["axes"][0], keepdims=0)
        return graph.add("Cast", found, to=tensor_type(_out(equation).dtype))

    return place


def _product(graph: Graph, equation: Any, left: Any, right: Any) -> str:
    last = len(_shape(equation)) - 1
    _require(equation.params["dimension_numbers"] == (((last,), (0,)), ((), ())))
    _require(len(_shape(equation, 1)) <= 2)
    prefix = EXACT if equation.params["precision"] else "MatMul"
    return graph.add("MatMul", left, right, prefix=prefix)


def _convolution(graph: Graph, equation: Any, maps: Any, kernel: Any) -> str:
    own = equation.params
    _require(set(own["lhs_dilation"]) == {1} and isinstance(kernel, np.ndarray))
    inputs, taps, outputs = own["dimension_numbers"]
    convolved = graph.add(
        "Conv",
        graph.add("Transpose", maps, perm=inputs),
        kernel.transpose(taps),
        strides=own["window_strides"],
        pads=[pair[side] for side in (0, 1) for pair in own["padding"]],
        dilations=own["rhs_dilation"],
        group=own["feature_group_count"],
    )
    return graph.add("Transpose", convolved, perm=np.argsort(outputs).tolist())


def _window_sums(graph: Graph, equation: Any, rows: Any) -> str:
    own = equation.params
    _require(len(own["window_dimensions"]) == 2 and own["window_dimensions"][0] == 1)
    ones, channel = np.ones((1, *own["window_dimensions"]), np.float32), graph.sizes([1])
    fields = {"pads": own["padding"][1], "strides": own["window_strides"][1:]}
    sums = graph.add("Conv", graph.add("Unsqueeze", rows, channel), ones, **fields)
    return graph.add("Squeeze", sums, channel)


def _fourier(graph: Graph, equation: Any, frames: Any) -> tuple[str, str]:
    """(real, imaginary), as two products. Their matrices are computed on loading, not stored."""
    (length,) = equation.params["fft_lengths"]
    _require(_out(equation).shape[-1] == length // 2 + 1)
    turns = graph.add(
        "Mul", _counting(graph, length, 0, 2), _counting(graph, length // 2 + 1, 1, 2)
    )
    turns = graph.add("Cast", graph.add("Mod", turns, np.int64(length)), to=tensor_type(np.float32))
    angles = graph.add("Mul", turns, np.float32(-2 * np.pi / length))
    real, imaginary = (
        graph.add("MatMul", frames, graph.add(wave, angles), prefix=EXACT)
        for wave in ("Cos", "Sin")
    )
    return real, imaginary


def _size_as_number(graph: Graph, equation: Any) -> str:
    size = graph.reshaped(graph.sizes([equation.params["dim"]]), [])
    return graph.add("Cast", size, to=tensor_type(_out(equation).dtype))


SHAPED: dict[str, Operator] = {
    "reshape": lambda g, e, x: g.reshaped(x, _out(e).shape),
    "squeeze": lambda g, e, x: g.add("Squeeze", x, g.sizes(e.params["dimensions"])),
    "transpose": lambda g, e, x: g.add("Transpose", x, perm=e.params["permutation"]),
    "concatenate": lambda g, e, *parts: g.add("Concat", *parts, axis=e.params["dimension"]),
    "rev": lambda g, e, x: _slice(g, x, dict.fromkeys(e.params["dimensions"], (-1, -(2**62), -1))),
    "slice": _static_slice,
    "dynamic_slice": _dynamic_slice,
    "split": _split,
    "stack": _stack,
    "pad": _pad,
    "iota": _iota,
    "gather": _gather,
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _window_sums,
    "fft": _fourier,
    "real": lambda g, e, pair: pair[0],
    "imag": lambda g, e, pair: pair[1],
    "dim_as_value": _size_as_number,
}
