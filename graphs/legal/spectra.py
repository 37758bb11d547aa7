"""Fourier transforms, which onnxruntime computes well only at lengths that are powers of two.

At other lengths its error grows with the length, to 2e-4 at 1,000 in float32, and an inverse is
scaled by a float32 whatever its type.
"""

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.targets import dtypes, widen
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()


def is_accurate(dtype: DType, length: object, inverse: int = 0, onesided: int = 0) -> bool:
    """Whether the standard node needs no repair at a `length`, which may be unknown."""
    if inverse and onesided:
        return False
    is_power_of_two = isinstance(length, int) and length.bit_count() == 1
    return is_power_of_two or (dtype == np.float64 and not inverse)


def needs_repair(node: Node) -> bool:
    inverse, onesided = node.attributes.get("inverse", 0), node.attributes["onesided"]
    return not is_accurate(node.operands[0].dtype, _fixed_length(node), inverse, onesided)


def axis_of(dft: Node) -> Value:
    """As a scalar, in any opset."""
    is_old = dft.builder.model.opset_imports[""] < 20
    default = np.int64(dft.attributes.get("axis", 1 if is_old else -2))
    return dft.builder.constant(default) if (given := dft.input(2)) is None else scalar(given)


def length_of(node: Node) -> Value:
    """Of a DFT, or of an STFT's frames, as an int64 scalar."""
    x = node.operands[0]
    if (stated := node.input(1 if node.op_type == "DFT" else 3)) is not None:
        return scalar(stated)
    if node.op_type == "STFT":
        return axis_size(x, 1) if (window := node.input(2)) is None else axis_size(window, 0)
    size = node.op.Gather(node.op.Shape(x), axis_of(node))
    return (size - 1) * 2 if node.attributes["inverse"] and node.attributes["onesided"] else size


def scalar(x: Value) -> Value:
    return (x if x.type.shape == () else x.reshape([])).astype(np.int64)


def _fixed_length(node: Node) -> int | None:
    return None if (length := length_of(node).constant) is None else int(length)


@REPAIRS.add("STFT")
def gather_complex_frames(node: Node) -> Replacement:
    """1.18 steps twice as far through a complex signal."""
    op, (x, hop, *_), length = node.op, node.operands, length_of(node)
    if x.ndim == 2 or x.shape[-1] == 1:
        return None
    starts = op.Range(0, op.Max(axis_size(x, 1) - length, 0) + 1, scalar(hop))
    frames = op.Gather(x, starts[:, None] + op.Range(0, length, 1), axis=1)
    frames = frames if (window := node.input(2)) is None else frames * window[:, None]
    y = op.DFT(frames, None, 2)
    return y[:, :, : length / 2 + 1] if node.attributes["onesided"] else y


@REPAIRS.add("DFT", "STFT")
def in_float64(node: Node) -> Replacement:
    return widen(node, dtypes("f8"), {np.dtype("f4"): dtypes("f8")}) if needs_repair(node) else None


@REPAIRS.add(like.DFT(inverse=1))
def between_conjugates(node: Node) -> Replacement:
    """A one-sided spectrum is first made whole: the kernel misreads one of another length."""
    op, x = node.op, node.operands[0]
    if not needs_repair(node):
        return None
    axis, length = axis_of(node), length_of(node)
    conjugate = np.array([1, -1], x.dtype)
    if not node.attributes["onesided"]:
        x *= op.Slice(conjugate, [0], op.Shape(x, start=-1))
        y = node.again(x, *node.inputs[1:], inverse=0)[0]
        return y * conjugate / length.astype(x.dtype)
    if axis.constant is None or x.type.shape is None:
        return None
    index, bins = int(axis.constant) % x.ndim, op.Range(0, length, 1)
    missing = op.Max(length / 2 + 1 - axis_size(x, index), 0)
    padded = op.Pad(
        x, x.builder.vector(*[0] * (x.ndim + index), missing, *[0] * (x.ndim - 1 - index))
    )
    whole = op.Gather(padded, op.Min(bins, length - bins), axis=index)
    is_real = along((bins == 0) | (bins * 2 == length), index, x.ndim) & (conjugate < 0)
    whole *= op.Where(along(bins * 2 < length, index, x.ndim), conjugate, 1)
    (y,) = node.again(op.Where(is_real, 0, whole), None, node.input(2), inverse=0, onesided=0)
    return y[..., :1] / length.astype(x.dtype)


@REPAIRS.add(like.DFT("x", "length", ...))
def cut_first(node: Node, x: Value, length: Value) -> Replacement:
    """1.18 writes a longer signal beyond its buffer."""
    axis = axis_of(node)
    if node.attributes["inverse"] and node.attributes["onesided"]:
        return None
    if is_accurate(np.dtype("f4"), _fixed_length(node)):
        return None
    cut = node.op.Slice(x, [0], x.builder.vector(length), x.builder.vector(axis))
    return node.again(cut, *node.inputs[1:])


@REPAIRS.add("DFT")
def lone_signal(node: Node) -> Replacement:
    """1.18 takes the samples of a signal without a batch for a batch too."""
    x = node.operands[0]
    if len(x.type.shape or ()) != 2 or node.input(2) is None:
        return None
    return node.op.Squeeze(node.again(x[None], node.input(1), np.int64(1))[0], [0])
