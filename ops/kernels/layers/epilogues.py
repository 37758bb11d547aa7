"""Finishing a layer's results: an element-wise program, and the store."""

import itertools
from collections.abc import Sequence
from typing import Final

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.memory import Pointer, Record
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import boolean, i32, i64
from onnx_ferry.ops.compiler.values import Value, concatenate, constant, select, shuffle
from onnx_ferry.ops.kernels.abi import TENSOR, words
from onnx_ferry.ops.kernels.evaluation import evaluate, in_memory, scalar
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.layers.variants import Epilogue

OUTPUT: Final = words("data", "channels", "operands", "scalars")
"""A layer's output, and the inputs and parameters that are its epilogue's."""


def make_output(call: Call, settings: Record, inputs: int, shape: Pointer, rank: Value) -> Record:
    """An `OUTPUT`. It checks the "tensor" operands, which follow the kernel's own `inputs`."""
    channels = shape[rank - 1]
    for index in loop(settings["tensors"]):
        operand, is_narrow = call.input(inputs + index), (settings["narrow"] >> index) & 1 != 0
        message = "input {} has {} axes, but the layer gives {}"
        call.require(operand.rank == rank, message, inputs + index, operand.rank, rank)
        for axis in loop(select(is_narrow, rank - 1, rank)):
            sizes = operand.shape[axis], shape[axis]
            message = "input {} has a size of {} where the layer, stated to be alike, gives {}"
            call.require(sizes[0] == sizes[1], message, inputs + index, *sizes)
    operands = call.record.follow("inputs", TENSOR) + inputs
    output = Record.on_stack(OUTPUT).update(operands=operands.start, scalars=settings.end)
    return output.update(data=call.output(0, shape, rank), channels=channels)


class Finisher:
    """Finishes `width` channels from `first` on, with their constants at hand."""

    def __init__(self, epilogue: Epilogue, output: Record, first: Value, width: int) -> None:
        self._program, self._first, self._width = epilogue.program, first, width
        (result,) = self._program.result_types
        self._result = output.pointer("data", in_memory(result)) + first
        self._channels, self._narrow = output["channels"], epilogue.narrow
        self._fixed: dict[int, Value | Pointer] = {}
        self._vectors: dict[int, Value] = {}
        self._rows: dict[int, Pointer] = {}
        self._tensors: dict[int, tuple[Pointer, Value]] = {}
        scalars, ports = itertools.count(), {x: i for i, x in enumerate(epilogue.inputs)}
        for index, (kind, type) in enumerate(self._program.operands):
            if kind == "scalar":
                self._fixed[index] = scalar(output.pointer("scalars", i64) + next(scalars), type)
            elif kind != "source":
                operand = output.follow("operands", TENSOR) + ports[index]
                data, pitch = operand.pointer("data", in_memory(type)), self._channels
                if index in self._narrow:
                    pitch = operand.pointer("shape", i64)[operand["rank"] - 1]
                if kind == "tensor":
                    self._tensors[index] = data + first, pitch
                elif kind == "row":
                    self._rows[index] = data
                elif kind == "single":
                    self._fixed[index] = data[0]
                elif kind == "channel":
                    self._vectors[index] = _whole((data + first).load(width))
                else:
                    self._fixed[index] = data

    def pixels_at_once(self, count: int) -> int:
        """A power of two that divides `count`. They fill a register, with bytes if it has any."""
        narrowest = min(step.type.size for step in self._program.steps if step.type != boolean)
        lanes = 1 << (self._width - 1).bit_length()
        return min(max(target().isa.vector_bytes // (narrowest * lanes), 1), count & -count)

    def finish(self, values: Sequence[Value], pixels: Sequence[Value]) -> None:
        """Several pixels at once, since narrow results take long vectors to fill a register."""
        lanes = _whole(values[0]).type.lanes

        def read(index: int) -> Value | Pointer:
            if index in self._tensors:
                return concatenate([self._elements(index, pixel, lanes) for pixel in pixels])
            if index in self._rows:
                return concatenate([shuffle([self._rows[index][x]], [0] * lanes) for x in pixels])
            if index in self._vectors:
                return concatenate([self._vectors[index]] * len(pixels))
            if index in self._fixed:
                return self._fixed[index]
            return concatenate([*map(_whole, values)])

        (results,) = evaluate(self._program, read, lanes * len(pixels))
        for place, pixel in enumerate(pixels):
            result = results[place * lanes : place * lanes + self._width]
            (self._result + pixel * self._channels).store(result)

    def _elements(self, index: int, pixel: Value, lanes: int) -> Value:
        data, pitch = self._tensors[index]
        if index not in self._narrow:
            return _whole((data + pixel * pitch).load(self._width))
        inside = constant(range(lanes), i32) < (pitch - self._first).to(i32)
        return (data + pixel * pitch).load(lanes, inside)


def _whole(vector: Value) -> Value:
    """With a power of two of lanes. LLVM takes any other vector apart between loops."""
    lanes = vector.type.lanes
    return shuffle([vector], [lane % lanes for lane in range(1 << (lanes - 1).bit_length())])
