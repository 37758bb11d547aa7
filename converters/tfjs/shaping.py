"""Rules that reshape, join, repeat and pad."""

import math
from collections.abc import Sequence

from onnx_ferry.converters.common import shaping
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.nhwc import channels_first, channels_last
from onnx_ferry.converters.common.operands import entries, integer, integers, sizes_of
from onnx_ferry.converters.common.slicing import slice_by_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.element_types import INT64, cast
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import STRING
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

RULES.add("BroadcastTo")(lambda context, x, shape: context.op.Expand(x, shape.astype(INT64)))
RULES.add("Reshape")(lambda context, x, shape: x.reshape(shape))
RULES.add("Tile")(lambda context, x, multiples: shaping.tile(x, multiples))


@RULES.add("Squeeze")
def squeeze(context: Context, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return shaping.squeeze(x, squeeze_dims)


@RULES.add("ConcatV2")
def concat(context: Context, first: Value, second: Value, *others: Value) -> Value:
    """The last input is the axis."""
    inputs = [first, second, *others]
    return shaping.concat(_like_the_first(inputs[:-1]), integer(inputs[-1], "axis"))


@RULES.add("Pack")
def pack(context: Context, first: Value, *others: Value, axis: int = 0) -> Value:
    # TensorFlow.js lets the parts differ in axes of size 1.
    parts = [x if x.ndim == first.ndim else x.reshape(sizes_of(first)) for x in (first, *others)]
    return shaping.stack(_like_the_first(parts), axis)


@RULES.add("Pad", "PadV2")
def pad(
    context: Context,
    x: Value,
    paddings: Value,
    value: Value | None = None,
    *,
    constant_value: float = 0,
) -> Value:
    if x.dtype == STRING:
        raise FerryError("can't pad strings")
    return shaping.pad(x, paddings, value=constant_value if value is None else value)


@RULES.add("MirrorPad")
def mirror_pad(context: Context, x: Value, paddings: Value, *, mode: str) -> Value:
    if mode not in ("reflect", "symmetric"):
        raise FerryError(f"mode must be REFLECT or SYMMETRIC, got {mode!r}")
    return shaping.pad(x, paddings, "reflect" if mode == "reflect" else "symmetric")


@RULES.add("DepthToSpace")
def depth_to_space(
    context: Context, x: Value, *, block_size: int, data_format: str = "nhwc"
) -> Value:
    if data_format == "nchw":
        return channels_first(shaping.depth_to_space(channels_last(x), block_size))
    if data_format != "nhwc":
        raise FerryError(f"data_format must be NHWC or NCHW, got {data_format!r}")
    return shaping.depth_to_space(x, block_size)


@RULES.add("SpaceToBatchND")
def space_to_batch(context: Context, x: Value, block_shape: Value, paddings: Value) -> Value:
    block = _block(x, block_shape)
    rank = len(block)
    amounts = [0, 0, *entries(paddings, "paddings", 2 * rank), *[0, 0] * (x.ndim - rank - 1)]
    x = shaping.pad(x, amounts)
    batch, *sizes = sizes_of(x)
    image = [shaping.divide(n, b, "a padded size") for n, b in zip(sizes, block, strict=False)]
    split = [size for pair in zip(image, block, strict=True) for size in pair]
    blocks = x.reshape([batch, *split, *sizes[rank:]])
    perm = [
        *range(2, 2 * rank + 1, 2),
        0,
        *range(1, 2 * rank, 2),
        *range(2 * rank + 1, blocks.ndim),
    ]
    moved = context.op.Transpose(blocks, perm=perm)
    return moved.reshape([batch * math.prod(block), *image, *sizes[rank:]])


@RULES.add("BatchToSpaceND")
def batch_to_space(context: Context, x: Value, block_shape: Value, crops: Value) -> Value:
    block = _block(x, block_shape)
    rank = len(block)
    batch, *sizes = sizes_of(x)
    batch = shaping.divide(batch, math.prod(block), "the batch size")
    blocks = x.reshape([*block, batch, *sizes])
    pairs = [axis for i in range(rank) for axis in (rank + 1 + i, i)]
    moved = context.op.Transpose(blocks, perm=[rank, *pairs, *range(2 * rank + 1, blocks.ndim)])
    image = [n * b for n, b in zip(sizes, block, strict=False)]
    amounts = entries(crops, "crops", 2 * rank)
    kept = [n - amounts[2 * i] - amounts[2 * i + 1] for i, n in enumerate(image)]
    whole = moved.reshape([batch, *image, *sizes[rank:]])
    return slice_by_size(whole, amounts[::2], kept, range(1, rank + 1))


def _block(x: Value, block_shape: Value) -> list[int]:
    block = integers(block_shape, "block_shape")
    if not 0 < len(block) < x.ndim or min(block) < 1:
        raise FerryError(f"block_shape {block} does not fit {x.type}")
    return block


def _like_the_first(parts: Sequence[Value]) -> list[Value]:
    first = parts[0].dtype
    return promote(*(x if x.dtype.kind == first.kind else cast(x, first) for x in parts))
