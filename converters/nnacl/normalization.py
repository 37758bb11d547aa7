"""Rules that normalize and scale."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import dense, nhwc
from onnx_ferry.converters.common.creation import fill
from onnx_ferry.converters.common.elementwise import square
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.converters.nnacl.tensor import declared
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("BatchNorm")
def batch_norm(x: Value, mean: Value, variance: Value, *, epsilon: float) -> Value:
    return dense.batch_norm(x, None, None, as_vector(mean), as_vector(variance), epsilon)


@RULES.add("FusedBatchNorm")
def fused_batch_norm(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *, epsilon: float
) -> Value:
    scale, offset, mean, variance = map(as_vector, (scale, offset, mean, variance))
    return dense.batch_norm(x, scale, offset, mean, variance, epsilon)


@RULES.add("InstanceNorm")
def instance_norm(
    context: Context, x: Value, scale: Value, offset: Value, *, epsilon: float
) -> Value:
    """The one layer that follows its input's layout tag."""

    def normalized(x: Value) -> Value:
        parameters = as_vector(scale), as_vector(offset)
        return context.op.InstanceNormalization(x, *parameters, epsilon=epsilon)

    if x.ndim not in (3, 4):
        raise FerryError(f"needs rank 3 or 4, got {x.type}")
    if declared(context.declared_input()).channels_first:
        return normalized(x)
    if x.ndim == 3:
        raise FerryError(f"the runtime takes {x.type} only with channels first")
    return nhwc.channels_last(normalized(nhwc.channels_first(x)))


@RULES.add("LayerNormFusion")
def layer_norm(
    context: Context,
    x: Value,
    scale: Value,
    offset: Value,
    *,
    begin_norm_axis: int,
    begin_params_axis: int,
    epsilon: float,
) -> Sequence[Value]:
    """The result, the mean and the variance."""
    op = context.op
    axis, parameter_axis = (normalize_axis(n, x.ndim) for n in (begin_norm_axis, begin_params_axis))
    if parameter_axis < axis and set(x.shape[:parameter_axis]) - {1}:
        raise FerryError("the runtime mixes up parameters that begin before the normalized axes")
    shape = op.Shape(x, start=parameter_axis)
    scale, offset = (
        item.reshape(shape) if item.ndim != x.ndim - parameter_axis else item
        for item in (scale, offset)
    )
    if parameter_axis == axis:
        y = op.LayerNormalization(x, scale, offset, axis=axis, epsilon=epsilon)
    else:
        ones = fill(op.Shape(x, start=axis), context.builder.constant(np.ones((), x.dtype)))
        y = op.LayerNormalization(x, ones, axis=axis, epsilon=epsilon) * scale + offset
    axes = range(axis, x.ndim)
    variance = reduce(square(x - reduce(x, "Mean", axes, keep_dims=True)), "Mean", axes)
    return y, reduce(x, "Mean", axes), variance


@RULES.add("L2NormalizeFusion")
def l2_normalize(x: Value, *, axes: list[int], epsilon: float) -> Value:
    return dense.unit_length(x, axes or None, max(epsilon, 1e-6))


@RULES.add("ScaleFusion")
def scale_fusion(x: Value, scale: Value, offset: Value | None = None, *, axis: int) -> Value:
    y = x * lined_up(scale, x, scale, axis)
    return y if offset is None else y + lined_up(offset, x, scale, axis)


def lined_up(parameter: Value, x: Value, scale: Value, axis: int) -> Value:
    """In the shape of `scale`, whose axes are those of `x` from `axis` on."""
    trailing = x.ndim - normalize_axis(axis, x.ndim) - scale.ndim
    if trailing < 0:
        raise FerryError(f"the scale {scale.type} does not fit {x.type} from axis {axis}")
    return parameter.reshape(x.builder.vector(x.builder.op.Shape(scale), *[1] * trailing))
