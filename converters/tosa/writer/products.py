"""Matrix products. TOSA's MATMUL takes one batch axis, which doesn't broadcast."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tosa.writer.convolutions import (
    Operands,
    convolve,
    require_short_sums,
    zero_points,
)
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, marked, tosa
from onnx_ferry.graphs.decompositions.steps import reshaped, transposed
from onnx_ferry.graphs.decompositions.windows import Axis
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()


@ARRANGE.add("MatMul", "IntegerMatMul")
def matmul(node: Node) -> Value:
    (a, b, *zeros), shape = node.operands, node.output.static_shape
    a, b = a if a.ndim > 1 else a.reshape([1, -1]), b if b.ndim > 1 else b.reshape([-1, 1])
    if not zeros and a.dtype not in FLOATS:
        products = node.op.Unsqueeze(a, [-1]) * node.op.Unsqueeze(b, [-3])
        return node.op.ReduceSum(products, [-2], overflow="wrap").reshape(shape)
    if zeros:
        require_short_sums(node)
    terms, columns = b.static_shape[-2:]
    if math.prod(b.static_shape[:-2]) > 1:
        batch = np.broadcast_shapes(a.static_shape[:-2], b.static_shape[:-2])
        a, b = (_batched(x, batch) for x in (a, b))
        return _product(a, b, zeros).reshape(shape)
    a, b = _in_stored_order(node, a, b.reshape([terms, columns]))
    rows = math.prod(a.static_shape) // terms
    if zeros and b.constant is not None and b.dtype == np.int8:  # An NPU packs such weights.
        weights = transposed(b, [1, 0]).reshape([columns, 1, 1, terms])
        pixels = Operands(a.reshape([1, rows, 1, terms]), weights, None, zeros)
        return convolve(pixels, [Axis(rows), Axis()]).reshape(shape)
    return _product(a.reshape([1, rows, terms]), b.reshape([1, terms, columns]), zeros).reshape(
        shape
    )


def _in_stored_order(node: Node, a: Value, b: Value) -> tuple[Value, Value]:
    """Constant weights take over the transpose between an image and the layer that flattens it."""
    step = node.producer(a)
    if b.constant is None or step is None or step.op_type not in ("Flatten", "Reshape"):
        return a, b
    image = step.operands[0]
    if image.ndim < 3 or a.ndim != 2 or a.shape[0] != image.shape[0]:
        return a, b
    if not _follows_layer(node, image):
        return a, b
    last = [*range(1, image.ndim - 1), 0, image.ndim - 1]
    b = transposed(b.reshape([*image.static_shape[1:], -1]), last).reshape(b.static_shape)
    return transposed(image, [0, *range(2, image.ndim), 1]), b


def _follows_layer(node: Node, x: Value) -> bool:
    """Whether `x` was channels last before the steps that kept its shape."""
    while (step := node.producer(x)) is not None and step.op_type != "Transpose":
        alike = [item for item in step.operands if item.shape == x.shape]
        if not alike:
            return False
        x = alike[0]
    return step is not None and step.attributes.get("perm") == [
        0,
        x.ndim - 1,
        *range(1, x.ndim - 1),
    ]


def _batched(x: Value, batch: Sequence[int]) -> Value:
    matrix = x.static_shape[-2:]
    if math.prod(x.static_shape[:-2]) < math.prod(batch):
        x = x.builder.op.Expand(x, [*batch, *matrix])
    return reshaped(x, [math.prod(batch), *matrix])


def _product(a: Value, b: Value, zeros: Sequence[Value]) -> Value:
    shape = [*a.static_shape[:2], b.static_shape[2]]
    if not zeros:
        zero = np.zeros(1, a.dtype)  # TOSA adds in the type of the result.
        return tosa("MATMUL", a, b, zero, zero, shape=shape, dtype=np.float32).astype(a.dtype)
    points = zero_points(zeros)
    if a.dtype == b.dtype == np.int8:
        return tosa("MATMUL", a, b, *points, shape=shape, dtype=np.int32)
    a, b = (
        x if x.dtype == np.int16 else x.astype(np.int16) - zero.astype(np.int16)
        for x, zero in zip((a, b), zeros, strict=True)
    )
    points = [np.zeros(1, np.int16)] * 2
    return marked(tosa("MATMUL", a, b, *points, shape=shape, dtype=np.int64), "INT48")
