"""Operators that move elements to places that are known beforehand."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tosa.signatures import MAX_RANK
from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    known,
    made_by,
    padded,
    reshaped,
    shape_operand,
    sliced,
    tosa,
    transposed,
    with_rank,
)
from onnx_ferry.converters.tosa.writer.obstacles import MAX_TENSOR_LIST
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.permutations import moves_data
from onnx_ferry.graphs.value import Value

ARRANGE, SELECT = Lowerings(), Lowerings()


@SELECT.add("Identity")
def identity(node: Node) -> Value | None:
    return None if node.output.ir.is_graph_output() else node.operands[0]


@SELECT.add(*RESHAPES - {"Identity"})
def reshape(node: Node) -> Value:
    x, shape = node.operands[0], node.output.static_shape
    x = [*made_by(x, "RESHAPE"), x][0]
    if x.shape == shape:
        return x
    return tosa("RESHAPE", x, shape_operand(node.builder, shape), shape=shape)


@ARRANGE.add("Permute")
def permute(node: Node) -> Value:
    return transposed(node.operands[0], permutation_of(node.ir) or ())


@SELECT.add("Transpose")
def transpose(node: Node) -> Value:
    (x,), perm, shape = node.operands, permutation_of(node.ir) or (), node.output.static_shape
    if not moves_data(x.shape, perm):
        return reshaped(x, shape)
    runs = _runs(perm, steps=(1,))
    if x.ndim > MAX_RANK >= len(runs):  # Axes that stay neighbours move as one.
        stored = sorted(runs, key=min)
        merged = x.reshape([math.prod(x.static_shape[axis] for axis in run) for run in stored])
        return transposed(merged, [*map(stored.index, runs)]).reshape(shape)
    return tosa("TRANSPOSE", x, shape=shape, perms=perm)


@ARRANGE.add("Split", "Unstack")
def split(node: Node) -> Sequence[Value]:
    x, shapes = node.operands[0], [y.static_shape for y in node.outputs]
    axis = node.attributes["axis"] % x.ndim
    sizes = [shape[axis] if node.op_type == "Split" else 1 for shape in shapes]
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [sliced(x, axis, *span) for span in spans]
    return parts if node.op_type == "Split" else [node.op.Squeeze(y, [axis]) for y in parts]


@SELECT.add("Concat")
def concat(node: Node) -> Value:
    axis = node.attributes["axis"] % node.output.ndim
    parts = [x for x in node.operands if x.shape[axis]] or node.operands[:1]
    if len(parts) > MAX_TENSOR_LIST:
        runs = range(0, len(parts), MAX_TENSOR_LIST)
        joined = (node.op.Concat(*parts[at : at + MAX_TENSOR_LIST], axis=axis) for at in runs)
        return node.op.Concat(*joined, axis=axis)
    if len(parts) == 1:
        return parts[0]
    return tosa("CONCAT", *parts, shape=node.output.static_shape, axis=axis)


@SELECT.add("Slice")
def slice_(node: Node) -> Value:
    x = node.operands[0]
    starts, ends, axes, steps = (
        None if item is None else known(item, "the bounds").tolist()
        for item in (*node.inputs[1:], None, None)[:4]
    )
    assert starts is not None
    assert ends is not None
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


@ARRANGE.add("Pad")
def pad_otherwise(node: Node) -> Value | None:
    """Cropping, padding with the tensor's own elements, and padding of named axes."""
    op, mode = node.op, node.attributes["mode"]
    x, pads, fill, axes = (*node.inputs, None, None)[:4]
    assert x is not None
    amounts = np.zeros((2, x.ndim), np.int64)
    amounts[:, slice(None) if axes is None else known(axes, "axes")] = known(pads, "pads").reshape(
        2, -1
    )
    if mode == "constant" and axes is None and (amounts >= 0).all():
        return None
    if mode == "constant":
        x = op.Pad(x, np.maximum(amounts, 0).ravel(), fill)
    for axis, (before, after) in enumerate(amounts.T.tolist()):
        x = sliced(x, axis, max(-before, 0), x.static_shape[axis] - max(-after, 0))
        if mode != "constant" and max(before, after) > 0:
            places = np.pad(np.arange(x.static_shape[axis]), np.maximum([before, after], 0), mode)
            x = op.Concat(*(_run(x, axis, run) for run in _runs(places.tolist())), axis=axis)
    return x


def _runs(places: Sequence[int], steps: Sequence[int] = (1, -1)) -> list[range]:
    """`places`, cut into runs that count by one of `steps`."""
    runs: list[range] = []
    for place in places:
        step = place - runs[-1][-1] if runs else 0
        if step in steps and (len(runs[-1]) == 1 or step == runs[-1].step):
            runs[-1] = range(runs[-1].start, place + step, step)
        else:
            runs.append(range(place, place + 1))
    return runs


def _run(x: Value, axis: int, run: range) -> Value:
    stop = run.stop if run.stop >= 0 else -x.static_shape[axis] - 1
    return sliced(x, axis, run.start, stop, run.step)


@SELECT.add("Pad")
def pad(node: Node) -> Value:
    x, pads, *fill = node.operands
    amounts = known(pads, "pads").reshape(2, -1).T
    if not amounts.any():
        return x
    filler = fill[0].reshape([1]) if fill else np.zeros(1, x.dtype)
    padding = shape_operand(node.builder, amounts)
    return tosa("PAD", x, padding, filler, shape=node.output.static_shape)


@SELECT.add("Expand", "Tile")
def tile(node: Node) -> Value:
    shape = node.output.static_shape
    x = with_rank(node.operands[0], len(shape))
    if x.shape == shape:
        return x
    multiples = [new // max(old, 1) for new, old in zip(shape, x.static_shape, strict=True)]
    return tosa("TILE", x, shape_operand(node.builder, multiples), shape=shape)


@ARRANGE.add("ConstantOfShape")
def fill(node: Node) -> Value:
    value = node.attributes.get("value", np.zeros(1, np.float32))
    return node.op.Expand(value.reshape(()), node.output.static_shape)


@ARRANGE.add("Range")
def count_up(node: Node) -> Value:
    start, _, step = (known(x, "the bounds") for x in node.operands)
    steps = np.arange(node.output.static_shape[0]).astype(start.dtype)
    return node.builder.constant(start + steps * step)


@ARRANGE.add("Trilu")
def triangle(node: Node) -> Value:
    x, *k = node.operands
    rows, columns = np.indices(x.static_shape[-2:])
    diagonal = known(k[0], "k").item() if k else 0
    above = columns - rows
    kept = above >= diagonal if node.attributes["upper"] else above <= diagonal
    return node.op.Where(kept, x, np.zeros((), x.dtype))


@ARRANGE.add("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Value:
    """Channels last, like the layers around it."""
    (x,), block = node.operands, node.attributes["blocksize"]
    (batch, _, rows, columns), (_, depth, height, width) = x.static_shape, node.output.static_shape
    if node.op_type == "SpaceToDepth":
        cut, perm = [batch * height, block, width, block, -1], [0, 2, 1, 3, 4]
    elif node.attributes["mode"] == "DCR":
        cut, perm = [batch * rows, columns, block, block, depth], [0, 2, 1, 3, 4]
    else:
        cut, perm = [batch * rows, columns, depth, block, block], [0, 3, 1, 4, 2]
    y = transposed(transposed(x, [0, 2, 3, 1]).reshape(cut), perm)
    return transposed(y.reshape([batch, height, width, depth]), [0, 3, 1, 2])
