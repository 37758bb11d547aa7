"""TOSA has no float64. A stretch of it that only adds digits to smaller numbers is done in float32.

Each node is wrapped in a cast down and a cast up, and those between neighbours cancel.
"""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value


def in_float32(node: Node) -> Sequence[Value] | None:
    singles = {x: _single(node, x) for x in node.operands if x.dtype == np.float64}
    if not singles or any(x is None for x in singles.values()):
        return None
    if all(y.dtype != np.float64 for y in node.outputs):
        node.warn("TOSA has no float64, so what leads to it is computed in float32")
    results = node.again(*(None if x is None else singles.get(x, x) for x in node.inputs))
    return [y.astype(old.dtype) for y, old in zip(results, node.outputs, strict=True)]


def _single(node: Node, x: Value) -> Value | None:
    """`x` in float32, if that holds what it was cast from, or has a constant's range."""
    if x.constant is not None:
        sizes, limits = np.abs(x.constant[np.isfinite(x.constant)]), np.finfo(np.float32)
        return x.astype(np.float32) if (sizes <= limits.max).all() else None
    if (cast := node.producer(x)) is None or cast.op_type != "Cast":
        return None
    origin = cast.operands[0]
    fits = origin.dtype.itemsize <= (4 if origin.dtype in FLOATS else 2)
    return origin.astype(np.float32) if fits else None
