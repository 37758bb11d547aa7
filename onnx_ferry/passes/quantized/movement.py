"""Nodes that only move or choose elements. Rounding before them gives the same as after."""

from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.families import RESHAPES, SELECTIONS
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.fixed import WIDE, Fixed, aligned, quantize
from onnx_ferry.passes.quantized.tracing import Rule, Tracer

_CHOOSING: Final = "Clip Concat Max Min Pad Relu ScatterElements ScatterND Where".split()


def movable(tracer: Tracer, operand: Value, grid: Quantization | None) -> Fixed:
    """With one scale, and in few bits if that is known to be enough."""
    x = tracer.fixed(operand, grid)
    if x.is_uniform and (grid is None or x.values.dtype.itemsize == 1):
        return x
    return x.within(WIDE) if grid is None else tracer.quantized(operand, grid)


def moved(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    x = movable(tracer, node.operands[0], grid)
    return x.holding(node.again(x.values, *node.inputs[1:])[y.ir.index() or 0])


def transposed(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    """Scales by channel follow their axis."""
    x = tracer.fixed(node.operands[0], grid)
    return x.transposed(node.attributes.get("perm") or range(y.ndim)[::-1])


def chosen(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    """Every float operand comes to one grid."""
    inputs, builder = node.inputs, y.builder
    if node.attributes.get("reduction", "none") != "none":
        raise FerryError("a reduction has no integer form")
    if node.op_type == "Relu" or (node.op_type == "Pad" and node.input(2) is None):
        place = 1 if node.op_type == "Relu" else 2
        inputs[place : place + 1] = [builder.constant(np.zeros((), y.dtype))]
    floats = [x for x in inputs if x is not None and x.dtype == y.dtype]
    if grid is None and node.op_type in ("Concat", "Pad"):
        grid = _shared_grid(tracer, floats)
    if grid is None:
        parts = aligned(*map(tracer.fixed, floats))
    else:
        parts = [
            tracer.quantized(x, grid)
            if x.constant is None
            else Fixed(builder.constant(quantize(x.constant, grid)), grid)
            for x in floats
        ]
    integers = {x: part.values for x, part in zip(floats, parts, strict=True)}
    inputs = [x if x is None else integers.get(x, x) for x in inputs]
    values = node.op.Clip(*inputs) if node.op_type == "Relu" else node.again(*inputs)[0]
    return parts[0].holding(values, error=max(part.error for part in parts))


def _shared_grid(tracer: Tracer, operands: list[Value]) -> Quantization | None:
    """The grid of bytes that they are all on, if any. Zero is on every grid."""
    parts = [tracer.fixed(x) for x in operands if x.constant is None or x.constant.any()]
    grids = {x.grid if x.is_uniform and x.values.dtype.itemsize == 1 else None for x in parts}
    return grids.pop() if len(grids) == 1 else None


RULES: Final[dict[str | None, Rule]] = {
    **dict.fromkeys((*RESHAPES, *SELECTIONS), moved),
    **dict.fromkeys(_CHOOSING, chosen),
    "Transpose": transposed,
}
