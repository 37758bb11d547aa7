"""What newer opsets added, built from what older ones have. They are written at our own opset."""

import math
from collections import defaultdict
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.value import Value

BEFORE: Final[defaultdict[int, Rewrites]] = defaultdict(Rewrites)
"""By version, the rewrites that every older opset needs."""
FOR_OLD_RUNTIMES: Final = Rewrites(opset=OPSET)
"""For the releases of onnxruntime that end before `NEWER_RUNTIMES_OPSET`."""
NEWER_RUNTIMES_OPSET: Final = 20

_END: Final = np.iinfo(np.int64).max


@BEFORE[24].add(like.Swish("x"))
def _swish(node: Node, x: Value) -> Replacement:
    return x * node.op.Sigmoid(x * node.ir.attributes.get_float("alpha", 1.0))


@BEFORE[20].add(like.Gelu("x"))
def _gelu(node: Node, x: Value) -> Replacement:
    wide = _at_least_32_bits(x)
    if node.attributes["approximate"] == "tanh":
        gate = node.op.Tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = node.op.Erf(wide / math.sqrt(2))
    return (wide * 0.5 * (gate + 1)).astype(x.dtype)


@BEFORE[20].add(like.IsInf("x"))
def _is_inf(node: Node, x: Value) -> Replacement:
    return node.again(x.astype(np.float32)) if x.dtype.itemsize == 2 else None


@BEFORE[20].add(like.ReduceMax("x", ...), like.ReduceMin("x", ...))
def _bool_extreme(node: Node, x: Value) -> Replacement:
    if not x.is_tensor or x.dtype != np.bool_:
        return None
    return node.again(x.astype(np.int32), *node.inputs[1:])[0] > 0


@BEFORE[18].add(like.Mish("x"))
def _mish(node: Node, x: Value) -> Replacement:
    return x * node.op.Tanh(node.op.Softplus(x))


@BEFORE[18].add(like.Split("x"))
def _split_into_parts(node: Node, x: Value) -> Replacement:
    """The last part may be smaller, where older opsets want equal parts or their sizes."""
    if "num_outputs" not in node.ir.attributes:
        return None
    count, size = len(node.outputs), axis_size(x, node.attributes["axis"])
    part = (size + (count - 1)) / count
    sizes = node.builder.vector(*[part] * (count - 1), size - part * (count - 1))
    return node.again(x, sizes, num_outputs=None)


@BEFORE[18].add(like.BitwiseXor("x", constant("mask")))
def _flip_top_bit(node: Node, x: Value, mask: Value) -> Replacement:
    bits = 8 * x.dtype.itemsize
    if node.number(mask) not in (2 ** (bits - 1), -(2 ** (bits - 1))):
        return None
    wide = x.astype(np.int64 if bits > 16 else np.int32)
    return node.op.Add(wide, -(2 ** (bits - 1))).astype(x.dtype)


@BEFORE[18].add(like.BitwiseAnd("x", constant("mask")))
def _keep_low_bits(node: Node, x: Value, mask: Value) -> Replacement:
    modulus = int(node.number(mask) or 0) + 1
    if not 1 < modulus < 2**63 or modulus.bit_count() != 1:
        return None
    return node.op.Mod(x.astype(np.int64), modulus).astype(x.dtype)


