"""Unstack. Variant: the element size. Parameters: the axis."""

from onnx_ferry.ops.compiler.control import loop, return_, when
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import select
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.rearrange import AXIS, Group, Layout, rearrange, set_axis


@entry_point
def main(call: Call, element_size: int) -> None:
    x, count = call.input(0), call.output_count
    axis = call.axis(call.parameters[0], x.rank)
    message = "needs one output a slice, got {} outputs for {} slices along axis {}"
    call.require_equal(count, x.shape[axis], message, axis)
    shape = stack(i64, MAX_RANK)
    for index in loop(x.rank - 1):
        shape[index] = x.shape[select(index < axis, index, index + 1)]
    targets = call.local(8 * count)[0].view(i64)
    for index in loop(count):
        targets[index] = call.output(index, shape, x.rank - 1).word
    with when(x.size() == 0):
        return_()

    # [rows, count, unit] is transposed to [count, rows, unit], each column an output of its own.
    rows = select(count == 1, 1, x.size(0, axis))
    unit = element_size * x.size() // (rows * count)
    axes = Record.on_stack(AXIS, 2)
    set_axis(axes, count, unit, 0)
    set_axis(axes + 1, rows, count * unit, unit)
    groups = Group(axes, 1, count), Group(axes + 1, 1, rows), Group(axes, 0, 1)
    # The table holds offsets from the first output.
    first = targets[0]
    for index in loop(count):
        targets[index] -= first
    rearrange(call, Layout(x.data, Pointer.at(first), element_size, unit, *groups, targets))
