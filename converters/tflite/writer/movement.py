"""Operators that reshape, cut, join, pad and repeat tensors, and those that give their sizes."""

from collections.abc import Container, Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import (
    INT32,
    Instruction,
    builtin,
    builtins,
    int32s,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axes_size, axis_size, product
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.ranks import literal_shape
from onnx_ferry.graphs.rewriting.targets import decompose
from onnx_ferry.graphs.types.permutations import moves_data
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import TensorType, static
from onnx_ferry.graphs.value import Value

ARRANGE, SELECT = Lowerings(), Lowerings()

_LIMITS: Final = np.iinfo(INT32)
_MOST_PARTS: Final = 4
MOST_SLICED_AXES: Final = 5
_MOST_TRANSPOSED_AXES: Final = 6


@ARRANGE.add("Reshape")
def without_copied_sizes(node: Node, x: Value, target: Value, *, allowzero: int) -> Value | None:
    """In ONNX a zero stands for the input's size, and in TensorFlow Lite for zero."""
    if allowzero or literal_shape(node.output.shape) is not None:
        return None
    step = node.producer(target)
    parts = step.operands if step and step.op_type == "Concat" else [target]
    if not all(_is_size(node, part) for part in parts):
        count = node.output.ndim
        own = node.op.Pad(node.op.Shape(x), [0, max(count - x.ndim, 0)])[:count]
        target = node.op.Where(target == 0, own, target)
    return x.reshape(target)


def _is_size(node: Node, part: Value) -> bool:
    """Whether it is no zero, or worked out from shapes. Then a zero means an empty tensor."""
    if part.constant is not None:
        return bool(part.constant.all())
    step = node.producer(part)
    if step is None or step.op_type in ("Shape", "Size"):
        return step is not None
    given = [x for x in step.operands if x.constant is None or step.op_type == "Concat"]
    return bool(given) and all(_is_size(node, x) for x in given)


def reshaped(x: Value, result: TensorType, target: Value | None = None) -> Value:
    """`target` is needed where the result has several symbolic sizes."""
    if before := Instruction.giving(x, "RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        x = before.inputs[0] if before.inputs[0].quantization == x.quantization else x
    sizes = literal_shape(result.shape or ())
    if sizes is not None and sizes == literal_shape(x.shape):
        return x
    target = target if sizes is None else x.builder.vector(*sizes)
    assert target is not None
    y = builtin("RESHAPE", x, target.astype(INT32), result=result)
    y.quantization = x.quantization
    return y


@SELECT.add("Reshape")
def reshape(node: Node, x: Value, target: Value) -> Value:
    return reshaped(x, node.output.type, target)


@SELECT.add("Flatten", "Squeeze", "Unsqueeze")
def other_reshapes(node: Node, x: Value, axes: Value | None = None, *, axis: int = 1) -> Value:
    result = node.output.type
    if literal_shape(node.output.shape) is not None:
        return reshaped(x, result)
    if node.op_type == "Flatten":
        return x.reshape([axes_size(x, 0, axis), axes_size(x, axis, None)])
    if node.op_type == "Squeeze":
        return builtin("SQUEEZE", x, result=result, axes=known(axes, "axes") % x.ndim)
    for new in sorted(known(axes, "axes").ravel() % node.output.ndim):
        shape, grid = (*x.shape[:new], 1, *x.shape[new:]), x.quantization
        x = builtin("EXPAND_DIMS", x, np.int32(new), result=TensorType(x.dtype, shape))
        x.quantization = grid if grid and grid.channels == 1 else None
    return x


def copy(x: Value) -> Value:
    sizes = literal_shape(x.shape)
    shape = _sizes(x, INT32) if sizes is None else int32s(*sizes)
    return builtin("RESHAPE", x, shape)


def own_tensors(variables: Container[str | None]) -> Lowerings:
    """An Identity is a copy only for an output. The emitter assigns the `variables` without one."""
    rules = Lowerings()

    @rules.add("Identity")
    def identity(node: Node, x: Value) -> Value | None:
        y = node.output.ir
        if y.name in variables:
            return None
        is_free = x.ir.producer() and x.ir.graph is y.graph and not x.ir.is_graph_output()
        is_alike = x.quantization == node.output.quantization
        return copy(x) if y.is_graph_output() and not (is_free and is_alike) else x

    return rules


@SELECT.add("Shape")
def shape(node: Node, x: Value, *, start: int, end: int | None = None) -> Value:
    asked = (Instruction.giving(y, "SHAPE") for reader in node.readers(x) for y in reader.outputs)
    earlier = [y.outputs[0] for y in asked if y and y.outputs[0].ir.graph is node.ir.graph]
    sizes = earlier[0] if earlier else assume(_sizes(x, np.dtype(np.int64)), Range(0, _LIMITS.max))
    return sizes[start:end]


def _sizes(x: Value, dtype: np.dtype[np.generic]) -> Value:
    return builtin("SHAPE", x, result=TensorType(dtype, (x.ndim,)), index_type=dtype.name)


@SELECT.add("Size")
def size(node: Node, x: Value) -> Value:
    return product(node.op.Shape(x))


@SELECT.add("Transpose")
def transpose(node: Node, x: Value) -> Value:
    perm, result = permutation_of(node.ir) or (), node.output.type
    if not moves_data(x.shape, perm) and literal_shape(node.output.shape) is not None:
        return reshaped(x, result)
    _require_axes(x, _MOST_TRANSPOSED_AXES)
    return builtin("TRANSPOSE", x, int32s(*perm), result=result)


def _require_axes(x: Value, most: int) -> None:
    if x.ndim > most:
        raise FerryError(f"TensorFlow Lite's kernel takes at most {most} axes, got {x.type}")


@SELECT.add("Concat")
def concatenate(node: Node, *, axis: int) -> Value:
    parts = [x for x in node.operands if x.shape[axis] != 0] or node.operands[:1]
    if len(parts) == 1:
        return parts[0]
    return builtin("CONCATENATION", *parts, result=node.output.type, axis=axis % parts[0].ndim)


@SELECT.add("Split")
def split(node: Node, x: Value, sizes: Value | None = None, *, axis: int) -> Sequence[Value] | None:
    types, axis = [y.type for y in node.outputs], axis % x.ndim
    counts = static([y.shape[axis] for y in node.outputs])
    if counts is not None and (len({*counts}) > 1 or len(counts) > _MOST_PARTS):
        return decompose(node)  # Delegates take slices, and only a few equal parts.
    if counts is not None:
        return builtins(node.builder, "SPLIT", [np.int32(axis), x], types, {"count": len(types)})
    if sizes is None:  # The last part takes what is left.
        each = (node.op.Shape(x, start=axis, end=axis + 1) + (len(types) - 1)) / len(types)
        sizes = node.builder.vector(*[each] * (len(types) - 1), -1)
    inputs = x, sizes.astype(INT32), np.int32(axis)
    return builtins(node.builder, "SPLIT_V", inputs, types, {"count": len(types)})


@SELECT.add("Slice")
def slice_(
    node: Node,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    _require_axes(x, MOST_SLICED_AXES)
    count, result = starts.static_shape[0], node.output.type
    named = np.arange(count) if axes is None else known(axes, "axes") % x.ndim
    places = np.full(x.ndim, count)
    places[named] = range(count)

    def for_every_axis(given: Value | None, default: int) -> Value:
        if given is None:
            return node.builder.constant(np.full(x.ndim, default, INT32))
        if not range_of(given).fits(INT32):
            given = node.op.Clip(given, _LIMITS.min + 1, _LIMITS.max)
        listed = node.op.Concat(given.astype(INT32), int32s(default), axis=0)
        return (
            given.astype(INT32) if [*places] == [*range(count)] else node.op.Gather(listed, places)
        )

    begin, end, strides = map(for_every_axis, (starts, ends, steps), (0, _LIMITS.max, 1))
    if range_of(strides).low < 0 and range_of(begin).low < -1:
        # ONNX steps back from the first element if the start lies before it; the kernel doesn't.
        begin = node.op.Max(begin, -node.op.Shape(x).astype(INT32))
    if begin.constant is not None and end.constant is not None and strides.constant is not None:
        rows = zip(
            x.shape,
            begin.constant.tolist(),
            end.constant.tolist(),
            strides.constant.tolist(),
            strict=True,
        )
        bounds = [_within(*row) for row in rows]
        if all(step == 1 and 0 <= first <= last for first, last, step in bounds) and all(
            isinstance(size, int) or (first, last) == (0, _LIMITS.max)
            for size, (first, last, _) in zip(x.shape, bounds, strict=True)
        ):
            sizes = [-1 if last == _LIMITS.max else last - first for first, last, _ in bounds]
            return builtin(
                "SLICE", x, int32s(*(row[0] for row in bounds)), int32s(*sizes), result=result
            )
        begin, end, strides = (
            node.builder.constant(int32s(*row)) for row in zip(*bounds, strict=True)
        )
    return builtin("STRIDED_SLICE", x, begin, end, strides, result=result)


def _within(size: object, start: int, stop: int, step: int) -> tuple[int, int, int]:
    """The bounds of a slice, as near to the axis as they can be if its size is known."""
    if not isinstance(size, int):
        return start, stop, step
    taken = range(size)[max(start, -size) : stop : step]
    if len(taken) < 2:
        return (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1)
    return taken.start, taken.stop if taken.stop >= 0 else -size - 1, step


@ARRANGE.add("Pad")
def plain_pad(
    node: Node, x: Value, pads: Value, *rest: Value | None, mode: str
) -> Sequence[Value] | None:
    """What is left adds a constant or one reflection, to every axis."""
    is_fixed, is_listed = static(x.shape) is not None, node.input(3) is None
    if pads.constant is None and is_listed and mode in ("constant", "reflect"):
        return None
    if not is_fixed and is_listed and mode == "constant":
        return None
    if not is_fixed and mode in ("edge", "wrap") and (known(pads, "pads") >= 0).all():
        axes = range(x.ndim) if is_listed else known(node.input(3), "axes").tolist()
        for axis, (before, after) in zip(axes, known(pads, "pads").reshape(2, -1).T, strict=True):
            x = _continued(x, axis, before, after, mode) if before or after else x
        return [x]
    if mode == "reflect" and is_listed:
        amounts = zip(x.shape * 2, known(pads, "pads").tolist(), strict=True)
        if all(pad >= 0 and (not isinstance(size, int) or pad < size) for size, pad in amounts):
            return None
    return decompose(node)


def _continued(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    op, size = x.builder.op, axis_size(x, axis)
    places = op.Range(-before, size + after, 1)
    places = op.Mod(places, size) if mode == "wrap" else op.Clip(places, 0, size - 1)
    return op.Gather(x, assume(places, Range(0)), axis=axis)


@SELECT.add("Pad")
def pad(node: Node, x: Value, pads: Value, fill: Value | None = None, *, mode: str) -> Value:
    op, result = node.op, node.output.type
    if pads.constant is not None and not pads.constant.any():
        return x
    _require_axes(x, MOST_SLICED_AXES)
    if range_of(pads).low < 0:  # A negative amount crops.
        (y,), cut = node.again(x, op.Max(pads, 0), fill), op.Max(-pads, 0)
        return op.Slice(y, cut[: x.ndim], op.Shape(y) - cut[x.ndim :])
    amounts = op.Transpose(pads.astype(INT32).reshape([2, x.ndim]), perm=[1, 0])
    if mode == "reflect":
        return builtin("MIRROR_PAD", x, amounts, result=result, mode=mode)
    if fill is None or node.number(fill.reshape([])) == 0:
        return builtin("PAD", x, amounts, result=result)
    return builtin("PADV2", x, amounts, fill.reshape([]), result=result)


@SELECT.add("Expand")
def broadcast(node: Node, x: Value, target: Value) -> Value:
    """In ONNX a size of 1 in the target leaves the input's as it is."""
    op, result, sizes = node.op, node.output.type, static(node.output.shape)
    if sizes is not None and x.type.size == result.size:
        return reshaped(x, result)
    if sizes is not None:
        target = node.builder.vector(*sizes)
    elif {*x.shape} - {1}:
        own = op.Pad(op.Shape(x), [node.output.ndim - x.ndim, 0], 1)
        target = op.Pad(target, [node.output.ndim - target.static_shape[0], 0], 1)
        target = op.Where(target == 1, own, target)
    return builtin("BROADCAST_TO", x, target.astype(INT32), result=result)


@SELECT.add("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    return builtin("TILE", x, repeats.astype(INT32), result=node.output.type)


@SELECT.add("Range")
def count(node: Node, start: Value, limit: Value, step: Value) -> Value:
    """The kernel refuses a range that is empty, and adds up the steps of floats."""
    op, dtype = node.op, start.dtype
    start, limit, step = (x.reshape([]) for x in (start, limit, step))
    if (node.number(start), node.number(step)) == (0, 1) and dtype.kind == "i":
        length = limit
    elif dtype.kind == "i":
        length = (limit - start + step - op.Sign(step)) / step
    else:
        length = op.Ceil((limit - start) / step)
    length = length if range_of(length).low >= 0 else op.Max(length, 0)
    result = TensorType(INT32, node.output.shape)
    steps = builtin("RANGE", np.int32(0), length.astype(INT32), np.int32(1), result=result).astype(
        dtype
    )
    steps = steps if node.number(step) == 1 else steps * step
    return steps if node.number(start) == 0 else steps + start
