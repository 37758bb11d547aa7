"""Transforming many rows of real or complex numbers, wherever they lie: one in each lane."""

from dataclasses import dataclass
from typing import Final

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.shuffles import VECTOR_BYTES, interleave, transpose_tile
from onnx_ferry.ops.kernels.spectral.fft import Complex, Plan, table_of_roots

_TASK_POINTS: Final = 1 << 15
_SKEW: Final = 64
"""Keeps two buffers of a power of two out of each other's cache sets."""
_CACHED_POINTS: Final = 1 << 13
"""Beyond this length, idle lanes would crowd the others out of the cache."""


@dataclass(frozen=True)
class Rows:
    """Each has `count` numbers of `parts` floats, `step` floats apart.

    Rows come in groups. The two strides, in floats too, lead to the next group and the next row.
    """

    data: Pointer
    count: Value
    parts: Value
    step: Value
    group_stride: Value
    row_stride: Value


@dataclass(frozen=True)
class Transform:
    """Of `length` points, to which the source is padded. A real target has a one-sided source."""

    source: Rows
    target: Rows
    groups: Value
    group_size: Value
    length: Value
    is_inverse: Value
    window: Pointer | None = None
    """A factor for each number of the source."""

    @property
    def is_halved(self) -> Value:
        """An even number of reals are transformed as half as many complex numbers."""
        return ((self.source.parts == 1) | (self.target.parts == 1)) & (self.length % 2 == 0)

    def run(self, call: Call) -> None:
        """If there is nothing to transform, this ends the kernel."""
        element, rows, length = self.source.data.element, self.groups * self.group_size, self.length
        with when((rows == 0) | (length == 0)):
            return_()
        size = select(self.is_halved, length // 2, length)
        bins = select(~self.is_halved & (self.source.parts == 1), length // 2 + 1, size)
        plan = Plan.of(call, element, size, bins)
        twists = table_of_roots(call, element, select(self.is_halved, size // 2 + 1, 0), length)
        floats = maximum(2 * plan.padded + 2, self.target.count * self.target.parts) + _SKEW

        def in_lanes(lanes: int) -> None:
            vector = element * lanes
            for first, end in call.parallel_ranges(
                rows, lanes * ceil_div(_TASK_POINTS // lanes, size)
            ):
                data, spare = (x.view(vector) for x in call.local(*[floats * vector.size] * 2))
                for row in loop(first, end, lanes):
                    _move(self.source, data, row, end, self.group_size, is_load=True)
                    self._prepare(data, twists)
                    result = plan.transform(data, spare)
                    self._finish(result, twists, size)
                    _move(self.target, result, row, end, self.group_size, is_load=False)

        lanes = VECTOR_BYTES // element.size
        with when((rows == 1) | ((rows <= lanes // 2) & (size > _CACHED_POINTS))):
            in_lanes(1)
        with otherwise():
            in_lanes(lanes)

    def _prepare(self, data: Pointer, twists: Pointer) -> None:
        """An inverse is the forward transform between two conjugations."""
        source, length, half = self.source, self.length, self.length // 2
        given = source.count * source.parts
        if self.window is not None:
            for index in loop(given):
                data[index] *= self.window[index >> (source.parts - 1)]
        with when(self.is_inverse & (source.parts == 2)):
            for index in loop(1, given, 2):
                data[index] = -data[index]
        clear(data + given, select(self.target.parts == 1, half + 1, length) * source.parts - given)
        with when((source.parts == 1) & ~self.is_halved):
            for back in loop(1, length + 1):
                data[2 * (length - back)], data[2 * (length - back) + 1] = data[length - back], 0
        with otherwise((self.target.parts == 1) & self.is_halved):
            first, last = data[0] * 0.5, data[length] * 0.5
            Complex(first + last, last - first).store(data, 0)
            _untangle(data, half, twists)
        with otherwise(self.target.parts == 1):
            data[1] = 0
            _mirror(data, length)

    def _finish(self, data: Pointer, twists: Pointer, size: Value) -> None:
        target, length = self.target, self.length
        with when(self.source.parts == 1):
            with when(self.is_halved):
                even, odd = data[0], data[1]
                _untangle(data, size, twists)
                data[0], data[length], data[length + 1] = even + odd, even - odd, 0
            data[1] = 0
            with when(target.count > length // 2 + 1):
                _mirror(data, length)
        with when(self.is_inverse):
            count = select(target.parts == 1, size, length)
            factor = 1 / count.to(data.element.element)
            for index in loop(count):
                Complex.at(data, index).conjugate().scaled(factor).store(data, index)
        with when((target.parts == 1) & ~self.is_halved):
            for index in loop(length):
                data[index] = data[2 * index]


@subroutine
def _untangle(data: Pointer, size: Value, twists: Pointer) -> None:
    """From the spectrum of pairs of reals to that of the reals, but for bin 0; or back."""
    for k in loop(1, size // 2 + 1):
        a, b = Complex.at(data, k), Complex.at(data, size - k).conjugate()
        even, odd = a + b, (a - b).turned() * Complex.at(twists, k)
        (even + odd).scaled(0.5).store(data, k)
        (even - odd).scaled(0.5).conjugate().store(data, size - k)


def _mirror(data: Pointer, length: Value) -> None:
    for k in loop(1, (length + 1) // 2):
        Complex.at(data, k).conjugate().store(data, length - k)


def _move(
    rows: Rows, vectors: Pointer, first: Value, end: Value, group_size: Value, *, is_load: bool
) -> None:
    """Between rows from `first` on and a vector for each float. Idle lanes repeat the last row."""
    lanes, floats = vectors.element.lanes, vectors.view(rows.data.element)
    offsets, total, done = stack(i64, lanes), rows.count * rows.parts, variable(0)
    for lane in loop(lanes):
        group, row = divmod(minimum(first + lane, end - 1), group_size)
        offsets[lane] = group * rows.group_stride + row * rows.row_stride
    if lanes > 1:
        starts, side = [rows.data + offsets[lane] for lane in range(lanes)], lanes // 2
        is_abreast = (rows.row_stride == 2) & (first % group_size + lanes <= group_size)
        with when(rows.step == rows.parts):
            done.set(total & -lanes)
            for tile in loop(0, done, lanes):
                for half in loop(0, lanes, side):
                    if is_load:
                        pieces = [(start + (tile + half)).load(side) for start in starts]
                    else:
                        pieces = [
                            (floats + ((tile + i) * lanes + half)).load(side) for i in range(lanes)
                        ]
                    for i, column in enumerate(transpose_tile(pieces)):
                        if is_load:
                            vectors[tile + half + i] = column
                        else:
                            (rows.data + (offsets[half + i] + tile)).store(column)
        with otherwise(is_abreast & (rows.parts == 2)):
            done.set(total)
            for index in loop(rows.count):
                place = starts[0] + index * rows.step
                if is_load:
                    pairs = place.load(2 * lanes)
                    Complex(pairs[::2], pairs[1::2]).store(vectors, index)
                else:
                    place.store(interleave([vectors[2 * index], vectors[2 * index + 1]]))
    for index in loop(done, total):
        place = rows.data + ((index >> (rows.parts - 1)) * rows.step + (index & (rows.parts - 1)))
        for slot in range(lanes):
            if is_load:
                floats[index * lanes + slot] = place[offsets[slot]]
            else:
                place[offsets[slot]] = floats[index * lanes + slot]
