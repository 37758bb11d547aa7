"""Where onnx's shape inference says one thing and onnxruntime's kernels do another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.families import ELEMENTWISE, POOLS, REDUCTIONS, RESHAPES
from onnx_ferry.graphs.types.permutations import broadcast
from onnx_ferry.graphs.types.tensor_type import Dim, Shape
from onnx_ferry.graphs.value import Value

_Inputs = Sequence[Value | None]
_Attributes = Mapping[str, Any]

_AGREED: Final = (ELEMENTWISE | REDUCTIONS | RESHAPES).union(
    """
    ArgMax ArgMin BatchNormalization CastLike Concat ConstantOfShape CumSum DepthToSpace Det
    DequantizeLinear Dropout DynamicQuantizeLinear Einsum Expand Gather GatherElements GatherND
    Gemm GlobalAveragePool GlobalMaxPool GridSample GRU Hardmax InstanceNormalization
    LayerNormalization LogSoftmax LpNormalization LRN LSTM MatMul MatMulInteger NonMaxSuppression
    OneHot Pad QLinearMatMul QuantizeLinear ReverseSequence RMSNormalization RNN
    RotaryEmbedding ScatterElements ScatterND Shape Size Softmax SpaceToDepth Split Swish Tile TopK
    Transpose Trilu
    """.split()
)
_TO_THE_END: Final = (2**31 - 1, 2**63 - 1)


def undisputed(
    op_type: str, inputs: _Inputs, attributes: _Attributes, shape: Shape
) -> Shape | None:
    """What holds on onnxruntime of a `shape` that onnx has inferred for an output.

    Of an operator that is not listed here, only the rank is believed.
    """
    if op_type in _RULES and inputs[0] is not None and inputs[0].type.shape is not None:
        return _RULES[op_type](inputs[0].type.shape, inputs, attributes, shape)
    return shape if op_type in _AGREED else (None,) * len(shape)


def _windows(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    """They differ on windows that start beyond the image or outgrow it, and on odd padding."""
    weights = next((x.type.shape or () for x in inputs[1:] if x is not None and x.type.shape), ())
    count, kernel = len(source) - 2, attributes.get("kernel_shape", weights[2:])
    strides, dilations = (attributes.get(name, [1] * count) for name in ("strides", "dilations"))
    pads, padding = attributes.get("pads", [0] * 2 * count), attributes["auto_pad"]
    is_odd = padding != "NOTSET" and (attributes.get("ceil_mode") or max(dilations) > 1)
    sizes = list(shape)
    for axis, (old, new) in enumerate(zip(source[2:], shape[2:], strict=True)):
        length = kernel[axis] if len(kernel) == count else None
        if is_odd or not isinstance(length, int):
            sizes[2 + axis] = None
            continue
        margins, span = pads[axis] + pads[count + axis], (length - 1) * dilations[axis] + 1
        if not (isinstance(old, int) and isinstance(new, int)):
            is_plain = (
                isinstance(old, str) and padding == "NOTSET" and not attributes.get("ceil_mode")
            )
            sizes[2 + axis] = (
                _counted_windows(old, span - margins, strides[axis]) if is_plain else None
            )
            continue
        padded = old + margins
        starts_beyond = (
            attributes.get("ceil_mode") and (new - 1) * strides[axis] >= old + pads[axis]
        )
        if starts_beyond or (padded < span and not padding.startswith("SAME")):
            sizes[2 + axis] = None
    return tuple(sizes)


def _counted_windows(size: Dim, span: int, stride: int) -> Dim:
    """A symbol that two branches of a network share, if their windows come to the same."""
    return size if span == stride == 1 else f"{size} in windows of {span} by {stride}"


def _spread(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    pads_itself = attributes["auto_pad"].startswith("SAME") or "output_shape" in attributes
    return shape[:2] + (None,) * (len(shape) - 2) if pads_itself else shape


def _resized(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    """onnxruntime multiplies by a scale in float32, and infers in doubles."""
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return (None,) * len(shape)
    last = next(x for x in reversed(inputs) if x is not None)
    if len(inputs) > 1 and last.dtype == np.int64 and last.type.size:
        return shape
    scales = attributes.get("scales", last.constant)
    axes = attributes.get("axes", range(len(source)))
    if scales is None or len(scales) != len(axes):
        return (None,) * len(shape)
    sizes = list(shape)
    for axis, scale in zip(axes, np.asarray(scales, np.float32), strict=True):
        old = source[axis]
        if scale == 1:
            sizes[axis] = old
        elif not isinstance(old, int) or int(scale * np.float32(old)) != int(float(scale) * old):
            sizes[axis] = None
    return tuple(sizes)


def _sliced(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    """Going backwards, onnxruntime takes the largest integer for the start of the axis."""
    if len(inputs) < 5 or inputs[2] is None or inputs[4] is None:
        return shape
    ends, steps = inputs[2].constant, inputs[4].constant
    if ends is None or steps is None:
        return shape
    is_odd = (steps < 0).any() and (0 in source or np.isin(ends, _TO_THE_END).any())
    return (None,) * len(shape) if is_odd else shape


def _squeezed(
    source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape
) -> Shape | None:
    """An empty list of axes means all of them to onnxruntime, and none to onnx."""
    return None if any(x is not None and not x.type.size for x in inputs[1:]) else shape


def _framed(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    """onnx forgets that an STFT is one-sided by default."""
    window, length = [*inputs[2:], None, None][:2]
    stated = None if length is None or length.constant is None else length.constant.item()
    size = stated or (None if window is None else window.type.size)
    bins = size and (size // 2 + 1 if attributes["onesided"] else size)
    return shape if shape[2:3] == (bins,) else (None,) * len(shape)


def _sloped(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape | None:
    """onnxruntime lets a PRelu's slope widen the result."""
    slope = None if inputs[1] is None else inputs[1].type.shape
    if slope is None or len(slope) > len(shape):
        return None
    pairs = zip(shape, broadcast(slope, len(shape)), strict=True)
    return tuple(size if other in (1, size) else None for size, other in pairs)


def _counted(source: Shape, inputs: _Inputs, attributes: _Attributes, shape: Shape) -> Shape:
    return shape if inputs[0] is not None and inputs[0].dtype.kind == "i" else (None,)


_RULES: Final[dict[str, Callable[[Shape, _Inputs, _Attributes, Shape], Shape | None]]] = {
    **dict.fromkeys((*POOLS, "Conv", "ConvInteger", "QLinearConv"), _windows),
    **dict.fromkeys(("Resize", "Upsample"), _resized),
    "ConvTranspose": _spread,
    "NonZero": lambda source, *_: (len(source) or None, None),
    "PRelu": _sloped,
    "Range": _counted,
    "Slice": _sliced,
    "Squeeze": _squeezed,
    "STFT": _framed,
}
