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
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.products import as_matrices
from onnx_ferry.graphs.decompositions.steps import reshaped, transposed
from onnx_ferry.graphs.decompositions.windows import Axis
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.flattening import in_stored_order
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()


@ARRANGE.add("MatMul", "IntegerMatMul")
def matmul(node: Node, a: Value, b: Value, *zeros: Value) -> Value | None:
    shape = node.output.static_shape
    if not zeros and a.dtype not in FLOATS:
        return None
    if 0 in b.static_shape:
        raise FerryError(f"TOSA has no empty tensors, such as {b.type}")
    a, b = as_matrices(a, b)
    if zeros:
        require_short_sums(node)
    terms, columns = b.static_shape[-2:]
    if math.prod(b.static_shape[:-2]) > 1:
        batch = np.broadcast_shapes(a.static_shape[:-2], b.static_shape[:-2])
        a, b = (_batched(x, batch) for x in (a, b))
        return _product(a, b, zeros).reshape(shape)
    a, b = in_stored_order(node, a, b.reshape([terms, columns]))
    rows = math.prod(a.static_shape) // terms
    if zeros and b.constant is not None and b.dtype == np.int8:  # An NPU packs such weights.
        weights = transposed(b, [1, 0]).reshape([columns, 1, 1, terms])
        pixels = Operands(a.reshape([1, rows, 1, terms]), weights, zeros=zeros)
        return convolve(pixels, [Axis(rows, rows), Axis()]).reshape(shape)
    y = _product(a.reshape([1, rows, terms]), b.reshape([1, terms, columns]), zeros)
    return y.reshape(shape)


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
