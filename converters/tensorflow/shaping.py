"""Rules that reshape, join, repeat and pad."""

from collections.abc import Sequence

from onnx_ferry.converters.common import shaping
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.nhwc import channels_first, channels_last
from onnx_ferry.converters.common.operands import integer, sizes_of
from onnx_ferry.converters.rules import Lowering, RuleTable
from onnx_ferry.converters.tensorflow.element_types import cast
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import STRING
from onnx_ferry.graphs.value import Value

_SHORT_RULES: dict[str, Lowering] = {
    "Reshape": lambda x, shape: x.reshape(shape),
    "SpaceToBatchND": lambda x, block, pads: shaping.space_to_batch(x, block, pads),
    "Squeeze": lambda x, *, squeeze_dims=(): shaping.squeeze(x, squeeze_dims),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("ConcatV2")
def concat(first: Value, second: Value, *others: Value) -> Value:
    """The last input is the axis."""
    inputs = [first, second, *others]
    return shaping.concat(_like_the_first(inputs[:-1]), integer(inputs[-1], "axis"))


RULES.add("Concat")(lambda axis, first, *others: concat(first, *others, axis))


@RULES.add("Pack")
def pack(first: Value, *others: Value, axis: int = 0) -> Value:
    # TensorFlow.js lets the parts differ in axes of size 1.
    parts = [x if x.ndim == first.ndim else x.reshape(sizes_of(first)) for x in (first, *others)]
    return shaping.stack(_like_the_first(parts), axis)


@RULES.add("Pad", "PadV2")
def pad(
    x: Value, paddings: Value, value: Value | None = None, *, constant_value: float = 0
) -> Value:
    if x.dtype == STRING:
        raise FerryError("can't pad strings")
    return shaping.pad(x, paddings, value=constant_value if value is None else value)


@RULES.add("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    if mode not in ("reflect", "symmetric"):
        raise FerryError(f"mode must be REFLECT or SYMMETRIC, got {mode!r}")
    return shaping.pad(x, paddings, "reflect" if mode == "reflect" else "symmetric")


@RULES.add("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "nhwc") -> Value:
    if data_format == "nchw":
        return channels_first(shaping.depth_to_space(channels_last(x), block_size))
    if data_format != "nhwc":
        raise FerryError(f"data_format must be NHWC or NCHW, got {data_format!r}")
    return shaping.depth_to_space(x, block_size)


def _like_the_first(parts: Sequence[Value]) -> list[Value]:
    first = parts[0].dtype
    return promote(*(x if x.dtype.kind == first.kind else cast(x, first) for x in parts))
