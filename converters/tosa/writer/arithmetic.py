"""Element-wise arithmetic, comparison and logic."""

import functools
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.arithmetic import BINARY, UNARY
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, elementwise, nan_mode, tosa
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()

_NAMES: Final = UNARY | BINARY | {"SELECT": "Where", "SIGMOID": "Sigmoid"}
_INSTRUCTIONS: Final = {op_type: name for name, op_type in _NAMES.items()}


@SELECT.add(*_INSTRUCTIONS)
def instruction(node: Node) -> Value:
    return elementwise(_INSTRUCTIONS[node.ir.op_type], *node.operands, dtype=node.output.dtype)


@SELECT.add("Max", "Min")
def extremum(node: Node) -> Value:
    pair = functools.partial(elementwise, f"{node.ir.op_type.upper()}IMUM", nan_mode=nan_mode(node))
    return functools.reduce(pair, node.operands)


@SELECT.add("Mul")
def multiply(node: Node) -> Value:
    return elementwise("MUL", *node.operands, extra=[np.zeros(1, np.int8)])


@SELECT.add("Neg")
def negate(node: Node, x: Value) -> Value:
    zero = np.zeros(1, x.dtype)
    return tosa("NEGATE", x, zero, zero)


@SELECT.add("Clip", "Relu")
def clamp(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if node.op_type == "Relu":
        low = node.builder.constant(np.zeros((), x.dtype))
    ends = Range.of_type(x.dtype)
    least, most = node.number(low, ends.low), node.number(high, ends.high)
    if x.dtype not in FLOATS and least is not None and most is not None and least <= most:
        least = ends.low if least <= range_of(x).low else least  # It is never passed.
        most = ends.high if most >= range_of(x).high else most
    if (least, most) == (ends.low, ends.high) and nan_mode(node) == "PROPAGATE":
        return x
    has_clamp = x.dtype in FLOATS or x.dtype.itemsize < 4
    if has_clamp and least is not None and most is not None and least <= most:
        min_val, max_val = (list(np.array(end, x.dtype).tobytes()) for end in (least, most))
        return tosa("CLAMP", x, min_val=min_val, max_val=max_val, nan_mode=nan_mode(node))
    if least != ends.low:
        x = node.op.Max(x, low, nan=node.attributes.get("nan"))
    return x if most == ends.high else node.op.Min(x, high, nan=node.attributes.get("nan"))
