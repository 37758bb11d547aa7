"""The types that TensorFlow.js computes in, and JavaScript's conversions between them."""

import numpy as np

from onnx_ferry.graphs.types.tensor_type import FLOATS, DType
from onnx_ferry.graphs.value import Value

FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)
COMPLEX64 = np.dtype(np.complex64)


def working_type(declared: DType) -> DType:
    """Every float is a float32 and every integer an int32, except that we keep int64."""
    if declared in FLOATS:
        return FLOAT32
    return INT32 if declared.kind in "iu" and declared != INT64 else declared


def as_number(x: Value) -> Value:
    return x.astype(INT32) if x.dtype == bool else x


def as_float(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.astype(FLOAT32)


def cast(x: Value, declared: DType) -> Value:
    """A float truncates and wraps, and gives 0 if it isn't finite, as in an Int32Array."""
    op, dtype = x.builder.op, working_type(declared)
    if x.dtype.kind == "f" and dtype.kind == "i":
        if x.dtype == np.float64 and dtype == INT32:  # Beyond int64, it still has low bits.
            x = op.Mod(x, 2.0**32, fmod=1)
        x = op.Where(op.Abs(x) < 2.0**63, x, 0).astype(INT64)
    return x.astype(dtype)


def as_declared(x: Value, declared: DType | None) -> Value:
    """An integer in the width that the file declares for it."""
    if x.dtype.kind != "i" or declared is None or declared.kind != "i" or declared == x.dtype:
        return x
    return x.astype(working_type(declared))