@BEFORE[17].add(like.DFT("x", ...))
def _fourier_matrix(node: Node, x: Value) -> Replacement:
    """For a short axis of a known size, whose transform is one matrix."""
    length, axis = [*node.inputs[1:], None, None][:2]
    along = node.attributes.get("axis", -2) if axis is None else axis.constant
    if length is not None or along is None or x.type.shape is None:
        return None
    swap = list(range(x.ndim))
    swap[int(along)], swap[-2] = swap[-2], swap[int(along)]
    if is_inner := swap != sorted(swap):
        x = node.op.Transpose(x, perm=swap)
    size, parts = x.shape[-2:]
    inverse, onesided = node.attributes["inverse"], node.attributes["onesided"]
    if not isinstance(size, int) or not 0 < size <= 2048 or not isinstance(parts, int):
        return None
    if inverse and onesided:
        return None
    waves = (np.fft.ifft if inverse else np.fft.fft)(np.eye(size))
    waves = waves[:, None, : size // 2 + 1 if onesided else size] * np.array([[1], [1j]])[:parts]
    matrix = np.stack([waves.real, waves.imag], -1).reshape(size * parts, -1).astype(x.dtype)
    batch = [axis_size(x, axis) for axis in range(x.ndim - 2)]
    y = node.op.MatMul(x.reshape([*batch, size * parts]), matrix)
    y = y.reshape([*batch, waves.shape[-1], 2])
    return node.op.Transpose(y, perm=swap) if is_inner else y


@BEFORE[17].add(like.LayerNormalization("x", "scale", ...))
def _layer_normalization(node: Node, x: Value, scale: Value) -> Replacement:
    op, axis, wide = node.op, node.attributes["axis"], _at_least_32_bits(x)
    axes = list(range(axis if axis < 0 else axis - x.ndim, 0))
    mean = op.ReduceMean(wide, axes)
    centered = wide - mean
    deviation = op.Sqrt(op.ReduceMean(centered * centered, axes) + node.attributes["epsilon"])
    y = (centered / deviation).astype(x.dtype) * scale
    for offset in node.operands[2:]:
        y += offset
    statistics = [item.astype(np.float32) for item in (mean, op.Reciprocal(deviation))]
    return [y, *statistics][: len(node.outputs)]


@BEFORE[15].add(like.CastLike("x", "target"))
def _cast_like(node: Node, x: Value, target: Value) -> Replacement:
    return x.astype(target.dtype)


@BEFORE[15].add(like.Shape("x"))
def _part_of_shape(node: Node, x: Value) -> Replacement:
    start, end = node.attributes["start"], node.ir.attributes.get_int("end", _END)
    return None if (start, end) == (0, _END) else node.op.Slice(node.op.Shape(x), [start], [end])


@BEFORE[14].add(like.HardSwish("x"))
def _hard_swish(node: Node, x: Value) -> Replacement:
    return x * node.op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@BEFORE[14].add("Add", "Sub", "Mul", "Div")
def _narrow_integer_arithmetic(node: Node) -> Replacement:
    y = node.output
    if not y.is_tensor or y.dtype.kind not in "iu" or y.dtype.itemsize >= 4:
        return None
    return node.again(*(x.astype(np.int32) for x in node.operands))[0].astype(y.dtype)


@BEFORE[14].add(like.Relu("x"))
def _integer_relu(node: Node, x: Value) -> Replacement:
    if not x.is_tensor or x.dtype.kind != "i":
        return None
    return node.op.Max(_at_least_32_bits(x), 0).astype(x.dtype)


@BEFORE[14].add(like.Trilu("x", ...))
def _triangle(node: Node, x: Value) -> Replacement:
    op = node.op
    rows, columns = (op.Range(0, axis_size(x, axis), 1) for axis in (-2, -1))
    diagonal = op.Unsqueeze(rows, [1])
    for offset in node.operands[1:]:
        diagonal += offset
    dropped = columns < diagonal if node.attributes["upper"] else columns > diagonal
    return x & ~dropped if x.dtype == np.bool_ else op.Where(dropped, 0, x)


@BEFORE[14].add(like.Reshape("x", "shape", allowzero=1))
def _reshape_to_zeros(node: Node, x: Value, shape: Value) -> Replacement:
    """In older opsets, a zero in `shape` stands for the size that `x` has on that axis."""
    op, old, new = node.op, x.type.shape or (), node.output.type.shape
    if x.type.size or (shape.constant is not None and shape.constant.all()):
        return op.Reshape(x, shape)
    if new is not None:
        maybe_zero = [i for i, size in enumerate(new) if not (isinstance(size, int) and size)]
        if all(new[i] is not None and old[i : i + 1] == (new[i],) for i in maybe_zero):
            return op.Reshape(x, shape)
        if len(maybe_zero) == 1:
            return op.Reshape(x, op.Where(op.Equal(shape, 0), -1, shape))
    # So `x` gains an axis for each entry, which is then cut to nothing where that entry is zero.
    ones = op.ConstantOfShape(op.Shape(shape), value=np.ones(1, np.int64))
    spread = op.Reshape(x, op.Concat(ones, [-1], axis=0))
    ends = op.Concat(shape.astype(np.bool_).astype(np.int64), [_END], axis=0)
    return op.Reshape(op.Slice(spread, ends * 0, ends), shape)


@BEFORE[12].add(like.GreaterOrEqual("a", "b"), like.LessOrEqual("b", "a"))
def _or_equal(node: Node, a: Value, b: Value) -> Replacement:
    return (a > b) | node.op.Equal(a, b)


@FOR_OLD_RUNTIMES.add(like.Cast("x"))
def _wrapping_cast(node: Node, x: Value) -> Replacement:
    """onnxruntime 1.15 merges it with a Cast behind it, as in a body, and the wrapping is lost."""
    y = node.output
    if not (x.is_tensor and y.is_tensor and x.dtype.kind in "iu" and y.dtype.kind in "iu"):
        return None
    if np.can_cast(x.dtype, y.dtype):
        return None
    if not any(reader.operator or reader.op_type == "Cast" for reader in node.readers(y)):
        return None
    return node.op.Reshape(x.astype(y.dtype), node.op.Shape(x))


def _at_least_32_bits(x: Value) -> Value:
    if x.dtype.itemsize >= 4:
        return x
    return x.astype(np.int32 if x.dtype.kind in "iu" else np.float32)
