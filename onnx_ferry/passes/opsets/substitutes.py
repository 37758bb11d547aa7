"""What newer opsets added and the table of decompositions lacks, written at our own opset."""

from collections import defaultdict
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.targets import dtypes, widen
from onnx_ferry.graphs.value import Value

BEFORE: Final[defaultdict[int, Rewrites]] = defaultdict(Rewrites)
"""By version, the rewrites that every older opset needs."""
FOR_OLD_RUNTIMES: Final = Rewrites(opset=OPSET)
"""For the releases of onnxruntime that end before `NEWER_RUNTIMES_OPSET`."""
NEWER_RUNTIMES_OPSET: Final = 20

_END: Final = np.iinfo(np.int64).max


@BEFORE[20].add("IsInf")
def _is_inf(node: Node) -> Replacement:
    return widen(node, dtypes("f4 f8"))


@BEFORE[20].add(like.ReduceMax("x", ...), like.ReduceMin("x", ...))
def _bool_extreme(node: Node, x: Value) -> Replacement:
    if not x.is_tensor or x.dtype != np.bool_:
        return None
    return node.again(x.astype(np.int32), *node.inputs[1:])[0] > 0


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


@BEFORE[15].add(like.Shape("x"))
def _part_of_shape(node: Node, x: Value) -> Replacement:
    start, end = node.attributes["start"], node.ir.attributes.get_int("end", _END)
    return None if (start, end) == (0, _END) else node.op.Slice(node.op.Shape(x), [start], [end])


@BEFORE[14].add("Add", "Sub", "Mul", "Div")
def _narrow_integer_arithmetic(node: Node) -> Replacement:
    return widen(node, dtypes("bf2 f2 f4 f8 i4 i8 u4 u8"))


@BEFORE[14].add(like.Relu("x"))
def _integer_relu(node: Node, x: Value) -> Replacement:
    if not x.is_tensor or x.dtype.kind != "i":
        return None
    return node.op.Max(x.astype(np.promote_types(x.dtype, np.int32)), 0).astype(x.dtype)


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
