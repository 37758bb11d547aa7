"""TensorFlow's rules for the operators that TensorFlow.js lacks, or gives another meaning."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import creation, dense, scattering
from onnx_ferry.converters.common.elementwise import binary, extremum, select, square, unary
from onnx_ferry.converters.common.nhwc_window import Window
from onnx_ferry.converters.common.operands import entries, integers, size_of, sizes_of
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tensorflow.lists import TensorList
from onnx_ferry.converters.tensorflow.sampling import Images, window_taps
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building import arithmetic
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType, normalize_axis
from onnx_ferry.graphs.value import Value


def _sign(x: Value) -> Value:
    """A NaN stays."""
    return select(x > 0, creation.full_like(x, 1), select(x < 0, creation.full_like(x, -1), x))


def _unless_zero(test: Value, y: Value) -> Value:
    return test.builder.op.Where(test == 0, 0, y)


_SHORT_RULES: dict[str, Lowering] = {
    **{op: binary(op) for op in ("BitwiseOr", "BitwiseXor")},
    "ClipByValue": lambda x, low, high: extremum("Max", extremum("Min", x, high), low),
    "Div RealDiv": binary("Div"),
    "DivNoNan": lambda a, b: _unless_zero(b, a / b),
    "Fill": creation.fill,
    "FloorDiv": binary(arithmetic.floor_div),
    "FloorMod": binary(arithmetic.floor_mod),
    "Identity Snapshot StopGradient EnsureShape": lambda x: x,
    "Invert": unary("BitwiseNot"),
    "Mod TruncateMod": binary(arithmetic.fmod),
    "MulNoNan": lambda a, b: _unless_zero(b, a * b),
    "OnesLike": lambda x: creation.full_like(x, 1),
    "Pow": binary(arithmetic.power),
    "Range": creation.arange,
    "Rint": unary("Round"),
    "Shape": lambda context, x: context.op.Shape(x).astype(context.output_dtype()),
    "Sign": _sign,
    "Size": lambda context, x: context.op.Size(x).astype(context.output_dtype()),
    "Softsign": unary("Softsign"),
    "Xdivy": lambda a, b: _unless_zero(a, a / b),
    "Xlogy": lambda a, b: _unless_zero(a, a * a.builder.op.Log(b)),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("Cast")
def cast(x: Value, *, result_type: DType, truncate: bool = False) -> Value:
    if truncate or STRING in (x.dtype, result_type):
        raise FerryError("can't cast strings, or with Truncate")
    return x.astype(result_type)


@RULES.add("Select")
def choose(condition: Value, a: Value, b: Value) -> Value:
    """A vector chooses rows."""
    return select(along(condition, 0, a.ndim) if condition.ndim == 1 else condition, a, b)


@RULES.add("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return creation.one_hot(indices, depth, on, off, axis)


@RULES.add("Roll")
def roll(context: Context, x: Value, shifts: Value, axes: Value) -> Value:
    op, numbers = context.op, [normalize_axis(axis, x.ndim) for axis in integers(axes, "axes")]
    for axis, shift in zip(numbers, entries(shifts, "shifts", len(numbers)), strict=True):
        size = context.builder.value(size_of(x, axis))
        places = op.Mod(op.Range(0, size, 1) - shift, op.Max(size, 1))
        x = context.builder.refine(op.Gather(x, places, axis=axis), x.shape)
    return x


@RULES.add("TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterSub")
def scatter_into(context: Context, x: Value, indices: Value, updates: Value) -> Value:
    kind = context.node.op.removeprefix("TensorScatter").lower()
    kind, updates = ("add", -updates) if kind == "sub" else (kind, updates)
    op, places = context.op, scattering.not_negative(indices)
    if kind == "add" or x.dtype not in FLOATS:
        return op.ScatterND(x, places, updates, reduction=kind)
    # A NaN stays if it is there, and never gets in.
    numbers = op.Where(op.IsNaN(updates), -np.inf if kind == "max" else np.inf, updates)
    return op.Where(op.IsNaN(x), x, op.ScatterND(x, places, numbers, reduction=kind))


@RULES.add("TensorListScatterIntoExistingList")
def scatter_into_list(target: Value, x: Value, positions: Value) -> Value:
    return TensorList.expected(target).written(positions, x)


@RULES.add("ExtractImagePatches")
def patches(
    x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    images = Images(x)
    row, column = window_taps(images, Window.of(x, ksizes[1:3], strides[1:3], rates[1:3]), padding)
    taps = x.builder.op.Where(images.holds(row, column), images.read(images.all(4), row, column), 0)
    *sizes, count, channels = sizes_of(taps)
    return taps.reshape([*sizes, count * channels])


@RULES.add("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 0.0001,
    data_format: str = "nhwc",
    is_training: bool = True,
) -> Value:
    """In training mode, which is how Keras 2 spells a layer normalization, it takes x's moments."""
    channels = normalize_axis(1 if data_format.startswith("nc") else -1, x.ndim)
    y, others = x.astype(scale.dtype), [axis for axis in range(x.ndim) if axis != channels]
    if is_training:
        mean = reduce(y, "Mean", others)
        variance = reduce(square(y - along(mean, channels, x.ndim)), "Mean", others)
    a, b, c, d = (along(v, channels, x.ndim) for v in (scale, offset, mean, variance))
    return dense.batch_norm(y, a, b, c, d, float(np.float32(epsilon))).astype(x.dtype)
