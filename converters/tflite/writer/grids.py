"""Choosing the scales that a source doesn't state, and moving integers from one to another."""

import math
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import Instruction, builtin
from onnx_ferry.converters.tflite.writer.movement import copy
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.fixed import quantize

_FINER: Final = 128
"""So many steps of int16 make one of 8 bits, whatever its zero point."""
_MOST_LEVELS: Final = 2**12
_MOST_GAIN: Final = 2**7


def grid_of(dtype: type[np.integer], scale: float, zero: int = 0) -> Quantization:
    """With its scale as a file holds it."""
    if not np.finfo(np.float32).tiny <= scale <= np.finfo(np.float32).max:
        raise FerryError(f"it would need the scale {scale}")
    return Quantization.of(dtype, np.float32(scale), zero)


def scaled(grid: Quantization, factor: float) -> Quantization:
    return grid_of(grid.dtype.type, grid.step * factor, grid.zero)


def signed(grid: Quantization) -> Quantization:
    """The same real numbers."""
    if grid.dtype != np.uint8:
        return grid
    return replace(grid, dtype=np.dtype(np.int8), zero_points=grid.zero_points - 128)


def unsigned(grid: Quantization) -> Quantization:
    return replace(grid, dtype=np.dtype(np.uint8), zero_points=signed(grid).zero_points + 128)


def widened(grid: Quantization) -> Quantization:
    """One of int16 that has all the numbers of `grid`."""
    return grid if grid.dtype == np.int16 else grid_of(np.int16, grid.step / _FINER)


def reach(grid: Quantization) -> float:
    return grid.step * max(abs(end - grid.zero) for end in grid.limits)


def within(magnitude: float, slack: float) -> Quantization:
    """One of int16, which rounds numbers up to `magnitude` by no more than `slack`."""
    step = (magnitude or 1) / np.iinfo(np.int16).max
    if not step / 2 <= slack or math.isinf(step):
        raise FerryError("the model gives it no scale, and 16 bits could be too few")
    return grid_of(np.int16, step)


def fitted(reals: Array, slack: float) -> Quantization | None:
    """One of 8 bits on which constants lie, but for `slack`, as a detector's anchors do."""
    numbers = np.unique(np.append(reals, 0).astype(float))
    low, high = numbers[[0, -1]]
    if np.isfinite(numbers).all() and 1 < numbers.size <= _MOST_LEVELS:
        steps = (high - low) / np.arange(255, 127, -1)[:, None]
        errors = abs(np.rint(numbers / steps) * steps - numbers).max(1)
        if errors.min() <= slack:
            step = float(steps[errors.argmin(), 0])
            return grid_of(np.int8, step, -128 - round(low / step))
    return grid_of(np.int8, 1) if high == low else None


def constant_on(builder: Builder, reals: Array, grid: Quantization) -> Value:
    q = builder.constant(quantize(reals, grid))
    q.quantization = grid
    return q


def labelled(q: Value, grid: Quantization) -> Value:
    """The same integers, in a tensor that says that they are of `grid`."""
    if q.quantization not in (None, grid.fitted(q.type)) or q.constant is not None:
        q = copy(q) if q.constant is None else q.builder.constant(q.constant, q.ir.name)
    q.quantization = grid
    return q


def before_requantizing(q: Value) -> Value | None:
    step = Instruction.giving(q, "MUL", "QUANTIZE")
    is_one = step and (step.name == "QUANTIZE" or "requantizes" in step.options)
    return step.inputs[0] if step and is_one else None


def _holds_all(grid: Quantization, other: Quantization | None) -> bool:
    return other is not None and grid in (signed(other), unsigned(other), widened(other))


def require_reach(step: float, grid: Quantization) -> None:
    """Where one `step` spans half of a result of 8 bits, kernels overflow or fail to load."""
    if grid.dtype.itemsize == 1 and step >= _MOST_GAIN * grid.step:
        raise FerryError("its scales are too far apart")


def requantized(q: Value, grid: Quantization) -> Value:
    own = q.quantization
    assert own is not None
    if own == grid:
        return q
    if (source := before_requantizing(q)) is not None and _holds_all(own, source.quantization):
        return requantized(source, grid)
    require_reach(own.step, grid)
    if own.dtype == np.int16 and grid.dtype == np.uint8:
        q = requantized(q, signed(grid))
    result = TensorType(grid.dtype, q.shape)
    if own.dtype == grid.dtype and own.dtype.itemsize == 1 and own.step != grid.step:
        # QUANTIZE rounds such a ratio twice, and in XNNPACK it keeps only 8 bits of it.
        one = constant_on(q.builder, np.ones(()), grid_of(grid.dtype.type, 1 / 127))
        return labelled(builtin("MUL", q, one, result=result, requantizes=True), grid)
    return labelled(builtin("QUANTIZE", q, result=result), grid)
