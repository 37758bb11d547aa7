"""Copying boxes of elements between small tensors of fixed shapes: slices, joins, pads, transposes.

Variant: none. Parameters: the rank and sizes of each input, then of each output; the byte that
fills the first output, or -1, and how many; and `MOVE`s to the end.
"""

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when
from onnx_ferry.ops.compiler.functions import call_void, external
from onnx_ferry.ops.compiler.memory import Pointer, Record, memcpy
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.fused_layouts import MOVE, MOVE_AXES, MOVE_AXIS
from onnx_ferry.ops.kernels.host import Call, entry_point


@entry_point
def main(call: Call) -> None:
    place, outputs = variable(0), call.local(8 * call.output_count)[0].view(i64)
    for index in loop(call.input_count):
        call.require_shape(call.input(index), call.parameters + place)
        place += 1 + call.parameters[place]
    for index in loop(call.output_count):
        rank = call.parameters[place]
        outputs[index] = call.output(index, call.parameters + (place + 1), rank).word
        place += 1 + rank
    fill, size = call.parameters[place], call.parameters[place + 1]
    with when(fill >= 0):
        call_void(external("memset"), outputs[0], fill.to(i32), size)
    step = (MOVE.itemsize + MOVE_AXES * MOVE_AXIS.itemsize) // 8
    for start in loop(place + 2, call.parameter_count, step):
        move = Record(call.parameters + start, MOVE)
        source = call.input(move["input"]).data + move["source"]
        target = Pointer.at(outputs[move["output"]]) + move["target"]
        axes, run = Record(move.end, MOVE_AXIS), move["run"]
        walk = [
            [(axes + i)[field] for field in ("size", "source", "target")] for i in range(MOVE_AXES)
        ]
        for constant_run in cases(run, (4, 1, 2)):
            _move(target, source, walk, constant_run)
        with otherwise():
            _move(target, source, walk, run)


def _move(target: Pointer, source: Pointer, axes: list[list[Value]], run: Value | int) -> None:
    if axes:
        size, source_stride, target_stride = axes[0]
        for i in loop(size):
            _move(target + i * target_stride, source + i * source_stride, axes[1:], run)
    elif isinstance(run, int):
        memcpy(target, source, run)
    else:
        copy(target, source, run)
