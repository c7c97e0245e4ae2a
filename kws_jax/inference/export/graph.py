"""An ONNX graph under construction, whose shapes may hold JAX's symbolic dimensions."""

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_FUNCTIONS = {"mod": "Mod", "max": "Max", "min": "Min"}


class Value(NamedTuple):
    source: str | np.ndarray
    """A tensor's name, or a constant."""
    shape: tuple[Any, ...]
    """As stored. ONNX broadcasts by itself, so an axis stays 1 until an operation needs more."""


def tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(name: str, dtype: Any, shape: Sequence[Any] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, tensor_type(dtype), shape)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._target, self._numbers = self.nodes, itertools.count()
        self._sizes: dict[str, str] = {}
        self._small: dict[Any, str] = {}

    def fresh(self, prefix: str = "t") -> str:
        return f"{prefix}{next(self._numbers)}"

    def name(self, source: Any) -> str:
        """Of a tensor, which is made if `source` is a constant."""
        if isinstance(source, str):
            return source
        array = np.asarray(source)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 8 else self.fresh()
        if key not in self._small:
            self._small[key] = self.fresh("c")
            self.constants.append(numpy_helper.from_array(array, self._small[key]))
        return self._small[key]

    def add_many(self, kind: str, inputs: Sequence[Any], count: int, **fields: Any) -> list[str]:
        outputs = [self.fresh() for _ in range(count)]
        name = self.fresh(fields.pop("prefix", kind))
        names = [*map(self.name, inputs)]
        self._target.append(helper.make_node(kind, names, outputs, name, **fields))
        return outputs

    def add(self, kind: str, *inputs: Any, **fields: Any) -> str:
        return self.add_many(kind, inputs, 1, **fields)[0]

    @contextlib.contextmanager
    def into(self, nodes: list[onnx.NodeProto]) -> Iterator[None]:
        outer, self._target = self._target, nodes
        try:
            yield
        finally:
            self._target = outer

    def measure(self, tensor: str, shape: Sequence[Any]) -> None:
        """Learns where each symbolic dimension of an input is to be read."""
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                self._sizes[str(size)] = self.add("Shape", tensor, start=axis, end=axis + 1)

    def _size(self, expression: ast.expr) -> Any:
        if isinstance(expression, ast.Constant):
            return np.array([expression.value], np.int64)
        if (text := ast.unparse(expression)) in self._sizes:
            return self._sizes[text]
        match expression:
            case ast.UnaryOp(operand=operand):
                found = self.add("Neg", self._size(operand))
            case ast.BinOp(left, operator, right):
                found = self.add(_ARITHMETIC[type(operator)], self._size(left), self._size(right))
            case ast.Call(ast.Name("floordiv"), arguments):
                whole, part = map(self._size, arguments)
                # Div rounds towards zero, and JAX rounds down.
                found = self.add("Div", self.add("Sub", whole, self.add("Mod", whole, part)), part)
            case ast.Call(ast.Name(function), arguments):
                found = self.add(_FUNCTIONS[function], *map(self._size, arguments))
        return self._sizes.setdefault(text, found)

    def sizes(self, sizes: Sequence[Any]) -> Any:
        """A vector of int64, from whole numbers and symbolic ones."""
        if all(isinstance(size, int | np.integer) for size in sizes):
            return np.array(sizes, np.int64)
        parsed = [ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes]
        with self.into(self.nodes):  # Where every loop's body can see it.
            return self.add("Concat", *map(self._size, parsed), axis=0)

    def reshaped(self, source: Any, shape: Sequence[Any]) -> Any:
        if isinstance(source, np.ndarray) and isinstance(self.sizes(shape), np.ndarray):
            return source.reshape(shape)
        unknown = [size for size in shape if not isinstance(size, int | np.integer)]
        if len(unknown) == 1:  # A constant shape lets a runtime fuse across it.
            shape = [-1 if size is unknown[0] else size for size in shape]
        return self.add("Reshape", source, self.sizes(shape))

    def whole(self, value: Value, shape: Sequence[Any]) -> Any:
        """Its source, broadcast to `shape`."""
        if value.shape == tuple(shape):
            return value.source
        return self.add("Expand", value.source, self.sizes(shape))

    def total(self, terms: Sequence[Any]) -> Any:
        return functools.reduce(functools.partial(self.add, "Add"), terms)
