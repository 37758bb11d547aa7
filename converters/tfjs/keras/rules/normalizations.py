"""Batch and layer normalization."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.operands import distinct_axes
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank, check_weight, per_axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size, zeros
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.types.permutations import inverse
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("BatchNormalization")
def batch_normalization(
    context: Context,
    x: Value,
    *weights: Value | None,
    axis: Sequence[int] = (-1,),
    epsilon: float = 0.001,
) -> Value:
    check_rank(x, 2, or_more=True)
    channels = normalize_axis(per_axis(axis, 1, "axis")[0], x.ndim)
    gamma, beta, mean, variance = weights
    assert mean is not None
    check_weight(mean, "moving_mean", x.shape[channels])
    for weight, role in ((gamma, "gamma"), (beta, "beta"), (variance, "moving_variance")):
        check_weight(weight, role, *mean.shape)
    scale = np.ones(mean.static_shape, x.dtype) if gamma is None else gamma
    shift = np.zeros(mean.static_shape, x.dtype) if beta is None else beta
    order = [other for other in range(x.ndim) if other != channels]
    order.insert(1, channels)
    y = context.op.BatchNormalization(
        transposed(x, order), scale, shift, mean, variance, epsilon=epsilon
    )
    return transposed(y, inverse(tuple(order)))


@RULES.add("LayerNormalization")
def layer_normalization(
    context: Context,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    axis: Sequence[int] = (-1,),
    epsilon: float = 0.001,
    rms_scaling: bool = False,
) -> Value:
    axes = distinct_axes(axis, x.ndim)
    if rms_scaling or not axes or len(axes) < len(axis):
        raise FerryError(f"takes distinct axes and no rms_scaling, got the axes {list(axis)}")
    for weight, role in ((gamma, "gamma"), (beta, "beta")):
        check_weight(weight, role, *(x.shape[number] for number in axis))
    shape = context.builder.vector(*(axis_size(x, number) for number in axes))
    scale = zeros(shape, x.dtype) + 1 if gamma is None else gamma.reshape(shape)
    shift = None if beta is None else beta.reshape(shape)
    order = (*(other for other in range(x.ndim) if other not in axes), *axes)
    y = context.op.LayerNormalization(
        transposed(x, order), scale, shift, axis=-len(axes), epsilon=epsilon
    )
    return transposed(y, inverse(order))
