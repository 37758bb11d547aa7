"""ReduceMean, Softmax, LogSoftmax and LayerNormalization."""

import math

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Operand, Pattern, constant, like
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.idioms.spellings import is_wide_float, quotient, rectified, square

RULES = Rewrites()

_TOTAL = like.ReduceSum("x", constant("axes")).called("total")


@RULES.add(like.Mul(_TOTAL, constant("number")), like.Div(_TOTAL, constant("number")))
def mean(node: Node, x: Value, axes: Value, total: Node, number: Value) -> Value | None:
    reduced, found = total.reduced_axes(), node.number(number)
    sizes = static([x.shape[axis] for axis in reduced]) if reduced else None
    if not is_wide_float(x) or not sizes or not found or 0 in sizes:
        return None
    count = math.prod(sizes)
    if found != x.dtype.type(count if node.op_type == "Div" else 1 / count):
        return None
    return node.op.ReduceMean(x, axes, keepdims=total.attributes["keepdims"])


_SHIFTED = like.Sub("x", like.ReduceMax("x", constant("axes"), keepdims=1).called("peak"))
_SUM_OF_EXP = like.ReduceSum(like.Exp(_SHIFTED), constant("summed"), keepdims=1).called("total")


@RULES.add(quotient(like.Exp(_SHIFTED), _SUM_OF_EXP), like.Sub(_SHIFTED, like.Log(_SUM_OF_EXP)))
def softmax(node: Node, x: Value, peak: Node, total: Node, **_: Value) -> Value | None:
    axes = peak.reduced_axes()
    if not is_wide_float(x) or not axes or len(axes) > 1 or axes != total.reduced_axes():
        return None
    return node.op["LogSoftmax" if node.op_type == "Sub" else "Softmax"](x, axis=axes[0])


def _mean_of(x: Operand, name: str) -> Pattern:
    return like.ReduceMean(x, ..., keepdims=1).called(name)


_MEAN = _mean_of("x", "mean")
_CENTRED = like.Sub("x", _MEAN)
_MEAN_SQUARE = _mean_of(square(_CENTRED), "spread")
# Keras corrects for the rounding of the mean.
_CORRECTED = like.Sub(_MEAN_SQUARE, square(_mean_of(_CENTRED, "error")))
_VARIANCE = _MEAN_SQUARE | rectified(_CORRECTED)
_PADDED = like.Add(_VARIANCE, constant("epsilon")).called("padded")
_INVERSE = (
    like.Reciprocal(like.Sqrt(_PADDED)) | like.Div(1, like.Sqrt(_PADDED)) | like.Pow(_PADDED, -0.5)
)
_FACTOR = _INVERSE | like.Mul(_INVERSE, constant("scale"))
_SCALED_MEAN = like.Mul(_MEAN, _FACTOR).called("scaled_mean")
_NEGATED_MEAN = like.Mul(like.Neg(_MEAN), _FACTOR).called("scaled_mean")


@RULES.add(
    like.Div(_CENTRED, like.Sqrt(_PADDED)),
    like.Mul(_CENTRED, _FACTOR),
    like.Add(  # TensorFlow's form.
        like.Mul("x", _FACTOR).called("scaled"),
        like.Sub(constant("bias"), _SCALED_MEAN)
        | like.Add(_NEGATED_MEAN, constant("bias"))
        | _NEGATED_MEAN,
    ),
)
def layer_normalization(
    node: Node,
    x: Value,
    epsilon: Value,
    padded: Node,
    scale: Value | None = None,
    bias: Value | None = None,
    scaled: Node | None = None,
    scaled_mean: Node | None = None,
    **means: Node,
) -> Value | None:
    axes, small = means["mean"].reduced_axes(), padded.number(epsilon)
    if x.dtype != np.float32 or small is None or not axes or axes != [*range(axes[0], x.ndim)]:
        return None
    if any(mean.reduced_axes() != axes for mean in means.values()):
        return None
    if scaled and scaled_mean and {*scaled.operands}.isdisjoint(scaled_mean.operands):
        return None  # Only one of the two has the scale.
    scale = node.builder.constant(np.float32(1)) if scale is None else scale
    return _normalized(node, x, axes[0], small, scale, bias)


_UNBIASED = like.LayerNormalization("x", constant("scale")).called("layer")


@RULES.add(like.Mul(_UNBIASED, constant("other")), like.Add(_UNBIASED, constant("other")))
def scale_and_bias(node: Node, x: Value, scale: Value, layer: Node, other: Value) -> Value | None:
    settings = x, layer.attributes["axis"] % x.ndim, layer.attributes["epsilon"]
    if node.op_type == "Add":
        return _normalized(node, *settings, scale, other)
    return _normalized(node, *settings, scale * other, None)


def _normalized(
    node: Node, x: Value, axis: int, epsilon: float, scale: Value, bias: Value | None
) -> Value | None:
    """Declines where `scale` or `bias` varies along an axis before `axis`."""
    if (sizes := static(x.shape[axis:])) is None or 0 in sizes:
        return None
    rows, whole = [], (1,) * axis + sizes
    for item in [scale] if bias is None else [scale, bias]:
        if item.constant is None or np.broadcast_shapes(item.constant.shape, whole) != whole:
            return None
        rows.append(np.broadcast_to(item.constant, whole).reshape(sizes).copy())
    return node.op.LayerNormalization(x, *rows, axis=axis - x.ndim, epsilon=epsilon)
