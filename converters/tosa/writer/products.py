"""Matrix products. TOSA's MATMUL takes one batch axis, which doesn't broadcast."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tosa.writer.convolutions import Operands, convolve, zero_points
from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    known,
    marked,
    reshaped,
    tosa,
    transposed,
)
from onnx_ferry.converters.tosa.writer.windows import Axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, FLOATS
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()


@ARRANGE.add("Gemm")
def gemm(node: Node) -> Value:
    (a, b, *bias), settings = node.operands, node.attributes
    a, b = (
        transposed(x, [1, 0]) if settings[f"trans{name}"] else x
        for name, x in zip("AB", (a, b), strict=True)
    )
    y = node.op.MatMul(a, b)
    y = y if settings["alpha"] == 1 else y * settings["alpha"]
    if not bias or not settings["beta"]:
        return y
    return y + (bias[0] if settings["beta"] == 1 else bias[0] * settings["beta"])


@ARRANGE.add("MatMul", "IntegerMatMul")
def matmul(node: Node) -> Value:
    (a, b, *zeros), shape = node.operands, node.output.static_shape
    a, b = a if a.ndim > 1 else a.reshape([1, -1]), b if b.ndim > 1 else b.reshape([-1, 1])
    if not zeros and a.dtype not in FLOATS:
        products = node.op.Unsqueeze(a, [-1]) * node.op.Unsqueeze(b, [-3])
        return node.op.ReduceSum(products, [-2]).reshape(shape)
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
        dtype, zero = np.float32 if a.dtype == BFLOAT16 else a.dtype, np.zeros(1, a.dtype)
        return tosa("MATMUL", a, b, zero, zero, shape=shape, dtype=dtype).astype(a.dtype)
    points = zero_points(zeros)
    if a.dtype == b.dtype == np.int8:
        return tosa("MATMUL", a, b, *points, shape=shape, dtype=np.int32)
    a, b = (
        x if x.dtype == np.int16 else x.astype(np.int16) - zero.astype(np.int16)
        for x, zero in zip((a, b), zeros, strict=True)
    )
    points = [np.zeros(1, np.int16)] * 2
    return marked(tosa("MATMUL", a, b, *points, shape=shape, dtype=np.int64), "INT48")


@ARRANGE.add("Einsum")
def einsum(node: Node) -> Value:
    """From left to right, one product for each further operand."""
    terms, result = _subscripts(node.attributes["equation"], [x.ndim for x in node.operands])
    x, labels = node.operands[0], terms[0]
    for index, other in enumerate(node.operands[1:], 1):
        needed = {*result, *"".join(terms[index + 1 :])}
        x, labels = _contract(x, labels, other, terms[index], needed)
    x, labels = _summed(x, labels, {*result})
    return transposed(x, [labels.index(label) for label in result])


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' labels and the result's. Digits stand for the axes of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    extra = [
        rank - len(term) + 3 if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    digits = "0123456789"[: max(extra)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    terms = [
        term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, extra, strict=True)
    ]
    if any(len({*term}) < len(term) for term in terms):
        raise FerryError(f"{equation!r} takes a diagonal")
    return terms, result.replace("...", digits)


def _summed(x: Value, labels: str, needed: set[str]) -> tuple[Value, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return x.builder.op.ReduceSum(x, axes, keepdims=0) if axes else x, kept


def _contract(a: Value, left: str, b: Value, right: str, needed: set[str]) -> tuple[Value, str]:
    (a, left), (b, right) = _summed(a, left, needed | {*right}), _summed(b, right, needed | {*left})
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = ([x for x in own if x not in batch + inner] for own in (left, right))

    def matrices(
        x: Value, labels: str, first: list[str], second: list[str]
    ) -> tuple[Value, list[int]]:
        size = dict(zip(labels, x.static_shape, strict=True))
        x = transposed(x, [labels.index(label) for label in batch + first + second])
        sides = (math.prod(size[label] for label in side) for side in (first, second))
        free = [size[label] for label in first + second if label not in inner]
        return x.reshape([*(size[label] for label in batch), *sides]), free

    (a, row_sizes), (b, column_sizes) = (
        matrices(a, left, rows, inner),
        matrices(b, right, inner, columns),
    )
    y = a.builder.op.MatMul(a, b)
    y = y.reshape([*y.static_shape[:-2], *row_sizes, *column_sizes])
    return y, "".join(batch + rows + columns)


@ARRANGE.add("DFT")
def fourier_transform(node: Node) -> Value:
    """As a product with the matrix of the transform, so for any length."""
    x, length, axis = (*node.inputs, None, None)[:3]
    assert x is not None
    index = (-2 if axis is None else known(axis, "axis").item()) % x.ndim
    size, bins, is_inverse = (
        x.static_shape[index],
        node.output.static_shape[index],
        node.attributes["inverse"],
    )
    if is_inverse and node.attributes["onesided"]:
        raise FerryError("the inverse of a one-sided transform has no lowering")
    count = size if length is None else known(length, "dft_length").item()
    turns = np.outer(np.arange(size), np.arange(bins)) % count / count
    roots = np.exp(2j * np.pi * turns) / count if is_inverse else np.exp(-2j * np.pi * turns)
    roots[count:] = 0
    parts = np.stack([roots, 1j * roots][: x.static_shape[-1]], axis=1)
    matrix = np.stack([parts.real, parts.imag], axis=-1).reshape(-1, 2 * bins).astype(x.dtype)
    others = [i for i in range(x.ndim - 1) if i != index]
    rows = transposed(x, [*others, index, x.ndim - 1]).reshape([-1, len(matrix)])
    y = node.op.MatMul(rows, matrix).reshape([*(x.static_shape[i] for i in others), bins, 2])
    return transposed(y, np.argsort([*others, index, x.ndim - 1]).tolist())
