"""Checks and layouts that the layers share."""

from collections.abc import Sequence
from typing import TypeVar

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.rules import Context, Lowering, Rule
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Dim, show_shape
from onnx_ferry.graphs.value import Value

_T = TypeVar("_T")


def check_weight(weight: Value | None, role: str, *shape: Dim) -> None:
    """A size that isn't a number matches any."""
    if weight is not None and (
        weight.ndim != len(shape)
        or 0 in weight.shape
        or any(isinstance(n, int) and n != m for n, m in zip(shape, weight.shape, strict=True))
    ):
        raise FerryError(f"{role} must have the shape {show_shape(shape)}, got {weight.type}")


def check_rank(x: Value, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        raise FerryError(f"takes rank {rank}{' or more' * or_more}, got {x.type}")


def per_axis(entries: Sequence[_T], rank: int, role: str) -> list[_T]:
    """One entry stands for all."""
    if len(entries) not in (1, rank):
        raise FerryError(f"{role} must have {rank} entries, got {len(entries)}")
    return list(entries) * (rank // len(entries))


def on_images(lowering: Lowering) -> Lowering:
    """Make a rule for channels-last images check their rank, and take either `data_format`."""
    rule = Rule(lowering)

    def in_any_format(
        context: Context, x: Value, *weights: Value, data_format: str = "", as_keras: bool
    ) -> Value:
        check_images(context, x)
        if data_format != "channels_first":
            return rule(context, [x, *weights])[0]
        (y,) = rule(context, [nhwc.channels_last(x), *weights])
        # TensorFlow.js never turns a 1-D result back.
        return nhwc.channels_first(y) if y.ndim > 3 or as_keras else y

    return in_any_format


def check_images(context: Context, x: Value) -> None:
    """A class name such as Conv3DTranspose counts the image's axes, which are otherwise two."""
    check_rank(x, 2 + int(next(filter(str.isdigit, context.node.op), 2)))
