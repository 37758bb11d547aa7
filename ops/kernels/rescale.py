"""Rescale. Variant: the input's size, whether it is signed, and the output's size.

Parameters: axis, the input's and the output's zero point, double_round, min and max.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.host import (
    ceil_div,
    entry_point,
    fail,
    input_tensor,
    output,
    parallel,
    parameters,
    product,
    resolve_axis,
)
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    c_string,
    closure,
    compiled,
    divide,
    inlined,
    int64,
    pointer,
    shift_right,
    stack,
)

_TASK_ELEMENTS = 1 << 15
_LONG_RUN = 32
"""From this many elements of one channel in a row, its constants stay in registers."""
_TABLE = 1024
_SIGN = -(2**63)


class _Vector(NamedTuple):
    entries: Pointer
    step: int
    """0 where one entry serves every channel."""


class _Job(NamedTuple):
    source: int
    target: int
    total: int
    channels: int
    run: int
    multiplier: _Vector
    shift: _Vector
    bias: _Vector
    input_zero_point: int
    output_zero_point: int
    double_round: int
    low: int
    high: int


@inlined
def _constants(job: _Job, channel: int) -> tuple[int, int, int, int]:
    """A channel's offset, multiplier, shift, and what double rounding adds or takes."""
    shift = min(max(int64(job.shift.entries[channel * job.shift.step]), 0), 63)
    return (
        job.bias.entries[channel * job.bias.step] - job.input_zero_point,
        int64(job.multiplier.entries[channel * job.multiplier.step]),
        shift,
        1 << 30 if job.double_round and shift > 31 else 0,
    )


def specialize(input_size: int, signed: bool, output_size: int) -> Callable[[int], None]:
    input_type = np.dtype(f"{'i' if signed else 'u'}{input_size}").type
    output_type = np.dtype(f"i{output_size}").type
    wide = np.int64 if input_size == 8 else np.int32

    @inlined
    def scale(job: _Job, x: int, offset: int, multiplier: int, shift: int, nudge: int) -> int:
        value = int64(wide(x + offset))
        half = shift_right(1 << shift, 1) + (-nudge if value < 0 else nudge)
        # Few processors shift signed 64-bit lanes, so the sign is flipped around an unsigned shift.
        scaled = shift_right((value * np.int32(multiplier) + half) ^ _SIGN, shift) - shift_right(
            _SIGN, shift
        )
        return int(min(max(scaled + job.output_zero_point, job.low), job.high))

    @compiled
    def scale_runs(task: int, job: _Job) -> None:
        position, end = task * _TASK_ELEMENTS, min((task + 1) * _TASK_ELEMENTS, job.total)
        run, done = divide(position, job.run)
        channel = divide(run, job.channels)[1]
        while position < end:
            offset, multiplier, shift, nudge = _constants(job, channel)
            source = pointer(job.source + position * input_size, input_type)
            target = pointer(job.target + position * output_size, output_type)
            count = min(job.run - done, end - position)
            for index in range(count):
                target[index] = scale(job, source[index], offset, multiplier, shift, nudge)
            position, done = position + count, 0
            channel = channel + 1 if channel + 1 < job.channels else 0

    @compiled
    def scale_interleaved(task: int, job: _Job) -> None:
        """For channels that change too often: spell out a stretch of them, and reuse it."""
        start, end = task * _TASK_ELEMENTS, min((task + 1) * _TASK_ELEMENTS, job.total)
        period = job.channels * job.run
        period *= max(divide(_TABLE // 4, period)[0], 1)
        offsets, multipliers, shifts, nudges = (
            stack(_TABLE),
            stack(_TABLE),
            stack(_TABLE),
            stack(_TABLE),
        )
        for first in range(start, min(start + period, end), _TABLE):
            length = min(_TABLE, start + period - first, end - first)
            run, done = divide(first, job.run)
            channel = divide(run, job.channels)[1]
            for index in range(length):
                offsets[index], multipliers[index], shifts[index], nudges[index] = _constants(
                    job, channel
                )
                done += 1
                if done == job.run:
                    done, channel = 0, channel + 1 if channel + 1 < job.channels else 0
            position = first
            while position < end:
                source = pointer(job.source + position * input_size, input_type)
                target = pointer(job.target + position * output_size, output_type)
                for index in range(min(length, end - position)):
                    target[index] = scale(
                        job,
                        source[index],
                        offsets[index],
                        multipliers[index],
                        shifts[index],
                        nudges[index],
                    )
                position += period

    @compiled
    def rescale(call: Record) -> None:
        job = _prepare(call)
        if call.failed:
            return
        tasks = ceil_div(job.total, _TASK_ELEMENTS)
        if job.run >= _LONG_RUN:
            parallel(call, tasks, closure(scale_runs, (job,)))
        else:
            parallel(call, tasks, closure(scale_interleaved, (job,)))

    return entry_point(rescale)


@compiled
def _prepare(call: Record) -> _Job:
    source, rank, shape = input_tensor(call, 0)
    given = parameters(call)
    axis = resolve_axis(call, given[0], max(rank, 1))
    total = product(shape, 0, rank)
    channels, run = shape[axis] if rank else 1, product(shape, axis + 1, rank)
    multiplier, multiplier_step = _vector(call, 1, channels)
    shift, shift_step = _vector(call, 2, channels)
    bias, bias_step = _vector(call, 3, channels)
    if not (multiplier_step | shift_step | bias_step):
        channels, run = 1, total
    return _Job(
        source,
        output(call, 0, shape, rank),
        total,
        channels,
        run,
        _Vector(pointer(multiplier, np.int32), multiplier_step),
        _Vector(pointer(shift, np.int8), shift_step),
        _Vector(pointer(bias, np.int32), bias_step),
        given[1],
        given[2],
        given[3],
        given[4],
        given[5],
    )


@compiled
def _vector(call: Record, index: int, channels: int) -> tuple[int, int]:
    data, rank, shape = input_tensor(call, index)
    length = product(shape, 0, rank)
    if rank != 1 or length not in (1, channels):
        template = c_string(
            "input %lld must be a vector of 1 or %lld entries, got %lld of rank %lld"
        )
        fail(call, template, (index, channels, length, rank))
    return data, int(length > 1)
