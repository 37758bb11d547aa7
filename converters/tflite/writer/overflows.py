"""LiteRT's own QUANTIZE converts to int32 before it saturates, so a huge float may change sign.

Where a model means one, such as a mask's or the log of zero, it is clamped first.
"""

from typing import Final

import numpy as np

from onnx_ferry.converters.source import reachable
from onnx_ferry.converters.tflite.writer import grids
from onnx_ferry.converters.tflite.writer.instructions import Instruction, builtin
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.qdq import stated_quantization
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.value import Value

CLAMP_HUGE_FLOATS = Rewrites()

_MOST_STEPS: Final = 2**30
_DIVISORS: Final = {"DIV": 1, "LOG": 0}


@CLAMP_HUGE_FLOATS.add("QuantizeLinear")
def clamped(node: Node) -> Value | None:
    (x, *parameters), grid = node.operands, stated_quantization(node)
    most = _MOST_STEPS * grid.step

    def operands(y: Value) -> list[Value]:
        step = Instruction.giving(y) if range_of(y).magnitude > most else None
        return [item for item in step.inputs if item.dtype == np.float32] if step else []

    if not any(_is_huge(y, most) for y in reachable([x], operands)):
        return None
    for name, sign in (("MAXIMUM", -1), ("MINIMUM", 1)):
        x = builtin(name, x, np.float32(sign * grids.reach(grid)))
    return node.again(x, *parameters)[0]


def _may_be_zero(x: Value) -> bool:
    """Not a normalization's root, whose epsilon the ranges lose."""
    root = Instruction.giving(x, "SQRT")
    total = root and Instruction.giving(root.inputs[0], "ADD")
    if total and any(y.constant is not None and (y.constant > 0).all() for y in total.inputs):
        return False
    return bool(range_of(x).low <= 0 <= range_of(x).high)


def _is_huge(x: Value, most: float) -> bool:
    """By what it is, and not only because an input might be."""
    if range_of(x).magnitude <= most:
        return False
    if step := Instruction.giving(x, *_DIVISORS):
        return _may_be_zero(step.inputs[_DIVISORS[step.name]])
    source = x.ir.producer()
    return x.constant is not None or bool(source and source.op_type in ("DequantizeLinear", "EXP"))
