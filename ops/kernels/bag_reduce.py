"""BagReduce. Variant: the element type, the indices' type, and the reduction."""

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, minimum, wrapped
from onnx_ferry.ops.compiler.memory import CACHE_LINE, clear, prefetch, stack
from onnx_ferry.ops.compiler.types import Type, i64, u64
from onnx_ferry.ops.compiler.values import select
from onnx_ferry.ops.kernels.accumulating import pieces
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point

_AHEAD = 8


@entry_point
def main(call: Call, element: Type, index_type: Type, reduce: str) -> None:
    table, indices, weights, starts, ends = map(call.input, range(5))
    call.require(
        (table.rank == 2) & (indices.rank == 1) & (weights.rank == 1) & (starts.rank == 1),
        "takes a matrix and four vectors",
    )
    size, width = table.shape[0], table.shape[1]
    length, bags, weight_count = indices.shape[0], starts.shape[0], weights.shape[0]
    call.require((ends.rank == 1) & (ends.size() == bags), "needs an end for each start")
    call.require(
        (weight_count == length) | (weight_count == 1),
        "has {} weights for {} indices",
        *(weight_count, length),
    )
    shape, bad_place = stack(i64, 2), stack(i64)
    shape[0], shape[1], bad_place[0] = bags, width, -1
    result = call.output(0, shape, 2).view(element)
    given, rows = indices.data.view(index_type), table.data.view(element)
    weight_step, line = (weight_count != 1).to(i64), CACHE_LINE // element.size

    bag_bytes = (length // maximum(bags, 1) + 1) * (width * element.size + CACHE_LINE)
    for first, last in call.parallel_ranges(bags, ceil_div(TASK_BYTES, bag_bytes)):
        for bag in loop(first, last):
            bounds = (wrapped(x.data.view(i64)[bag], length) for x in (starts, ends))
            start, end = (clamp(bound, 0, length) for bound in bounds)
            into = result + bag * width
            clear(into, width)
            for place in loop(start, end):
                ahead = rows + wrapped(given[minimum(place + _AHEAD, length - 1)], size) * width
                for offset in loop(0, minimum(width, 8 * line), line):
                    prefetch(ahead + offset)
                number = wrapped(given[place], size)
                with when(number.to(u64) < size.to(u64)):
                    row = rows + number * width
                    weight = weights.data.view(element)[place * weight_step]
                    for offset, lanes in pieces(width, element):
                        old, new = (into + offset).load(lanes), (row + offset).load(lanes) * weight
                        if reduce == "sum":
                            (into + offset).store(old + new)
                        else:
                            (into + offset).store(select((new >= old) | (place == start), new, old))
                with otherwise():
                    bad_place[0] = place
    with when(bad_place[0] >= 0):
        call.require_index(given[bad_place[0]], size, size, bad_place[0])
