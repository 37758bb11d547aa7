"""The pairs of QuantizeLinear and DequantizeLinear that onnxruntime would add itself, wrongly.

It repeats a DequantizeLinear behind each node that only moves elements. From opset 21 on, its new
QuantizeLinear states int8, then is given a uint8 zero point, and the model fails to load.
"""

from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import original

PAIRS: Final = Rewrites()


@PAIRS.add("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
def _quantize_again(node: Node) -> Replacement:
    source = node.producer(node.builder.lookup(original(node.operands[0].ir)))
    if source is None or source.op_type != "DequantizeLinear" or not node.is_typed:
        return None
    x, scale, zero = map(source.constant, range(3))
    if x is not None or scale is None or zero is None or zero.dtype != np.int8 or scale.size != 1:
        return None
    readers = {reader.op_type for reader in node.readers(node.output)}
    if readers == {"QuantizeLinear"} and not node.output.ir.is_graph_output():
        return None
    (y, *others), grid = node.again(*node.inputs), source.operands[1:]
    return node.op.DequantizeLinear(node.op.QuantizeLinear(y, *grid), *grid), *others
