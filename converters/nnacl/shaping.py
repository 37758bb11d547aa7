"""Rules that reshape, join, repeat and create tensors."""

import numpy as np

from onnx_ferry.converters.common import creation, shaping
from onnx_ferry.converters.common.operands import (
    Int,
    dim_of,
    entries,
    integer,
    integers,
    is_number,
    size_of,
)
from onnx_ferry.converters.common.shaping import PadMode
from onnx_ferry.converters.nnacl.tensor import element_type
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

_SHORT_RULES: dict[str, Lowering] = {
    "Fill": lambda value, shape: creation.fill(shape, value),
    "Flatten": lambda x, *, axis: x.builder.op.Flatten(x, axis=normalize_axis(axis, x.ndim)),
    "Shape": lambda x: x.builder.op.Shape(x).astype(np.int32),
    "SpaceToDepth": lambda x, *, block_size: shaping.space_to_depth(x, block_size),
    "Stack": lambda *parts, axis: shaping.stack(parts, axis),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("Reshape")
def reshape(context: Context, x: Value, shape: Value) -> Value:
    """A size of 0 keeps the input's."""
    sizes = entries(shape.astype(np.int64), "shape")
    for axis, size in enumerate(sizes[: x.ndim]):
        if isinstance(size, int):
            sizes[axis] = size or size_of(x, axis)
        elif dim_of(size) is None:
            sizes[axis] = context.op.Where(context.op.Equal(size, 0), size_of(x, axis), size)
    return x.reshape(sizes)


@RULES.add("Squeeze")
def squeeze(x: Value, given: Value | None = None, *, axes: list[int]) -> Value:
    axes = axes if given is None else integers(given, "axes")
    axes = [normalize_axis(axis, x.ndim) for axis in axes]
    # The runtime walks the axes once, so it never reaches those behind a step backwards.
    reached = next((i for i in range(1, len(axes)) if axes[i] <= axes[i - 1]), len(axes))
    return shaping.squeeze(x, axes[:reached])


@RULES.add("Unsqueeze")
def unsqueeze(context: Context, x: Value, *, axes: list[int]) -> Value:
    return context.op.Unsqueeze(x, axes) if axes else shaping.squeeze(x)


@RULES.add("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return shaping.concat([x for x in parts if x.type.shape != (0,)] or parts, axis)


@RULES.add("TileFusion")
def tile(x: Value, multiples: Value, *, axes: list[int]) -> Value:
    given = entries(multiples, "multiples", len(axes) or None)
    counts: list[Int] = [1] * x.ndim
    for axis, count in zip(axes or range(len(given)), given, strict=True):
        counts[normalize_axis(axis, x.ndim)] = count
    return shaping.tile(x, counts)


@RULES.add("BroadcastTo")
def broadcast_to(
    context: Context, x: Value, given: Value | None = None, *, shape: list[int]
) -> Value:
    sizes = entries(shape if given is None else given, "shape")
    for axis, size in enumerate(sizes):
        if is_number(size, -1):
            sizes[axis] = size_of(x, normalize_axis(axis, x.ndim))
    return context.op.Expand(x, context.builder.vector(*sizes))


@RULES.add("PadFusion")
def pad(
    x: Value,
    paddings: Value,
    value: Value | None = None,
    *,
    padding_mode: PadMode,
    constant_value: float,
) -> Value:
    return shaping.pad(x, paddings, padding_mode, constant_value if value is None else value)


@RULES.add("DepthToSpace")
def depth_to_space(context: Context, x: Value, *, block_size: int, mode: str) -> Value:
    if mode == "CRD" and x.ndim == 4 and block_size > 0:  # Each channel's block lies together.
        image = [size_of(x, axis) for axis in range(3)]
        depth = shaping.divide(size_of(x, 3), block_size**2, "the channels")
        blocks = x.reshape([*image, depth, block_size**2])
        x = context.op.Transpose(blocks, perm=[0, 1, 2, 4, 3]).reshape(context.op.Shape(x))
    return shaping.depth_to_space(x, block_size)


@RULES.add("ConstantOfShape")
def constant_of_shape(
    context: Context, shape: Value, *, data_type: int, value: list[float]
) -> Value:
    filler = context.builder.constant(np.array(value, np.float32))
    return creation.fill(shape, filler.astype(element_type(data_type)))


@RULES.add("Range")
def arange(context: Context, *bounds: Value, start: int, limit: int, delta: int) -> Value:
    if len(bounds) == 3:
        return creation.arange(*bounds)
    return creation.arange(*map(context.builder.constant, (start, limit, delta))).astype(np.int32)


@RULES.add("Cast")
def cast(context: Context, x: Value, to: Value) -> Value:
    if context.declared_input().dtype == np.int8 and x.dtype != np.int8:
        raise FerryError("only QuantDTypeCast can convert a quantized tensor")
    return x.astype(element_type(integer(to, "the type")))
