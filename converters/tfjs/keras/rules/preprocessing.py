"""Keras's preprocessing layers that TensorFlow.js lacks, and those of Keras's own applications."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.operands import distinct_axes
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.scattering import search
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.keras.rules.core import category_encoding
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank, check_weight, per_axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

RULES = RuleTable()
_EPSILON = 1e-7

RULES.add("Identity", "Pipeline")(lambda x: x)  # The reader has called a pipeline's layers.
# An application's class is known by its options too, since another author may use its name.
RULES.add("StochasticDepth")(lambda x, *, drop_path_rate: x)


@RULES.add("LayerScale")
def layer_scale(x: Value, gamma: Value, *, projection_dim: int) -> Value:
    check_weight(gamma, "gamma", projection_dim)
    return x * gamma


@RULES.add("CustomScaleLayer")
def scaled_residual(x: Value, residual: Value, *, scale: Sequence[float] | bool) -> Value:
    return x + residual * (
        float(scale) if isinstance(scale, bool) else per_axis(scale, 1, "scale")[0]
    )


@RULES.add("Normalization")
def normalization(
    context: Context,
    x: Value,
    *adapted: Value,
    axis: Sequence[int] = (-1,),
    mean: Array | None = None,
    variance: Array | None = None,
    invert: bool = False,
) -> Value:
    """The statistics are weights, or stand in the config. They lie along the last of `axis`."""
    op, axes = context.op, sorted(distinct_axes(axis, x.ndim))
    given = [context.builder.constant(a) for a in (mean, variance) if a is not None]
    if len(statistics := [*adapted, *given]) != 2:
        raise FerryError("takes a mean and a variance, or neither")

    def aligned(values: Value) -> Value:
        sizes = dict(zip(reversed(axes), reversed(values.static_shape), strict=False))
        fits = all(
            n in (1, x.shape[i]) or not isinstance(x.shape[i], int) for i, n in sizes.items()
        )
        if not fits or values.ndim > len(axes):
            raise FerryError(f"statistics {values.type} do not fit the axes {axes} of {x.type}")
        return values.reshape([sizes.get(i, 1) for i in range(min(axes, default=x.ndim), x.ndim)])

    centre, spread = map(aligned, statistics)
    deviation = op.Max(op.Sqrt(spread), _EPSILON)
    return centre + x * deviation if invert else (x - centre) / deviation


@RULES.add("Discretization")
def discretization(
    context: Context, x: Value, *, bin_boundaries: Array, output_mode: str = "int"
) -> Value:
    """A boundary belongs to the bin above it, and a NaN to the last."""
    passed = ~(expand_dims(x, -1) < bin_boundaries.ravel())
    bins = reduce(passed.astype(np.int32), "Sum", [-1])
    return _encoded(context, bins, bin_boundaries.size + 1, output_mode)


@RULES.add("IntegerLookup")
def integer_lookup(
    context: Context,
    x: Value,
    *,
    vocabulary: Array | None = None,
    num_oov_indices: int = 1,
    oov_token: int = -1,
    mask_token: int | None = None,
    output_mode: str = "int",
    invert: bool = False,
    pad_to_max_tokens: bool = False,
) -> Value:
    """The mask has the first index, then come those for unknown tokens, then the vocabulary."""
    if vocabulary is None or not vocabulary.size:
        raise FerryError("its vocabulary is not in the file: build the layer with vocabulary=")
    if invert or pad_to_max_tokens or num_oov_indices < 1:
        raise FerryError("invert, pad_to_max_tokens and num_oov_indices=0 are not converted")
    op, x, tokens = context.op, x.astype(np.int64), vocabulary.ravel()
    masks = [mask_token] if mask_token is not None and output_mode == "int" else []
    first = len(masks) + num_oov_indices
    if first <= tokens.size and tokens[:first].tolist() == masks + [oov_token] * num_oov_indices:
        tokens = tokens[first:]
    places, found = search(x, context.builder.constant(tokens))
    indices = op.Where(found, places + first, op.Mod(x, num_oov_indices) + len(masks))
    if mask_token is not None:
        indices = op.Where(x == mask_token, 0 if masks else -1, indices)
    return _encoded(context, indices, first + tokens.size, output_mode).astype(np.int64)


def _encoded(context: Context, indices: Value, count: int, mode: str) -> Value:
    if mode == "int":
        return indices
    return category_encoding(context, indices, num_tokens=count, output_mode=mode, as_keras=True)


@RULES.add("AutoContrast")
def auto_contrast(context: Context, x: Value, *, value_range: Sequence[float] = (0, 255)) -> Value:
    """Each channel is stretched over the range. One that is flat stays."""
    check_rank(x, 4)
    op, (bottom, top) = context.op, per_axis(value_range, 2, "value_range")
    y = (x - bottom) / (top - bottom) * 255
    low, high = reduce(y, "Min", [1, 2], True), reduce(y, "Max", [1, 2], True)
    scale = 255 / (high - low)
    y = op.Clip(y * scale - low * scale, 0, 255) / 255 * (top - bottom) + bottom
    return op.Where(high > low, y, x)
