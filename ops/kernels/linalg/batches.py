"""Taking a batch of matrices through an algorithm: small ones side by side, others one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from onnx_ferry.ops.compiler.control import cases, loop, return_, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, intrinsic, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import Type, f64, i64, u8
from onnx_ferry.ops.compiler.values import Index, Value, as_value, concatenate, select, variable
from onnx_ferry.ops.kernels.broadcasting import batch_of, common_batch, own_index
from onnx_ferry.ops.kernels.host import Call, Tensor
from onnx_ferry.ops.kernels.linalg.cells import any_lane
from onnx_ferry.ops.kernels.linalg.matrices import LANES, Matrix

Part: TypeAlias = Literal["all", "lower", "upper"]

_FEWEST_SIDE_BY_SIDE: Final = 4
_MOST_CELLS_SIDE_BY_SIDE: Final = 2048
_TASK_CELLS: Final = 1 << 14


@dataclass(frozen=True, eq=False)
class Stack:
    """A tensor, as `count` matrices."""

    data: Pointer
    batch: Tensor
    """It has the axes before the matrices'."""
    count: Value
    rows: Value
    columns: Value

    @staticmethod
    def of(call: Call, index: int, element: Type, *, square: bool = False) -> "Stack":
        x = call.input(index)
        call.require(x.rank >= 2, "takes matrices, got rank {}", x.rank)
        batch, rows, columns = batch_of(x), x.shape[x.rank - 2], x.shape[x.rank - 1]
        if square:
            call.require_equal(rows, columns, "takes square matrices, got {} by {}")
        return Stack(x.data.view(element), batch, batch.size(), rows, columns)


@dataclass(frozen=True, eq=False)
class Group:
    """The matrices in the lanes. The batch's last one also fills any lanes that are left over."""

    first: Value
    count: Value
    """Of the whole batch."""
    batch: Tensor
    lanes: int

    @property
    def indices(self) -> list[Value]:
        return [minimum(self.first + lane, self.count - 1) for lane in range(self.lanes)]

    def load(self, source: Stack, target: Matrix, part: Part = "all") -> None:
        """Copy a triangle or all of each matrix, from a stack that may be broadcast."""
        places = stack(i64, self.lanes)
        for lane, index in enumerate(self.indices):
            places[lane] = select(source.count == 1, 0, index)
        with when((source.count != self.count) & (source.count != 1)):
            for other in loop(self.lanes):
                places[other] = own_index(places[other], self.batch, source.batch)
        size = source.rows * source.columns
        starts = [source.data + places[lane] * size for lane in range(self.lanes)]
        for i in loop(source.rows):
            stop = i + 1 if part == "lower" else source.columns
            for j in loop(i if part == "upper" else 0, stop, widen=target.is_single):
                target[i, j] = concatenate([x[i * source.columns + j] for x in starts]).to(f64)

    def store(self, source: Matrix, target: Pointer) -> None:
        starts = [target + index * source.rows * source.columns for index in self.indices]
        for i in loop(source.rows):
            for j in loop(source.columns, widen=source.is_single):
                cell = source[i, j].to(target.element)
                for lane, start in enumerate(starts):
                    start[i * source.columns + j] = cell if source.is_single else cell[lane]


class Batch:
    """The matrices of the inputs, whose other axes are broadcast as in NumPy."""

    def __init__(self, call: Call, *inputs: Stack) -> None:
        self._call, self._axes = call, common_batch(call, *(x.batch for x in inputs))
        self._count = self._axes.size()
        self._has_elements = variable(False)
        for x in inputs:
            self._has_elements |= (x.rows > 0) & (x.columns > 0)

    def output(self, index: int, element: Type, *sizes: Value) -> Pointer:
        """Make an output, with axes of these sizes after the batch's."""
        for axis, size in enumerate(sizes):
            self._axes.shape[self._axes.rank + axis] = size
        self._has_elements |= minimum(1, *sizes) > 0
        return self._call.output(index, self._axes.shape, self._axes.rank + len(sizes)).view(
            element
        )

    def run(
        self,
        algorithm: Callable[..., Value | None],
        shapes: Sequence[tuple[Index, Index]],
        failure: str = "",
    ) -> None:
        """Call `algorithm(group, *matrices)`, with working matrices of these shapes.

        If it returns the lanes that failed, the kernel ends with `failure` for the first of them.
        """
        call, count = self._call, self._count
        with when(~self._has_elements | (count == 0)):
            return_()
        cells = maximum(1, *(rows * columns for rows, columns in shapes))
        is_small = (count >= _FEWEST_SIDE_BY_SIDE) & (cells <= _MOST_CELLS_SIDE_BY_SIDE)
        width = select(is_small, LANES, 1)
        step = ceil_div(_TASK_CELLS, cells * width) * width
        first_failures = call.scratch(i64, ceil_div(count, step))
        for lanes in cases(width, (LANES, 1)):
            for start, end in call.parallel_ranges(count, step):
                matrices, earliest = _allocate(call, shapes, f64 * lanes), variable(count)
                for first in loop(start, end, lanes):
                    for x in matrices if lanes == 1 else ():
                        clear(x.data, x.rows * x.row_step)
                    failed = algorithm(Group(first, count, self._axes, lanes), *matrices)
                    if failure and failed is not None:
                        with when(any_lane(failed)):
                            bits = failed.view(Type("u", lanes)).to(u8)
                            lane = intrinsic("cttz", u8, bits, False).to(i64)
                            earliest.set(minimum(earliest, first + lane))
                first_failures[start // step] = earliest
        for task in loop(ceil_div(count, step)) if failure else ():
            index = first_failures[task]
            call.require(index == count, f"{failure} (number {{}} of the batch)", index)


def _allocate(call: Call, shapes: Sequence[tuple[Index, Index]], cell: Type) -> list[Matrix]:
    sizes = [(as_value(rows), as_value(columns)) for rows, columns in shapes]
    # An odd number of cache lines spreads a column over all of the cache's sets.
    width = LANES // cell.lanes
    steps = [(ceil_div(columns, width) | 1) * width for _, columns in sizes]
    blocks = call.local(*(x[0] * step * cell.size for x, step in zip(sizes, steps, strict=True)))
    return [Matrix(x.view(cell), *y, z) for x, y, z in zip(blocks, sizes, steps, strict=True)]
