"""CumulativeProduct and CumulativeExtreme. Variant: the element type, and "prod", "max" or "min".

Parameters: the axis.
"""

from collections.abc import Sequence

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.accumulating import pieces
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.keys import key_of, key_type

_COLUMNS = 1024


@entry_point
def main(call: Call, element: Type, reduce: str) -> None:
    x = call.input(0)
    axis, source = call.axis(call.parameters[0], x.rank), x.data.view(element)
    types = [element] if reduce == "prod" else [element, i64]
    outputs = [call.output(i, x.shape, x.rank).view(type) for i, type in enumerate(types)]
    length, inner = x.shape[axis], x.size(axis + 1)

    def advance(state: Sequence[Value], new: Value, index: Value) -> list[Value]:
        old = state[0]
        if reduce == "prod":
            return [old * new]
        wins = (new >= old if reduce == "max" else new <= old) | (new != new)
        return [select(wins, new, old), select(wins, index, state[1])]

    def begin(place: Value, lanes: int) -> list[Value]:
        return [(source + place).load(lanes), as_value(0, i64 * lanes)][: len(outputs)]

    def store(place: Value, state: Sequence[Value]) -> None:
        for output, value in zip(outputs, state, strict=True):
            (output + place).store(value)

    def multiply_row(first: Value) -> None:
        product = variable(1, element)
        for place in loop(first, first + length):
            product *= source[place]
            store(place, [product])

    def compare_row(first: Value) -> None:
        """By keys, since a choice between two scalar floats becomes a branch."""
        best, winner = variable(0, key_type(element)), variable(0)
        for index in loop(length):
            new = source[first + index]
            key = key_of(new if reduce == "max" else -new if element.kind == "f" else ~new)
            winner.set(select(key >= best, index, winner))
            best.set(maximum(key, best))
            store(first + index, [source[first + winner], winner])

    def scan_columns(first: Value, width: Value) -> None:
        for offset, lanes in pieces(width, element):
            store(first + offset, begin(first + offset, lanes))
        for index in loop(1, length):
            for offset, lanes in pieces(width, element):
                place = first + index * inner + offset
                state = [(output + (place - inner)).load(lanes) for output in outputs]
                store(place, advance(state, (source + place).load(lanes), index))

    strips = select(length > 0, ceil_div(inner, _COLUMNS), 0)
    step = ceil_div(TASK_BYTES, maximum(length * minimum(inner, _COLUMNS) * element.size, 1))
    for start, end in call.parallel_ranges(x.size(0, axis) * strips, step):
        with when(inner == 1):
            for row in loop(start, end):
                (multiply_row if reduce == "prod" else compare_row)(row * length)
        with otherwise():
            for strip in loop(start, end):
                outer, column = strip // strips, strip % strips * _COLUMNS
                scan_columns(outer * length * inner + column, minimum(inner - column, _COLUMNS))
