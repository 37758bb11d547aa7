"""Checks and layouts that the layers share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from onnx_ferry.converters.common import nhwc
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


def image_rank(kind: str) -> int:
    """The number in a class name such as Conv2DTranspose."""
    return int(next(filter(str.isdigit, kind)))


def per_axis(entries: Sequence[_T], rank: int, role: str) -> list[_T]:
    """One entry stands for all."""
    if len(entries) not in (1, rank):
        raise FerryError(f"{role} must have {rank} entries, got {len(entries)}")
    return list(entries) * (rank // len(entries))


def with_channels_last(x: Value, data_format: str, compute: Callable[[Value], Value]) -> Value:
    if data_format == "channels_last":
        return compute(x)
    return nhwc.channels_first(compute(nhwc.channels_last(x)))
