"""Operators that move elements to places that are known beforehand."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tosa.signatures import MAX_RANK
from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    made_by,
    shape_operand,
    tosa,
    with_rank,
)
from onnx_ferry.converters.tosa.writer.obstacles import MAX_TENSOR_LIST
from onnx_ferry.graphs.decompositions.steps import known, padded, reshaped, sliced, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.permutations import moves_data
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()


@SELECT.add("Identity")
def identity(node: Node, x: Value) -> Value | None:
    return None if node.output.ir.is_graph_output() else x


@SELECT.add(*RESHAPES - {"Identity"})
def reshape(node: Node, x: Value, *_: Value) -> Value:
    x, shape = [*made_by(x, "RESHAPE"), x][0], node.output.static_shape
    if x.shape == shape:
        return x
    return tosa("RESHAPE", x, shape_operand(node.builder, shape), shape=shape)


@SELECT.add("Transpose")
def transpose(node: Node, x: Value) -> Value:
    perm, shape = permutation_of(node.ir) or (), node.output.static_shape
    if not moves_data(x.shape, perm):
        return reshaped(x, shape)
    runs = _runs(perm)
    if x.ndim > MAX_RANK >= len(runs):  # Axes that stay neighbours move as one.
        stored = sorted(runs, key=min)
        merged = x.reshape([math.prod(x.static_shape[axis] for axis in run) for run in stored])
        return transposed(merged, [*map(stored.index, runs)]).reshape(shape)
    return tosa("TRANSPOSE", x, shape=shape, perms=perm)


def _runs(perm: Sequence[int]) -> list[list[int]]:
    """`perm`, cut where it doesn't count up."""
    cuts = np.flatnonzero(np.diff(perm) != 1) + 1
    return [run.tolist() for run in np.split(np.array(perm), cuts)]


@SELECT.add("Concat")
def concat(node: Node, *, axis: int) -> Value:
    axis %= node.output.ndim
    parts = [x for x in node.operands if x.shape[axis]] or node.operands[:1]
    if len(parts) > MAX_TENSOR_LIST:
        runs = range(0, len(parts), MAX_TENSOR_LIST)
        joined = (node.op.Concat(*parts[at : at + MAX_TENSOR_LIST], axis=axis) for at in runs)
        return node.op.Concat(*joined, axis=axis)
    if len(parts) == 1:
        return parts[0]
    return tosa("CONCAT", *parts, shape=node.output.static_shape, axis=axis)


@SELECT.add("Slice")
def slice_(node: Node, x: Value, *_: Value | None) -> Value:
    starts, ends, axes, steps = (
        known(item, "the bounds").tolist() if item is not None else range(0)
        for item in map(node.input, range(1, 5))
    )
    picks = [range(size) for size in x.static_shape]
    for index, axis in enumerate(axes or range(len(starts))):
        start = max(starts[index], -len(picks[axis]))
        picks[axis] = picks[axis][start : ends[index] : steps[index] if steps else 1]
    for axis, pick in enumerate(picks):
        if len(pick) > 1 and abs(pick.step) > 1:
            x = _strided(x, axis, min(pick), len(pick), abs(pick.step))
            picks[axis] = range(len(pick))[:: 1 if pick.step > 0 else -1]
    sizes = node.output.static_shape
    if sizes != x.shape:
        corner = [min(pick[0], pick[-1]) if pick else 0 for pick in picks]
        bounds = (shape_operand(node.builder, numbers) for numbers in (corner, sizes))
        x = tosa("SLICE", x, *bounds, shape=sizes)
    for axis, pick in enumerate(picks):
        if len(pick) > 1 and pick.step < 0:
            x = tosa("REVERSE", x, axis=axis)
    return x


def _strided(x: Value, axis: int, start: int, count: int, step: int) -> Value:
    """Every `step`-th element is one column of rows of that length."""
    before, (size, *after) = x.static_shape[:axis], x.static_shape[axis:]
    first = max(min(start, size - count * step), 0)
    x = padded(x, axis, 0, max(count * step - size, 0))
    rows = sliced(x, axis, first, first + count * step)
    rows = rows.reshape([math.prod(before), count, step, math.prod(after)])
    return sliced(rows, 2, start - first, start - first + 1).reshape([*before, count, *after])


@SELECT.add("Pad")
def pad(node: Node, x: Value, pads: Value, fill: Value | None = None) -> Value:
    amounts = known(pads, "pads").reshape(2, -1).T
    if not amounts.any():
        return x
    filler = np.zeros(1, x.dtype) if fill is None else fill.reshape([1])
    padding = shape_operand(node.builder, amounts)
    return tosa("PAD", x, padding, filler, shape=node.output.static_shape)


@SELECT.add("Expand", "Tile")
def tile(node: Node, x: Value, _: Value) -> Value:
    shape = node.output.static_shape
    x = with_rank(x, len(shape))
    if x.shape == shape:
        return x
    multiples = [new // max(old, 1) for new, old in zip(shape, x.static_shape, strict=True)]
    return tosa("TILE", x, shape_operand(node.builder, multiples), shape=shape)
