"""Holding what a user's function gives to its shape rule."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType, intersect_shapes
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.user.strings import whole_array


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
    """The outputs in a function's result. For one output, a list is its elements, unless it is
    of graph values."""
    if isinstance(result, list) and (count > 1 or any(isinstance(x, Value) for x in result[:1])):
        return result
    return list(result) if isinstance(result, tuple) else [result]


def checked_arrays(
    result: Any, wanted: Sequence[TensorType], is_meant: Callable[[int], bool] = lambda _: True
) -> tuple[Array, ...]:
    """`is_meant` tells, by its index, whether an output has 64 bits by design."""
    items = listed(result, len(wanted))
    if any(item is None for item in items):
        raise FerryError("must return arrays or numbers, got None")
    if len(items) == len(wanted):
        items = [_adopted(x, wanted[i].dtype, partial(is_meant, i)) for i, x in enumerate(items)]
    arrays = tuple(map(whole_array, items))
    check_results([TensorType(x.dtype, x.shape) for x in arrays], wanted)
    return arrays


def _adopted(item: Any, dtype: DType, is_meant: Callable[[], bool]) -> Any:
    """Python's own numbers have no width, and take the rule's. So does an array that got its 64
    bits from one of them, as `np.array([max(v, 0.0) for v in x])` does for some data only."""
    if type(item) in (int, float) and dtype.kind != "O":
        return np.asarray(item, dtype) if np.result_type(item, dtype) == dtype else item
    x = whole_array(item)
    if x.dtype == dtype or x.dtype not in (np.int64, np.float64):
        return x
    if not x.size and x.dtype == np.float64:  # As an empty list gives.
        return x.astype(dtype)
    if dtype.kind in ("f" if x.dtype == np.float64 else "iu") and not is_meant():
        cast = x.astype(dtype)
        return cast if dtype.kind == "f" or np.array_equal(cast, x) else x
    return x
