"""A Rescale that is not fused, and so may learn its shapes and constants only as it runs.

Variant: the input's type, the output's size, and double_round.
Parameters: axis, the input's and the output's zero point, min and max.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, memcpy, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, i8, i32, i64, signed
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.rounding import Halves, Integers, rounded

_LANES = 16
_TASK_ELEMENTS = 1 << 17
_LONG_RUN = 6
"""From this many elements of one channel in a row, its constants stay in registers."""
_TABLE = 512

_Constants = Callable[[Value], Sequence[Value]]
"""The multiplier, shift and bias of the vector at an offset."""
_Scale = Callable[[Value, Value, _Constants], None]
"""Scales the elements from one position to another."""


@dataclass(frozen=True)
class _Vector:
    entries: Pointer
    length: Value
    """1 where one entry serves every channel."""

    def at(self, channel: Value) -> Value:
        return self.entries[channel * (self.length > 1).to(i64)].to(i32)

    def each(self) -> Iterator[Value]:
        for index in loop(self.length):
            yield self.entries[index].to(i64)


@dataclass(frozen=True)
class _Channels:
    count: Value
    run: Value
    """How many elements in a row share a channel."""
    multiplier: _Vector
    shift: _Vector
    bias: _Vector

    def constants(self, channel: Value) -> list[Value]:
        shift = clamp(self.shift.at(channel), 0, 63)
        return [self.multiplier.at(channel), shift, self.bias.at(channel)]

    def locate(self, position: Value) -> tuple[Value, Value]:
        """Variables: the position's channel, and how much of that channel's run is behind it."""
        return variable(position // self.run % self.count), variable(position % self.run)

    def after(self, channel: Value) -> Value:
        return select(channel + 1 < self.count, channel + 1, 0)


@entry_point
def main(call: Call, element: Type, output_size: int, double_round: bool) -> None:
    x = call.input(0)
    axis, total = call.axis(call.parameters[0], maximum(x.rank, 1)), x.size()
    input_zero, output_zero, low, high = (call.parameters[i] for i in range(1, 5))
    count = x.size(axis, minimum(axis + 1, x.rank))
    vectors = [_vector(call, i, type, count) for i, type in enumerate((i32, i8, i32), 1)]
    shared = maximum(*(vector.length for vector in vectors)) == 1
    channels = _Channels(
        select(shared, 1, count), select(shared, total, x.size(axis + 1)), *vectors
    )
    source = x.data.view(element)
    result = call.output(0, x.shape, x.rank).view(signed(output_size))
    with when(total == 0):
        return_()

    def scaled(arithmetic: Callable[..., Value], x: Value, constants: Sequence[Value]) -> Value:
        (multiplier, shift, bias), wide = constants, signed(max(element.size, 4))
        value = x.to(wide) + (bias.to(wide) - input_zero.to(wide))
        y = arithmetic(value, multiplier, shift, double_round)
        zero, least, largest = (number.to(y.type) for number in (output_zero, low, high))
        return clamp(y + zero, least, largest).to(result.element)

    def run(arithmetic: Callable[..., Value]) -> None:
        for start, end in call.parallel_ranges(total, _TASK_ELEMENTS):
            scale = partial(_map_vectors, partial(scaled, arithmetic), source, result, end)
            with when((channels.run >= _LONG_RUN) | (channels.count == 1)):
                _scale_runs(scale, channels, start, end)
            with otherwise():
                _scale_interleaved(scale, channels, start, end)

    if element.size < 8:
        with when(_is_narrow(channels, (1 << element.bits) + abs(input_zero), output_zero)):
            run(_scale_narrow)
            return_()
    run(_scale_wide)


def _scale_wide(value: Value, multiplier: Value, shift: Value, double_round: bool) -> Integers:
    value, multiplier, shift = (operand.to(i64) for operand in (value, multiplier, shift))
    return rounded(value * multiplier, value, shift, double_round)


def _scale_narrow(value: Value, multiplier: Value, shift: Value, double_round: bool) -> Integers:
    """Nothing bounds `value`, so adding the half could overflow: its bit is carried instead."""
    halves = Halves.of(shift, double_round)
    y = halves.shifted(value, multiplier, target().isa.multiply_shift)
    return (y >> halves.rest) + minimum(y & halves.half, 1)


def _vector(call: Call, index: int, element: Type, channels: Value) -> _Vector:
    vector = call.input(index)
    length = vector.size()
    call.require(
        (vector.rank == 1) & ((length == 1) | (length == channels)),
        "input {} must be a vector of 1 or {} entries, got {} of rank {}",
        *(index, channels, length, vector.rank),
    )
    return _Vector(vector.data.view(element), length)


def _is_narrow(channels: _Channels, largest_input: Value, output_zero: Value) -> Value:
    """Whether the provisos of `Halves` hold, whatever the elements are."""
    shift, multiplier, bias = variable(63), variable(0), variable(0)
    for entry in channels.shift.each():
        shift.set(minimum(shift, select(entry < 63, entry, 0)))  # Neither 0 nor 63 will do.
    for entry in channels.multiplier.each():
        multiplier.set(minimum(multiplier, entry))
    for entry in channels.bias.each():
        bias.set(maximum(bias, abs(entry)))
    fits = minimum(largest_input + bias, 2**31) <= 1 << maximum(shift - 1, 0)
    return fits & (multiplier == 0) & (abs(output_zero) < 2**30)


def _map_vectors(
    function: Callable[[Value, Sequence[Value]], Value],
    source: Pointer,
    result: Pointer,
    end: Value,
    start: Value,
    stop: Value,
    constants_at: _Constants,
) -> None:
    """Whole vectors from `start` until `stop` is passed, cut off only at the task's `end`."""
    position, last = variable(start), minimum(stop, end - _LANES + 1)
    with while_(lambda: position < last):
        x = (source + position).load(_LANES)
        (result + position).store(function(x, constants_at(position - start)))
        position += _LANES
    with when(position < stop):
        buffer = stack(i64, _LANES)
        memcpy(buffer, source + position, (end - position) * source.element.size)
        y = function(buffer.view(source.element).load(_LANES), constants_at(position - start))
        buffer.view(result.element).store(y)
        memcpy(result + position, buffer, (end - position) * result.element.size)


