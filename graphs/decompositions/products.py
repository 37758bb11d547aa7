"""Operators in terms of the MatMul of floats."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import Entries, known, sizes_of, transposed
from onnx_ferry.graphs.types.permutations import inverse as undoing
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
    """From left to right, one product for each further operand."""
    terms, result = _subscripts(equation, [x.ndim for x in operands])
    x, labels = operands[0], terms[0]
    for index, other in enumerate(operands[1:], 1):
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


def _fourier_transform(
    op: StandardOps,
    x: Value,
    length: Value | None = None,
    given_axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Value:
    """As a product with the matrix of the transform, so for any length."""
    axis = (axis if given_axis is None else known(given_axis, "axis").item()) % x.ndim
    size, parts = x.shape[axis], x.shape[-1]
    if not isinstance(size, int) or not isinstance(parts, int) or not size:
        raise FerryError(f"needs a fixed length, but transforms axis {axis} of {x.type}")
    if inverse and onesided:
        raise FerryError("the inverse of a one-sided transform has no lowering")
    count = size if length is None else known(length, "dft_length").item()
    bins = count // 2 + 1 if onesided else count
    spend(x, f"matrix of {size} by {bins}", entries=size * bins)
    turns = np.outer(np.arange(size), np.arange(bins)) % count / count
    roots = np.exp(2j * np.pi * turns) / count if inverse else np.exp(-2j * np.pi * turns)
    roots[count:] = 0
    waves = np.stack([roots, 1j * roots][:parts], axis=1)
    matrix = waves.view(np.float64).reshape(size * parts, 2 * bins).astype(x.dtype)
    others = [index for index in range(x.ndim - 1) if index != axis]
    perm, batch = [*others, axis, x.ndim - 1], [axis_size(x, index) for index in others]
    y = op.MatMul(transposed(x, perm).reshape([*batch, size * parts]), matrix)
    return transposed(y.reshape([*batch, bins, 2]), undoing(tuple(perm)))


ENTRIES: Final[Entries] = {
    "DFT": _fourier_transform,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _integer_product,
}
