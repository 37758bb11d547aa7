"""Rescale. Variant: the input's size, whether it is signed, and the output's size.

Parameters: axis, the input's and the output's zero point, double_round, min and max.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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
    address,
    advance,
    c_string,
    closure,
    compiled,
    divide,
    inlined,
    int64,
    memcpy,
    pointer,
    stack,
)
from onnx_ferry.ops.kernels.scaling import LANES, Settings, scaler

_TASK_ELEMENTS = 1 << 17
_LONG_RUN = 6
"""From this many elements of one channel in a row, its constants stay in registers."""
_TABLE = 512
_TABLE_WORDS = (_TABLE + LANES) // 2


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
    settings: Settings


def specialize(input_size: int, signed: bool, output_size: int) -> Callable[[int], None]:
    scale_narrow, scale_wide = (
        _task_runner(input_size, output_size, scaler(input_size, signed, output_size, narrow))
        for narrow in (input_size < 8, False)
    )

    @compiled
    def rescale(call: Record) -> None:
        job = _prepare(call)
        if call.failed:
            return
        tasks = ceil_div(job.total, _TASK_ELEMENTS)
        if input_size < 8 and _is_narrow(job, input_size):
            parallel(call, tasks, closure(scale_narrow, (job,)))
        else:
            parallel(call, tasks, closure(scale_wide, (job,)))

    return entry_point(rescale)


def _task_runner(
    input_size: int, output_size: int, scale: Callable[..., None]
) -> Callable[[int, _Job], None]:
    @inlined
    def scale_at(job: _Job, position: int, end: int, constants: Any) -> None:
        """A whole vector, cut off only at the task's `end`."""
        source, target = job.source + position * input_size, job.target + position * output_size
        if position + LANES <= end:
            scale(target, source, constants, job.settings)
        else:
            buffer = address(stack(LANES))
            memcpy(buffer, source, (end - position) * input_size)
            scale(buffer, buffer, constants, job.settings)
            memcpy(target, buffer, (end - position) * output_size)

    @inlined
    def scale_runs(job: _Job, position: int, end: int) -> None:
        """A run's last vector spills into the next run, which overwrites it."""
        run, done = divide(position, job.run)
        channel = divide(run, job.channels)[1]
        while position < end:
            constants, stop = _constants(job, channel), min(position + job.run - done, end)
            while position < stop:
                scale_at(job, position, end, constants)
                position += LANES
            position, done = stop, 0
            channel = channel + 1 if channel + 1 < job.channels else 0

    @inlined
    def scale_interleaved(job: _Job, start: int, end: int) -> None:
        """For channels that change too often: spell out a stretch of them, and reuse it."""
        period = job.channels * job.run
        if period < 4 * LANES < end - start:
            period *= divide(8 * LANES, period)[0]
        multipliers = pointer(address(stack(_TABLE_WORDS)), np.int32)
        shifts = pointer(address(stack(_TABLE_WORDS)), np.int32)
        biases = pointer(address(stack(_TABLE_WORDS)), np.int32)
        for first in range(start, min(start + period, end), _TABLE):
            length = min(_TABLE, start + period - first, end - first)
            _spell_out(job, first, ceil_div(length, LANES) * LANES, multipliers, shifts, biases)
            position = first
            while position < end:
                for lane in range(0, min(length, end - position), LANES):
                    constants = (
                        advance(multipliers, lane),
                        advance(shifts, lane),
                        advance(biases, lane),
                    )
                    scale_at(job, position + lane, end, constants)
                position += period

    @compiled
    def run_task(task: int, job: _Job) -> None:
        start, end = task * _TASK_ELEMENTS, min((task + 1) * _TASK_ELEMENTS, job.total)
        if job.run >= _LONG_RUN or job.channels == 1:
            scale_runs(job, start, end)
        else:
            scale_interleaved(job, start, end)

    return run_task


@inlined
def _constants(job: _Job, channel: int) -> tuple[int, int, int]:
    return (
        int64(job.multiplier.entries[channel * job.multiplier.step]),
        min(max(int64(job.shift.entries[channel * job.shift.step]), 0), 63),
        int64(job.bias.entries[channel * job.bias.step]),
    )


@compiled
def _spell_out(
    job: _Job, position: int, count: int, multipliers: Pointer, shifts: Pointer, biases: Pointer
) -> None:
    run, done = divide(position, job.run)
    channel = divide(run, job.channels)[1]
    for index in range(count):
        multipliers[index], shifts[index], biases[index] = _constants(job, channel)
        done += 1
        if done == job.run:
            done, channel = 0, channel + 1 if channel + 1 < job.channels else 0


@compiled
def _is_narrow(job: _Job, input_size: int) -> bool:
    """Whether the promises of a narrow `scaler` hold, whatever the elements are."""
    shift, multiplier, bias = 63, 0, 0
    for channel in range(job.channels if job.shift.step else 1):
        shift = min(shift, int64(job.shift.entries[channel]))
    for channel in range(job.channels if job.multiplier.step else 1):
        multiplier = min(multiplier, int64(job.multiplier.entries[channel]))
    for channel in range(job.channels if job.bias.step else 1):
        bias = max(bias, abs(int64(job.bias.entries[channel])))
    largest = min((1 << 8 * input_size) + bias + abs(job.settings.input_zero_point), 2**31)
    return (
        multiplier == 0
        and shift > 0
        and largest <= 1 << (shift - 1)
        and abs(job.settings.output_zero_point) < 2**30
    )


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
        Settings(given[1], given[2], given[3], given[4], given[5]),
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
