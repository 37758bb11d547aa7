"""A target states the operators and types that it has. These rewrites give it the rest."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS, ROUNDING, attributes_for
from onnx_ferry.graphs.decompositions.steps import Entries
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, FLOATS, DType
from onnx_ferry.graphs.value import Value


class RangeError(FerryError):
    """The target would be right for only some inputs."""


def dtypes(codes: str) -> list[DType]:
    """NumPy's codes: `f4` is float32, `?` bool and `O` string."""
    return [BFLOAT16 if code == "bf2" else np.dtype(code) for code in codes.split()]


def types_by_operator(rows: Mapping[str, str]) -> dict[str, list[DType]]:
    """From rows such as `"f4 i4": "Add Mul"`."""
    return {op: dtypes(codes) for codes, ops in rows.items() for op in ops.split()}


_WIDER: Final = {
    dtypes(narrow)[0]: dtypes(wider)
    for narrow, wider in {
        "?": "u1 i4 i8",
        "bf2": "f4",
        "f2": "f4",
        "i1": "i4 i8",
        "i2": "i4 i8",
        "i4": "i8",
        "u1": "i4 u4 i8",
        "u2": "i4 u4 i8",
        "u4": "i8",
    }.items()
}
"""The types that hold every value of another, the cheapest first."""


def add_decompositions(rewrites: Rewrites, operators: Iterable[str]) -> None:
    """For those of the table that a target lacks. They come after the rewrites that it has."""
    for op_type in operators:  # A rewrite skips what it made, so each operator gets its own.
        rewrites.add(op_type)(functools.partial(decompose))


def decompose(node: Node, *, table: Entries = DECOMPOSITIONS) -> Sequence[Value] | None:
    entry, inputs = table[node.ir.op_type], node.inputs
    if node.op_type in ROUNDING:
        inputs = [x if x is None else _at_least_float32(x) for x in inputs]
    available = {**node.attributes, "results": [y.value_type for y in node.outputs]}
    results = entry(node.op, *inputs, **attributes_for(entry, available))
    if results is None:
        return None
    results = [results] if isinstance(results, Value) else results
    return _like_outputs(node, results[: len(node.outputs)])


def widen(
    node: Node,
    has: Collection[DType],
    stand_ins: Mapping[DType, Sequence[DType]] = {},
    cast: Callable[[Value, DType], Value] = Value.astype,
) -> Sequence[Value] | None:
    """The rewrite for an operator that a target `has` in some types only.

    It computes in one that holds every value, or in one of `stand_ins`, and rounds or wraps the
    results.
    """
    first = int(node.op_type == "Where")
    if not node.is_typed or (narrow := node.operands[first].dtype) in has:
        return None
    choices = stand_ins.get(narrow) or _WIDER.get(narrow, ())
    if (wide := next((x for x in choices if x in has), None)) is None:
        return None
    inputs = node.inputs
    inputs[first:] = [
        cast(x, wide) if x is not None and x.dtype == narrow else x for x in inputs[first:]
    ]
    return _like_outputs(node, node.again(*inputs))


def _like_outputs(node: Node, results: Sequence[Value]) -> list[Value]:
    pairs = zip(results, node.outputs, strict=True)
    return [y.astype(old.dtype) if old.is_tensor else y for y, old in pairs]


def _at_least_float32(x: Value) -> Value:
    return x.astype(np.float32) if x.dtype in FLOATS and x.dtype.itemsize == 2 else x
