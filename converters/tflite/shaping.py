"""Rules that make, reshape, join, repeat and pad tensors."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import creation, shaping
from onnx_ferry.converters.common.lookups import looked_up
from onnx_ferry.converters.common.operands import entries, integer, integers, sizes_of
from onnx_ferry.converters.common.quantization import round_away
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.decompositions.steps import positions
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

_SHORT_RULES: dict[str, Lowering] = {
    "DEPTH_TO_SPACE": lambda x, *, block: shaping.depth_to_space(x, block),
    "EXPAND_DIMS": lambda x, axis: shaping.expand_dims(x, integer(axis, "axis")),
    "FILL": creation.fill,
    "MIRROR_PAD": lambda x, paddings, *, mode: shaping.pad(x, paddings, mode),
    "PACK": lambda first, *others, axis: shaping.stack([first, *others], axis),
    "RANGE": creation.arange,
    "SHAPE": lambda context, x, imaginary=None: context.op.Shape(x).astype(context.output_dtype()),
    "SPACE_TO_DEPTH": lambda x, *, block: shaping.space_to_depth(x, block),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int]) -> Value:
    """Older files have the shape among the options, where `[0]` stands for a scalar."""
    if shape is not None and shape.ndim == 1 and shape.dtype.kind == "i":
        return x.reshape(shape)
    return x.reshape([] if new_shape == [0] else new_shape)


@RULES.add("SQUEEZE")
def squeeze(context: Context, x: Value, *, axes: Sequence[int]) -> Value:
    """Without axes, the result's declared rank tells whether free sizes go too."""
    stored = context.declared_input().stored_shape
    if axes or x.type.size is not None or len(stored) != x.ndim:
        return shaping.squeeze(x, axes)
    for sizes in (x.shape, stored):
        ones = [axis for axis, size in enumerate(sizes) if size == 1]
        if x.ndim - len(ones) == len(context.declared_output().stored_shape):
            return shaping.squeeze(x, ones) if ones else x
    return shaping.squeeze(x)


@RULES.add("CONCATENATION")
def concatenate(context: Context, *parts: Value, axis: int, activation: str) -> Value:
    """Only uint8 parts may have scales of their own."""
    if activation != "none":
        raise FerryError("the runtime takes no fused activation here")
    if parts and parts[0].dtype == np.uint8 and context.is_quantized():
        target = context.output_quantization()
        sources = zip(parts, map(context.input_quantization, range(len(parts))), strict=True)
        parts = tuple(looked_up(_on_scale, x, source, target) for x, source in sources)
    return shaping.concat(parts, axis)


def _on_scale(q: Array, source: Quantization, target: Quantization) -> Array:
    if (source.scale, source.zero) == (target.scale, target.zero):
        return q
    factor = source.scale * (1 / target.scale)
    return round_away(q.astype(np.float32) * factor - source.zero * factor) + target.zero


@RULES.add("PAD", "PADV2")
def pad(context: Context, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return shaping.pad(x, paddings, value=_real_zero(context) if value is None else value)


@RULES.add("SPACE_TO_BATCH_ND")
def space_to_batch(context: Context, x: Value, block: Value, paddings: Value) -> Value:
    return shaping.space_to_batch(x, block, paddings, _real_zero(context))


@RULES.add("DILATE")
def dilate(context: Context, x: Value, dilations: Value, value: Value) -> Value:
    gaps = [step - 1 for step in integers(dilations, "dilations")]
    return spread(context, x, value, before=[0] * x.ndim, after=[0] * x.ndim, between=gaps)


@RULES.add("STABLEHLO_PAD")
def spread(
    context: Context,
    x: Value,
    value: Value,
    *,
    before: Sequence[int],
    after: Sequence[int],
    between: Sequence[int],
) -> Value:
    """Pads between the elements too. A negative amount at an end crops."""
    if not len(before) == len(after) == len(between) == x.ndim or min(between, default=0) < 0:
        raise FerryError(f"the amounts do not fit {x.type}")
    for axis, gap in enumerate(between):
        if gap:
            sizes, amounts = sizes_of(x), [0] * (2 * x.ndim + 2)
            sizes[axis], amounts[2 * axis + 3] = sizes[axis] * (gap + 1), gap
            x = shaping.pad(shaping.expand_dims(x, axis + 1), amounts, value=value).reshape(sizes)
    ends = [end - gap for end, gap in zip(after, between, strict=True)]
    return context.op.Pad(x, context.builder.vector(*before, *ends), creation.scalar(value))


@RULES.add("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    return creation.one_hot(indices, entries(depth, "depth", 1)[0], on, off, axis)


@RULES.add("MATRIX_DIAG")
def diagonal_matrix(context: Context, diagonal: Value) -> Value:
    rows = shaping.expand_dims(diagonal, -1)
    blank = zeros(context.builder.vector(*sizes_of(diagonal)[-1:] * 2), diagonal.dtype)
    return context.op.Where(_on_diagonal(blank), rows, blank)


@RULES.add("MATRIX_SET_DIAG")
def set_diagonal(context: Context, x: Value, diagonal: Value) -> Value:
    op, mask = context.op, _on_diagonal(x)
    places = op.Min(op.Range(0, sizes_of(x)[-2], 1), sizes_of(diagonal)[-1] - 1)
    return op.Where(mask, shaping.expand_dims(op.Gather(diagonal, places, axis=-1), -1), x)


def _real_zero(context: Context) -> int:
    """The result's element that stands for 0."""
    found = context.declared_output().quantization
    return found.zero if found else 0


def _on_diagonal(x: Value) -> Value:
    if x.ndim < 2:
        raise FerryError(f"needs matrices, got {x.type}")
    return positions(x, -2) == positions(x, -1)
