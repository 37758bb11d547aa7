"""ONNX states a quantization in the operands of a node. Here it becomes a value's record."""

from contextlib import suppress

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.quantization import Quantization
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
