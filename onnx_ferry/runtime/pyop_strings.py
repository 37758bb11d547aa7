"""Strings on the PyOp bridge, whose library aborts on invalid UTF-8 and cuts at a NUL.

So standard nodes check the strings and split them at each NUL before a PyOp, and join the pieces
after one.
"""

from typing import Final

import numpy as np

from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten
from onnx_ferry.graphs.types.tensor_type import STRING, Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.user import strings

OPSET: Final = 20
"""The first with those nodes."""
_UTF8: Final = r"[\x00-\x{D7FF}\x{E000}-\x{10FFFF}]*"  # RE2's dot would let surrogates pass.
_SEPARATORS: Final = np.array(["", "\0"], STRING)


def split_values(x: Value, refusal: str) -> list[Value]:
    """For `join_arrays`: a row of pieces for each string, their number, and the shape."""
    op, flat = x.builder.op, flatten(x)
    shape = checked(op.Shape(x), op.RegexFullMatch(flat, pattern=_UTF8), refusal)
    return [*op["StringSplit"](flat, delimiter="\0", outputs=2), shape]


def join_arrays(pieces: Array, counts: Array, shape: Array) -> Array:
    joined = ["\0".join(row[:count]) for row, count in zip(pieces, counts, strict=True)]
    return np.array(joined, STRING).reshape(shape)


def split_array(array: Array) -> list[Array]:
    """For `join_values`: a column of pieces for each string, and their number."""
    columns = [strings.text(x).split("\0") for x in array.flat]
    counts = np.array(list(map(len, columns)), np.int64)
    pieces = np.full((counts.max(initial=1), len(columns)), "", STRING)
    for index, column in enumerate(columns):
        pieces[: len(column), index] = np.array(column, STRING)
    return [pieces, counts]


def join_values(pieces: Value, counts: Value) -> Value:
    builder, op = pieces.builder, pieces.builder.op

    def row(index: Value | int) -> Value:  # onnxruntime's Gather copies only a row's first string.
        return flatten(op.Slice(pieces, builder.vector(index), builder.vector(index + 1)))

    def extend(turn: Value, so_far: Value) -> Value:
        separators = op.Gather(_SEPARATORS, (turn + 1 < counts).astype(np.int64))
        return op.StringConcat(op.StringConcat(so_far, separators), row(turn + 1))

    return loop(builder, extend, [row(0)], axis_size(pieces, 0) - 1)[0]
