"""Functions of one quantized number, as tables."""

import ctypes
import os
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.common.gemmlowp import product, shifted
from onnx_ferry.converters.common.quantization import short_multiplier
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point
from onnx_ferry.ops.table_lookup import TableLookup

Function: TypeAlias = Callable[[Array], Array]
Kernel: TypeAlias = Callable[[Array, Quantization, Quantization], Array]
"""From int64 and the quantization of the input and the output to a result, not yet saturated."""


def tabulated(x: Value, function: Function, dtype: DType) -> Value:
    """`function`, which gets every value of the type as int64, saturated to `dtype`."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize > 2:
        raise FerryError(f"needs 8-bit or 16-bit integers, got {x.type}")
    every = np.arange(256**x.dtype.itemsize).astype(x.dtype).astype(np.int64)
    table = saturated(function(every), dtype)
    if dtype == x.dtype and np.array_equal(table, every):
        return x
    return x.builder.apply(TableLookup(), [x.builder.constant(table), x])[0]


def looked_up(kernel: Kernel, x: Value, source: Quantization, target: Quantization) -> Value:
    return tabulated(x, lambda q: kernel(q, source, target), target.dtype)


def saturated(entries: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.nan_to_num(entries), limits.min, limits.max)).astype(dtype)


def from_c_library(name: str) -> Function:
    """Runtimes fill their tables with these functions of float32. NumPy's differ a little."""

    def apply(x: Array) -> Array:
        library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
        function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))
        return np.array([function(item) for item in x.tolist()], np.float32)

    return apply


def hard_swish(x: Array, scale: np.floating, new_scale: np.floating, last: Function) -> Array:
    """In 16-bit fixed point, without zero points. `last` makes the last product an integer."""
    factors = np.array([scale / 128 / new_scale, scale / 128 / (3 / 32768)], np.float32)
    (to_output, to_ramp), shifts = short_multiplier(*fixed_point(factors))
    output_left, ramp_left = (15 - shifts).tolist()
    if output_left > 0:
        raise FerryError("the output's scale must be more than 1/128 of the input's")
    ramp = product(shifted(x << 7, max(ramp_left - 1, 0), 16), to_ramp, 16)
    ramp = (shifted(ramp, min(ramp_left, 1), 16) + 2**15) >> 1
    y = last(ramp * product(x << 7, to_output, 16) / 2**15).astype(np.int64)
    return np.asarray(shifted(y, output_left, 16))
