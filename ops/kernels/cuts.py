"""Cutting a tensor along one axis, or joining some along it, whatever their sizes.

Variant: none. Parameters: the element size and the axis; to cut, then the size that the axis must
have, or -1, and each output's start and end as a Python slice has them.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, wrapped
from onnx_ferry.ops.compiler.memory import Pointer, Record
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import words
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, Tensor, entry_point

_PART = words("target", "target_step", "source", "source_step", "bytes")


@entry_point
def main(call: Call) -> None:
    count = maximum(call.input_count, call.output_count)
    parts = Record(call.local(count * _PART.itemsize)[0], _PART)
    axis, model = call.axis(call.parameters[1], rank := call.input(0).rank), variable(0)
    for index in loop(call.input_count):
        call.require_equal(call.input(index).rank, rank, "can't join tensors of {} and {} axes")
        model.set(select(call.input(index).shape[axis] != 0, index, model))
    x = call.input(model)
    rows, unit, total = x.size(0, axis), x.size(axis + 1) * call.parameters[0], variable(0)
    with when(call.parameter_count == 2):
        total.set(_join(call, x, parts, axis, unit))
    with otherwise():
        stated, size = call.parameters[2], x.shape[axis]
        call.require((stated < 0) | (stated == size), "can't split {} as {}", size, stated)
        for index in loop(count):
            bounds = (call.parameters[3 + 2 * index + side] for side in (0, 1))
            start, end = (clamp(wrapped(bound, size), 0, size) for bound in bounds)
            length = maximum(end - start, 0)
            y = call.output(index, x.resized(axis, length), x.rank)
            (parts + index).update(target=y, target_step=length * unit, bytes=length * unit)
            (parts + index).update(source=x.data + start * unit, source_step=size * unit)
            total += length
    for top, end in call.parallel_ranges(rows, ceil_div(TASK_BYTES, total * unit + 1)):
        for index in loop(count):
            part = parts + index
            target, step, source, pitch, size = (part[name] for name in _PART.names or ())
            for row in loop(top, end):
                copy(Pointer.at(target + row * step), Pointer.at(source + row * pitch), size)


def _join(call: Call, model: Tensor, parts: Record, axis: Value, unit: Value) -> Value:
    """As in onnxruntime, an input that adds nothing may have any other sizes."""
    total = variable(0)
    for index in loop(call.input_count):
        total += call.input(index).shape[axis]
    y, start = call.output(0, model.resized(axis, total), model.rank), variable(0)
    for index in loop(call.input_count):
        x = call.input(index)
        for other in loop(x.rank):
            fits = (other == axis) | (x.shape[axis] == 0) | (x.shape[other] == model.shape[other])
            call.require(fits, "can't join sizes {} and {}", model.shape[other], x.shape[other])
        size = x.shape[axis] * unit
        (parts + index).update(target=y + start, target_step=total * unit, bytes=size)
        (parts + index).update(source=x.data, source_step=size)
        start += size
    return total.get()
