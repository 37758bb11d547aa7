"""Unstack. Parameters: the element size and the axis."""

from collections.abc import Callable

import numpy as np

from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import (
    entry_point,
    fail,
    input_tensor,
    output,
    parameters,
    product,
    resolve_axis,
    scratch,
)
from onnx_ferry.ops.kernels.machine import Record, address, c_string, compiled, pointer, stack
from onnx_ferry.ops.kernels.rearrange import AXIS_BYTES, Group, Layout, rearrange, set_axis

_FEW_OUTPUTS = 256


def specialize() -> Callable[[int], None]:
    return entry_point(_unstack)


@compiled
def _unstack(call: Record) -> None:
    source, rank, shape = input_tensor(call, 0)
    axis, count = resolve_axis(call, parameters(call)[1], rank), call.output_count
    if call.failed:
        return
    if shape[axis] != count:
        template = c_string("needs one output a slice: axis %lld has %lld slices, got %lld outputs")
        fail(call, template, (axis, shape[axis], count))
        return
    slice_shape = stack(MAX_RANK)
    for index in range(rank - 1):
        slice_shape[index] = shape[index + (index >= axis)]
    targets = address(stack(_FEW_OUTPUTS)) if count <= _FEW_OUTPUTS else scratch(call, 8 * count)
    for index in range(count):
        if not call.failed:
            pointer(targets, np.int64)[index] = output(call, index, slice_shape, rank - 1)
    if call.failed or not product(shape, 0, rank):
        return

    # [rows, count, unit] is transposed to [count, rows, unit], each column an output of its own.
    rows, unit = product(shape, 0, axis), parameters(call)[0] * product(shape, axis + 1, rank)
    if count == 1:
        rows, unit = 1, rows * unit
    axes = address(stack(6))
    set_axis(axes, 0, count, unit, 0)
    set_axis(axes, 1, rows, count * unit, unit)
    columns = Group(axes, 1, count)
    rearrange(
        call,
        Layout(
            source, 0, unit, columns, Group(axes + AXIS_BYTES, 1, rows), Group(0, 0, 1), targets
        ),
    )
