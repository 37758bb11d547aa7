"""Sums and products of int64, which onnxruntime rounds to float64 and then saturates.

The repairs wrap, as NumPy and the other integer operators do. An int32 result that fits is right
as it is, and ONNX says nothing of one that doesn't.
"""

import math
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size, flatten, product
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of, term_count
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()
FAULTS = Rewrites()
"""Repairs that suit any model."""

EXACT_BITS: Final = 53
_SHORT_ROW: Final = 16
"""Rows up to this long are summed faster as columns."""


@FAULTS.add("ReduceSum")
@REPAIRS.add("ReduceProd")
def reduce_exactly(node: Node) -> Replacement:
    return exactly(node) if may_round(node) else None


def exactly(node: Node) -> Value:
    op, (x, *given), is_sum = node.op, node.operands, node.op_type == "ReduceSum"
    if (axes := node.reduced_axes()) is None:
        # Slower, but it takes any rank and any axes. The kernel still tells where each result is.
        rough, kept = (node.again(x, *given, overflow=None, keepdims=n)[0] for n in (0, 1))
        places = op.Expand(op.Range(0, op.Size(kept), 1).reshape(op.Shape(kept)), op.Shape(x))
        start = op.Expand(np.int64(not is_sum), node.builder.vector(op.Size(kept)))
        y = op.ScatterElements(
            start, flatten(places), flatten(x), reduction="add" if is_sum else "mul"
        )
        return y.reshape(op.Shape(kept if node.attributes["keepdims"] else rough))

    others = [axis for axis in range(x.ndim) if axis not in axes]
    reduced, remaining = (op.Gather(op.Shape(x), np.array(n, np.int64)) for n in (axes, others))
    count, width = (node.builder.vector(product(n)) for n in (reduced, remaining))
    if is_sum and others + axes == sorted(others + axes) and term_count(node) > _SHORT_ROW:
        y = op.MatMul(x.reshape([width, count]), op.Expand(np.int64(1), count))
    else:
        moved = x if axes + others == sorted(axes + others) else op.Transpose(x, perm=axes + others)
        rows = moved.reshape([count, width])
        y = op.MatMul(op.Expand(np.int64(1), count), rows) if is_sum else _product_of_rows(rows)
    y = y.reshape(remaining)
    return op.Unsqueeze(y, axes) if axes and node.attributes["keepdims"] else y


@FAULTS.add("ReduceL1", "ReduceSumSquare")
def sum_of_terms(node: Node) -> Replacement:
    if not may_round(node):
        return None
    x = node.operands[0]
    return _summed(node, abs(x) if node.op_type == "ReduceL1" else x * x)


@REPAIRS.add("ReduceMean")
def average_exactly(node: Node) -> Replacement:
    return mean_of_quotients(node) if may_round(node) else None


def mean_of_quotients(node: Node) -> Value:
    """Rounded toward zero. Each element is divided first, so no sum overflows."""
    op, (x, *axes) = node.op, node.operands
    count = op.Max(op.Size(x) / op.Max(op.Size(node.again(x, *axes)[0]), 1), 1)
    shares = x / count
    whole, rest = _summed(node, shares), _summed(node, x - shares * count)
    floor = whole + (rest - op.Mod(rest, count)) / count
    return floor + ((floor < 0) & (op.Mod(rest, count) > 0)).astype(np.int64)


@FAULTS.add("Einsum")
def sum_by_product(node: Node) -> Replacement:
    """An axis that only one operand has goes through ReduceSum's kernel, unless it meets ones."""
    if not node.is_typed or any(x.dtype != np.int64 for x in node.operands):
        return None
    left, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    terms, ones = left.split(","), {}
    for x, term in zip(node.operands, terms, strict=True):
        for label in filter(str.isalpha, term):
            is_summed = label not in result if arrow else term.count(label) > 1
            if is_summed and term.count(label) == left.count(label):
                axis = term.index(label)
                size = axis_size(x, axis - len(term) if "." in term[:axis] else axis)
                ones[label] = node.op.Expand(np.int64(1), node.builder.vector(size))
    equation = ",".join([*terms, *ones]) + arrow + result
    return node.again(*node.operands, *ones.values(), equation=equation) if ones else None


def may_round(node: Node) -> bool:
    x = node.operands[0]
    if not x.is_tensor or x.dtype != np.int64:
        return False
    bits, count = math.log2(range_of(x).magnitude or 1), max(term_count(node), 1)
    if node.op_type == "ReduceProd":
        return bits * count >= EXACT_BITS and not _lists_sizes(node, x)
    return bits * (2 if node.op_type == "ReduceSumSquare" else 1) + math.log2(count) >= EXACT_BITS


def _summed(reduction: Node, terms: Value) -> Value:
    axes = reduction.operands[1:]
    return reduction.op.ReduceSum(terms, *axes, outputs=1, **reduction.attributes)[0]


def _lists_sizes(reader: Node, x: Value) -> bool:
    """Whether `x` holds only ones and sizes of one tensor's axes, each at most once."""
    while (node := reader.producer(x)) and node.op_type != "Shape":
        x, *others = node.operands
        if node.op_type == "Concat":
            is_selection = all(range_of(other) == Range(1, 1) for other in others)
        elif node.op_type == "Gather" and (axes := others[0].constant) is not None:
            is_selection = len({*axes.flat}) == axes.size and len({*(axes < 0).flat}) < 2
        elif node.op_type == "Cast":
            is_selection = node.output.is_tensor and node.output.dtype.name in ("int32", "int64")
        else:
            is_selection = node.op_type in ("Slice", *RESHAPES)
        if not is_selection:
            return False
    return node is not None


def _product_of_rows(rows: Value) -> Value:
    """Each step multiplies the upper half by the lower."""
    op, width = rows.builder.op, axis_size(rows, 1)

    def halved(rows: Value) -> Value:
        height = axis_size(rows, 0)
        half = op.Max((height + 1) / 2, 1)
        even = op.Pad(rows, rows.builder.vector(0, 0, 2 * half - height, 0), 1)
        halves = even.reshape([2, half, width])
        return halves[0] * halves[1]

    while isinstance(rows.shape[0], int) and rows.shape[0] != 1:
        rows = halved(rows)
    if rows.shape[0] == 1:
        return rows
    state = loop(rows.builder, lambda _, x: halved(x), [rows], None, lambda x: axis_size(x, 0) != 1)
    return state[0]