def _scale_runs(scale: _Scale, channels: _Channels, start: Value, end: Value) -> None:
    """A run's last vector spills into the next run, which overwrites it."""
    position, (channel, done) = variable(start), channels.locate(start)
    with while_(lambda: position < end):
        constants, stop = channels.constants(channel), minimum(position + channels.run - done, end)
        scale(position.get(), stop, lambda _: constants)
        position.set(stop)
        done.set(0)
        channel.set(channels.after(channel))


def _scale_interleaved(scale: _Scale, channels: _Channels, start: Value, end: Value) -> None:
    """For channels that change too often: spell out a stretch of them, and reuse it."""
    period = variable(channels.count * channels.run)
    with when((period < 4 * _LANES) & (end - start > 4 * _LANES)):
        period *= 8 * _LANES // period
    tables = [stack(i32, _TABLE) for _ in range(3)]
    for first in loop(start, minimum(start + period, end), _TABLE):
        length = minimum(start + period - first, end - first, _TABLE)
        channel, done = channels.locate(first)
        for index in loop(ceil_div(length, _LANES) * _LANES):
            for table, constant in zip(tables, channels.constants(channel), strict=True):
                table[index] = constant
            done += 1
            with when(done == channels.run):
                done.set(0)
                channel.set(channels.after(channel))
        for position in loop(first, end, period):
            stop = minimum(position + length, end)
            scale(position, stop, lambda lane: [(table + lane).load(_LANES) for table in tables])
