"""SegmentReduce. Variant: the element type, the ids' type, and the reduction."""

import math

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import maximum
from onnx_ferry.ops.compiler.memory import clear
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select
from onnx_ferry.ops.kernels.accumulating import Combine, Rows, accumulate, pieces
from onnx_ferry.ops.kernels.host import Call, entry_point

_COMBINE: dict[str, Combine] = {
    "sum": lambda old, new: old + new,
    "mean": lambda old, new: old + new,
    "max": lambda old, new: select((old > new) | (old != old), old, new),
    "min": lambda old, new: select((old < new) | (old != old), old, new),
}


@entry_point
def main(call: Call, element: Type, index_type: Type, reduce: str) -> None:
    values, ids, given = map(call.input, range(3))
    call.require(
        (values.rank > 0) & (ids.rank == 1) & (given.rank == 0),
        "takes rows, a vector of ids and a scalar count; got the ranks {}, {} and {}",
        *(values.rank, ids.rank, given.rank),
    )
    length, width = ids.shape[0], values.size(1)
    count = given.data.view(i64)[0]
    call.require_equal(length, values.shape[0], "has {} ids for {} rows")
    most = (1 << 56) // maximum(width, 1)
    call.require((count >= 0) & (count <= most), "count must be in 0..{}, got {}", most, count)
    result = call.output(0, values.resized(0, count), values.rank).view(element)
    tallies = None if reduce == "sum" else call.scratch(i64, count)

    def begin(first: Value, end: Value) -> None:
        lowest, highest = (-math.inf, math.inf) if element.kind == "f" else element.limits
        for place in loop(first * width, end * width, widen=True):
            result[place] = {"max": lowest, "min": highest}.get(reduce, 0)
        if tallies is not None:
            clear(tallies + first, end - first)

    def finish(first: Value, end: Value) -> None:
        if tallies is None:
            return
        for number in loop(first, end):
            row = result + number * width
            with when(tallies[number] == 0):
                clear(row, width)
            if reduce == "mean":
                with otherwise():
                    divisor = tallies[number].to(element)
                    for offset, lanes in pieces(width, element):
                        (row + offset).store((row + offset).load(lanes) / divisor)

    rows = Rows(
        target=result,
        source=values.data.view(element),
        ids=ids.data.view(index_type),
        batches=as_value(1),
        length=length,
        count=count,
        width=width,
        stride=width,
        wrap=as_value(0),
        tallies=tallies,
    )
    accumulate(call, rows, _COMBINE[reduce], begin, finish)
