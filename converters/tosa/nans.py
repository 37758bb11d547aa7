"""The two meanings of `nan_mode`, from operators that promise neither."""

from collections.abc import Callable

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Operand, Value


def ignores_nan(nan_mode: str, x: Value) -> bool:
    """Whether a NaN in `x` loses against every number. Otherwise it wins."""
    if x.dtype not in FLOATS:
        return False
    if nan_mode not in ("PROPAGATE", "IGNORE"):
        raise FerryError(f"nan_mode must be PROPAGATE or IGNORE, got {nan_mode}")
    return nan_mode == "IGNORE"


def without_nan(x: Value, replacement: Operand) -> Value:
    op = x.builder.op
    return op.Where(op.IsNaN(x), replacement, x)


def skipping_nan(x: Value, loser: float, extreme: Callable[[Value], Value]) -> Value:
    """`extreme` of each group of `x`, which is NaN only where the whole group is."""
    op = x.builder.op
    sign = np.float32(np.sign(loser))
    all_nan = op.Equal(extreme(op.Where(op.IsNaN(x), sign, -sign)), sign)
    return op.Where(all_nan, np.nan, extreme(without_nan(x, loser)))
