"""ONNX states a quantization in the operands of a node. Here it becomes a value's record."""

from contextlib import suppress

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

RECORD_QUANTIZATION = Rewrites()


@RECORD_QUANTIZATION.add("DequantizeLinear", "QuantizeLinear")
def record(node: Node) -> None:
    with suppress(FerryError):
        if not _integers(node).is_quantized:
            _integers(node).quantization = stated_quantization(node)


def stated_quantization(node: Node) -> Quantization:
    """That of a QuantizeLinear or DequantizeLinear."""
    parameters, x = node.operands[1:], _integers(node).type
    given = [item.constant for item in parameters if item.constant is not None]
    if node.attributes.get("block_size") or len(given) < len(parameters):
        raise FerryError("its scales are not constant, or go by blocks")
    if "int" not in x.dtype.name:
        raise FerryError(f"{x.dtype} is no integer")
    scales, zeros = (
        item[:1] if (item == item[:1]).all() else item
        for item in (given[0].ravel(), (*given, np.zeros(1))[1].ravel().astype(np.int64))
    )
    found = Quantization(x.dtype, scales.astype(float), zeros, node.attributes.get("axis", 1))
    if not scales.size or (fitted := found.fitted(x)) is None:
        raise FerryError(f"{scales.size} scales do not fit axis {found.axis} of {x}")
    return fitted


def _integers(node: Node) -> Value:
    return node.output if node.op_type == "QuantizeLinear" else node.operands[0]


def is_weight(x: Value) -> bool:
    """Whether it is a constant, or one of integers that is only dequantized."""
    return x.constant is not None or _dequantized_constant(x) is not None


def weight_numbers(x: Value) -> Array:
    """What one that `is_weight` holds, in float64."""
    if (found := _dequantized_constant(x)) is None:
        return np.asarray(x.constant, float)
    q, grid = found
    scales, zeros = grid.spread(q.type)
    return np.asarray((np.asarray(q.constant, float) - zeros) * scales)


def _dequantized_constant(x: Value) -> tuple[Value, Quantization] | None:
    producer = None if x.constant is not None else x.ir.producer()
    if producer is not None and isinstance(x.builder, Editor):
        node = x.builder.node(producer)
        if node.op_type == "DequantizeLinear" and node.operands[0].constant is not None:
            with suppress(FerryError):
                return node.operands[0], stated_quantization(node)
    return None
