"""Between floats and integers, and between the scales of integers that a source computes with."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.tflite.writer.arithmetic import words
from onnx_ferry.converters.tflite.writer.grids import labelled
from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin
from onnx_ferry.errors import FerryError, first_of
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY, Node
from onnx_ferry.graphs.rewriting.inspection import layer_name, op_type_of
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.qdq import is_weight, stated_quantization, weight_numbers
from onnx_ferry.graphs.rewriting.targets import decompose
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import MAX_SHIFT, Rescale

ARRANGE, FINISH = Lowerings(), Lowerings()

_FEWEST_KEPT: Final = 2**10
"""So many weights are worth an operator that dequantizes them."""
_RAW_LAYERS: Final = (
    "ConvInteger IntegerConv IntegerConvTranspose IntegerMatMul MatMulInteger".split()
)
_POWERS: Final = 2 ** np.arange(MAX_SHIFT, dtype=np.int64)


@ARRANGE.add("QuantizeLinear", "DequantizeLinear")
def spelled_out(node: Node) -> Sequence[Value] | None:
    """Those that no kernel has become float arithmetic."""
    return None if is_weight(node.output) or _has_kernel(node) else decompose(node)


def _has_kernel(node: Node) -> bool:
    try:
        grid = stated_quantization(node)
    except FerryError:
        return False
    ends = {node.operands[0].dtype, node.output.dtype}
    is_known = grid.dtype in (np.int8, np.uint8) or (
        grid.dtype == np.int16 and not grid.zero_points.any()
    )
    fits = grid.channels == 1 or (is_weight(node.output) and grid.dtype.itemsize == 1)
    return is_known and fits and np.dtype(np.float32) in ends and bool((grid.scales > 0).all())


@FINISH.add("QuantizeLinear")
def quantize(node: Node, x: Value, *_: Value) -> Value:
    return labelled(builtin("QUANTIZE", x, result=node.output.type), stated_quantization(node))


@FINISH.add("DequantizeLinear")
def dequantize(node: Node, q: Value, *_: Value) -> Value:
    if is_weight(y := node.output) and not (
        _has_kernel(node) and (q.type.size or 0) >= _FEWEST_KEPT
    ):
        return node.builder.constant(weight_numbers(y).astype(y.dtype), y.ir.name)
    return builtin("DEQUANTIZE", labelled(q, stated_quantization(node)), result=y.type)


def warn_of_spelled_integers(model: ir.Model) -> None:
    """No builtin operator gives a layer's raw sums, or rounds them as another format does."""
    if names := [layer_name(x) for x in model.graph.all_nodes() if op_type_of(x) in _RAW_LAYERS]:
        model.meta.setdefault(WARNINGS_KEY, []).append(
            f"{first_of(names)}: its integer sums stay exact, but are made in floats, "
            "which is slow; only a QDQ model or a .tflite gives quantized operators"
        )


@ARRANGE.add("Rescale")
def rescale(node: Node, x: Value, *vectors: Value) -> Value:
    """No int64 can be shifted, so the product is raised until its high word is the result."""
    op, operator = node.op, node.operator
    assert isinstance(operator, Rescale)
    if vectors[0].dtype != INT32:
        raise FerryError("it rounds in float64, which TensorFlow Lite lacks")
    multiplier, shift, bias = (
        (along(v, operator.axis, x.ndim) if x.ndim else v.reshape([])).astype(np.int64)
        for v in vectors
    )
    shift, zero = op.Clip(shift, 0, MAX_SHIFT), operator.output_zero_point
    wide = np.dtype(np.int64) if x.dtype == np.int64 else INT32
    v = (x.astype(wide) + (bias - operator.input_zero_point).astype(wide)).astype(np.int64)
    total = v * multiplier + op.Gather(np.append(0, _POWERS), shift)
    if operator.double_round:
        nudge = (shift > 31).astype(np.int64) * 2**30
        total += op.Where(v < 0, -nudge, nudge)
    low, high = (op.Gather(_POWERS, op.Min(shift, 31)) * (end - zero) for end in operator.bounds)
    limits = np.iinfo(np.int64)
    total = op.Min(
        op.Max(total, op.Where(shift < 32, low, limits.min)), op.Where(shift < 32, high, limits.max)
    )
    raised = total * op.Gather(_POWERS, op.Max(32 - shift, 0))
    upper = words(raised.reshape([-1]))[:, 1].reshape(op.Shape(x))
    y = builtin(
        "RIGHT_SHIFT", node.builder.refine(upper, x.shape), op.Max(shift - 32, 0).astype(INT32)
    )
    return op.Clip(y.astype(np.int64) + zero, *operator.bounds).astype(operator.output_dtype)
