"""Holding what a user's function gives to its shape rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, as_array, intersect_shapes


def fits(found: TensorType, wanted: TensorType) -> bool:
    try:
        intersect_shapes(found.shape, wanted.shape)
    except FerryError:
        return False
    return found.dtype == wanted.dtype


def check_results(found: Sequence[TensorType], wanted: Sequence[TensorType]) -> None:
    if len(found) != len(wanted):
        raise FerryError(f"the shape rule has {len(wanted)} outputs, got {len(found)}")
    for index, (result, rule) in enumerate(zip(found, wanted, strict=True)):
        if not fits(result, rule):
            raise FerryError(f"output {index} is {result}, but the shape rule says {rule}")


def listed(result: Any, count: int) -> list[Any]:
    """The outputs in a function's result. For one output, a list is its elements."""
    several = isinstance(result, tuple) or (isinstance(result, list) and count > 1)
    return list(result) if several else [result]


def checked_arrays(result: Any, wanted: Sequence[TensorType]) -> tuple[Array, ...]:
    items = listed(result, len(wanted))
    if any(item is None for item in items):
        raise FerryError("must return arrays or numbers, got None")
    if len(items) == len(wanted):  # Python's own numbers have no width, and take the rule's.
        items = [_adopted(item, rule) for item, rule in zip(items, wanted, strict=True)]
    arrays = tuple(map(as_array, items))
    check_results([TensorType(x.dtype, x.shape) for x in arrays], wanted)
    return arrays


def _adopted(item: Any, rule: TensorType) -> Any:
    fits = type(item) in (int, float) and np.result_type(item, rule.dtype) == rule.dtype
    return np.asarray(item, rule.dtype) if fits else item
