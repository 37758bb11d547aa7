"""Finishing a layer's results: an element-wise program, and the store."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import i32
from onnx_ferry.ops.compiler.values import Index, Value, concatenate, constant, shuffle
from onnx_ferry.ops.kernels.evaluation import evaluate, in_memory, scalar
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.layers.variants import Epilogue


class Finisher:
    """Makes the output, and checks the operands that follow the kernel's own `inputs`."""

    def __init__(
        self,
        call: Call,
        epilogue: Epilogue,
        settings: np.dtype[np.void],
        inputs: int,
        shape: Pointer,
        rank: Value,
        pixels: Value,
    ) -> None:
        self.epilogue, self.channels = epilogue, shape[rank - 1]
        self.scalars: dict[int, Value] = {}
        self.arrays: dict[int, Pointer] = {}
        self.pitches: dict[int, Value] = {}
        words, ports = itertools.count(len(settings.names or ())), itertools.count(inputs)
        for index, (kind, type) in enumerate(epilogue.program.operands):
            if kind == "scalar":
                self.scalars[index] = scalar(call.parameters + next(words), type)
            elif kind != "source":
                operand = call.input(port := next(ports))
                self.arrays[index] = operand.data.view(in_memory(type))
                if kind == "tensor":
                    narrow = index in epilogue.narrow
                    pitch = operand.size(operand.rank - 1) if narrow else self.channels
                    self.pitches[index], sizes = pitch, (operand.size(), pixels * pitch)
                    message = f"input {port} has {{}} elements, but the layer needs {{}}"
                    call.require(sizes[0] == sizes[1], message, *sizes)
        (result,) = epilogue.program.result_types
        self.result = call.output(0, shape, rank).view(in_memory(result))

    def block(self, first: Value, width: int) -> "Block":
        constants = {
            index: _whole((self.arrays[index] + first).load(width))
            for index, operand in enumerate(self.epilogue.program.operands)
            if operand.kind == "channel"
        }
        return Block(self, first, width, constants)


@dataclass(frozen=True)
class Block:
    """Some channels, with their constants at hand."""

    finisher: Finisher
    first: Value
    width: int
    constants: dict[int, Value]
    shift: Index = 0
    """What to add to each pixel's number."""

    def finish(self, values: Sequence[Value], pixels: Sequence[Value]) -> None:
        """Several pixels at once, since narrow results take long vectors to fill a register."""
        finisher, width, pixels = self.finisher, self.width, [x + self.shift for x in pixels]
        program, lanes = finisher.epilogue.program, _whole(values[0]).type.lanes

        def read(index: int) -> Value | Pointer:
            match program.operands[index].kind:
                case "source":
                    return concatenate([_whole(value) for value in values])
                case "scalar":
                    return finisher.scalars[index]
                case "channel":
                    return concatenate([self.constants[index]] * len(pixels))
                case "tensor":
                    return concatenate([self._elements(index, pixel, lanes) for pixel in pixels])
            return finisher.arrays[index]

        (results,) = evaluate(program, read, lanes * len(pixels))
        for place, pixel in enumerate(pixels):
            result = results[place * lanes : place * lanes + width]
            (finisher.result + self.first + pixel * finisher.channels).store(result)

    def _elements(self, index: int, pixel: Value, lanes: int) -> Value:
        pitch = self.finisher.pitches[index]
        start = self.finisher.arrays[index] + self.first + pixel * pitch
        if index not in self.finisher.epilogue.narrow:
            return _whole(start.load(self.width))
        return start.load(lanes, constant(range(lanes), i32) < (pitch - self.first).to(i32))


def _whole(vector: Value) -> Value:
    """With a power of two of lanes. LLVM takes any other vector apart between loops."""
    lanes = vector.type.lanes
    return shuffle([vector], [lane % lanes for lane in range(1 << (lanes - 1).bit_length())])
