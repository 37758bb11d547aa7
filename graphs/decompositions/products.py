"""Operators in terms of the MatMul of floats."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axes_size, axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import Entries, along, sizes_of, transposed
from onnx_ferry.graphs.types.einsum import subscripts
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType
from onnx_ferry.graphs.value import Value


def _gemm(
    op: StandardOps,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,  # noqa: N803
    transB: int,  # noqa: N803
) -> Value:
    y = op.MatMul(transposed(a, [1, 0]) if transA else a, transposed(b, [1, 0]) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if bias is None or not beta else y + (bias if beta == 1 else bias * beta)


def as_matrices(a: Value, b: Value) -> tuple[Value, Value]:
    """MatMul takes a vector as a row on the left, and as a column on the right."""
    return a if a.ndim > 1 else a.reshape([1, -1]), b if b.ndim > 1 else b.reshape([-1, 1])


def _integer_product(
    op: StandardOps, a: Value, b: Value, *, results: Sequence[TensorType]
) -> Value | None:
    if a.dtype in FLOATS:
        return None
    a, b = as_matrices(a, b)
    terms = op.Unsqueeze(a, [-1]) * op.Unsqueeze(b, [-3])
    return op.ReduceSum(terms, [-2], overflow="wrap").reshape(sizes_of(results[0]))


def _einsum(op: StandardOps, *operands: Value, equation: str) -> Value:
    """An operand loses the axes of size 1 that it is broadcast along."""
    terms, result = subscripts(equation, [x.ndim for x in operands])
    if any(len({*term}) < len(term) for term in terms):
        raise FerryError(f"{equation!r} takes a diagonal")
    axes = [[*zip(term, x.shape, strict=True)] for x, term in zip(operands, terms, strict=True)]
    long = {label for own in axes for label, size in own if size != 1}
    kept = [[label for label, size in own if size != 1 or label not in long] for own in axes]
    parts = [
        x if len(own) == x.ndim else op.Squeeze(x, [i for i, k in enumerate(term) if k not in own])
        for x, term, own in zip(operands, terms, kept, strict=True)
    ]
    return contracted(parts, [*map("".join, kept)], result)


def contracted(operands: Sequence[Value], terms: Sequence[str], result: str) -> Value:
    """From left to right, one MatMul for each further operand. Axes of one label are as long."""
    y, labels = operands[0], terms[0]
    for index in range(1, len(terms)):
        needed = "".join(terms[index + 1 :]) + result
        y, labels = _product(y, labels, operands[index], terms[index], needed)
    return _arranged(y, labels, result)


def _product(a: Value, left: str, b: Value, right: str, needed: str) -> tuple[Value, str]:
    """One matrix product, and the labels of its axes."""
    batch = [x for x in left if x in right and x in needed]
    inner = [x for x in left if x in right and x not in needed]
    rows = [x for x in left if x not in right and x in needed]
    columns = [x for x in right if x not in left and x in needed]
    sizes = {
        label: size if isinstance(size := x.shape[axis], int) else axis_size(x, axis)
        for x, labels in ((a, left), (b, right))
        for axis, label in enumerate(labels)
    }

    def matrices(x: Value, labels: str, down: list[str], across: list[str]) -> Value:
        groups = [*([label] for label in batch), down, across]
        x = _arranged(x, labels, "".join(batch + down + across))
        return x.reshape([math.prod(sizes[label] for label in group) for group in groups])

    y = a.builder.op.MatMul(matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    labels = "".join(batch + rows + columns)
    return y.reshape([sizes[label] for label in labels]), labels


def _arranged(x: Value, labels: str, needed: str) -> Value:
    """With the `needed` axes in their order, and summed over the others."""
    if summed := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = x.builder.op.ReduceSum(x, summed, keepdims=0)
    kept = [label for label in labels if label in needed]
    return transposed(x, [kept.index(label) for label in needed])


def determinant(op: StandardOps, x: Value) -> Value:
    """Each turn takes away the first column, and the row that is largest in it."""

    def eliminate(_: Value, a: Value, total: Value) -> tuple[Value, Value]:
        best = op.ArgMax(abs(a[:, :, 0]), axis=1)
        others = op.Range(0, axis_size(a, 1) - 1, 1)
        order = op.Concat(best, others + (others >= best).astype(np.int64), axis=1)
        rows = op.GatherElements(a, op.Expand(order[:, :, None], op.Shape(a)), axis=1)
        pivot, sign = rows[:, :1, :1], (1 - op.Mod(best, 2) * 2).astype(x.dtype)
        shares = rows[:, 1:, :1] / op.Where(pivot == 0, 1, pivot)
        return rows[:, 1:, 1:] - shares * rows[:, :1, 1:], total * pivot[:, 0] * sign

    size, count = axis_size(x, -1), axes_size(x, 0, -2)
    ones = op.Expand(x.dtype.type(1), x.builder.vector(count, 1))
    state = [x.reshape([count, size, size]), ones]
    return loop(x.builder, eliminate, state, size * op.Min(count, 1))[1].reshape(
        op.Shape(x, end=-2)
    )


def _convolve_bytes(
    op: StandardOps, x: Value, w: Value, *zeros: Value | None, attributes: Mapping[str, Any]
) -> Value:
    x_zero, w_zero = (*zeros, None, None)[:2]
    if w_zero is not None and w_zero.ndim:
        w_zero = along(w_zero, 0, w.ndim)
    x, terms = _centred(x, x_zero), math.prod(w.static_shape[1:])
    window = {name: item for name, item in attributes.items() if name != "results"}
    return _by_digits(lambda part: op.Conv(x, part, **window), _centred(w, w_zero), terms)


def _multiply_bytes(op: StandardOps, a: Value, b: Value, *zeros: Value | None) -> Value:
    a_zero, b_zero = (*zeros, None, None)[:2]
    if a_zero is not None and a_zero.ndim == 1 and a.ndim > 1:
        a_zero = a_zero[:, None]
    if not isinstance(terms := b.shape[-min(b.ndim, 2)], int):
        raise FerryError(f"needs sums of a fixed length, but multiplies by {b.type}")
    a = _centred(a, a_zero)
    return _by_digits(lambda part: op.MatMul(a, part), _centred(b, b_zero), terms)


def _centred(x: Value, zero: Value | None) -> Value:
    if zero is None or (zero.constant is not None and not zero.constant.any()):
        return x.astype(np.float32)
    return x.astype(np.float32) - zero.astype(np.float32)


def _by_digits(product: Callable[[Value], Value], weights: Value, terms: int) -> Value:
    """In int32. Each digit of the weights is so short that float32 rounds none of its sums."""
    bits = (2**24 // (255 * max(terms, 1))).bit_length() - 1
    if bits < 1:
        raise FerryError(f"its sums of {terms} terms may not fit 32 bits")
    sums = []
    for _ in range(bits, 8, bits):
        higher = weights.builder.op.Floor(weights * 2.0**-bits)
        sums.append(product(weights - higher * 2**bits).astype(np.int32))
        weights = higher
    total = product(weights).astype(np.int32)
    for lower in reversed(sums):
        total = total * 2**bits + lower
    return total


ENTRIES: Final[Entries] = {
    "ConvInteger": _convolve_bytes,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _integer_product,
    "MatMulInteger": _multiply_bytes,
}
