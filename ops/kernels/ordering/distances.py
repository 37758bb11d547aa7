"""PairwiseDistance. Variant: the element type, and `p` if it is 0, 1, 2 or infinite, else None.

Parameters: the bits of `p`. As in a product of matrices, `b` is packed in panels with a point in
each lane, and a tile of totals stays in registers.
"""

import math

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, fma, lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f64, i64
from onnx_ferry.ops.compiler.values import Value, constant, select, variable
from onnx_ferry.ops.kernels.broadcasting import batch_of, common_batch, own_index
from onnx_ferry.ops.kernels.host import Call, entry_point

_TASK_ROWS = 32
_TASK_TERMS = 1 << 18


@entry_point
def main(call: Call, element: Type, p: float | None) -> None:
    a, b = call.input(0), call.input(1)
    last, lanes = a.rank - 1, 2 * target().isa.vector_bytes // element.size
    message = "takes matrices, or batches of one rank; got the ranks {} and {}"
    call.require((a.rank == b.rank) & (last > 0), message, a.rank, b.rank)
    n, m, width = a.shape[last - 1], b.shape[last - 1], a.shape[last]
    call.require_equal(width, b.shape[last], "the points' widths {} and {} differ")
    whole = common_batch(call, batch_of(a), batch_of(b))
    whole.shape[last - 1], whole.shape[last] = n, m
    y = call.output(0, whole.shape, a.rank).view(element)

    panels = ceil_div(m, lanes)
    packed = call.scratch(element, b.size(0, last - 1) * panels * width * lanes)
    for panel in loop(b.size(0, last - 1) * panels):
        for lane in loop(lanes):
            point = panel // panels * m + minimum(panel % panels * lanes + lane, m - 1)
            for k in loop(width):
                packed[(panel * width + k) * lanes + lane] = b.data.view(element)[point * width + k]

    power = call.parameters.view(f64)[0]
    tile_rows, blocks = 1 if p is None else 4, ceil_div(n, _TASK_ROWS)
    step = ceil_div(_TASK_TERMS, maximum(minimum(n, _TASK_ROWS) * m * width, 1))
    for start, end in call.parallel_ranges(whole.size() * blocks, step):
        for block in loop(start, end):
            batch, top = block // blocks, block % blocks * _TASK_ROWS
            points = a.data.view(element) + own_index(batch, whole, batch_of(a)) * n * width
            others = packed + own_index(batch, whole, batch_of(b)) * panels * lanes * width
            for column in loop(0, m, lanes):
                for first in loop(top, minimum(top + _TASK_ROWS, n), tile_rows):
                    rows = [minimum(first + row, n - 1) for row in range(tile_rows)]
                    sources = [points + row * width for row in rows]
                    tile = _tile(sources, others + column * width, width, lanes, p, power)
                    goals = [y + ((batch * n + row) * m + column) for row in rows]
                    with when(column + lanes <= m):
                        for goal, distances in zip(goals, tile, strict=True):
                            goal.store(distances)
                    with otherwise():
                        for goal, distances in zip(goals, tile, strict=True):
                            goal.store(distances, constant(range(lanes), i64) < m - column)


def _tile(
    points: list[Pointer], panel: Pointer, width: Value, lanes: int, p: float | None, power: Value
) -> list[Value]:
    element = panel.element
    totals = [variable(0, element * lanes) for _ in points]
    for k in loop(width):
        others = (panel + k * lanes).load(lanes)
        for total, point in zip(totals, points, strict=True):
            total.set(_added(total, point[k] - others, p, power.to(element)))
    if p is None:
        return [lanewise("pow", total, (1.0 / power).to(element)) for total in totals]
    return [lanewise("sqrt", total) if p == 2 else total.get() for total in totals]


def _added(total: Value, difference: Value, p: float | None, power: Value) -> Value:
    if p == 2:
        return fma(difference, difference, total)
    size = abs(difference)
    if p == math.inf:  # As integers, magnitudes keep their order, and a NaN is the largest.
        word = Type("i", size.type.bits, size.type.lanes)
        return maximum(total.view(word), size.view(word)).view(size.type)
    if p == 0:
        return total + select(size > 0.0, 1.0, size)
    return total + (size if p == 1 else lanewise("pow", size, power))
