"""From a convolution's weights and sizes to a launch, at bind time."""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType
from onnx_ferry.ops.compiler.types import Type, f32, i8, i16, i32, i64, u8
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.layers.geometry import Window
from onnx_ferry.ops.kernels.layers.tiling import (
    MOST_PATCH_BYTES,
    WIDEST_BLOCK,
    block_starts,
    block_steps,
    choose_patch,
    choose_tile,
    has_vnni,
    jobs_per_task,
    share_blocks,
)
from onnx_ferry.ops.kernels.layers.variants import (
    CONVOLUTION,
    UNIT_BYTES,
    Arithmetic,
    Convolution,
    Epilogue,
    parameters,
)

_FEW_PIXELS: Final = 64
_MANY_WEIGHTS: Final = 1 << 16
"""For few pixels, many weights cost more to fetch than to widen."""
_TERMS_OF_INT16: Final = 256
"""So many products of an int16 and a centred byte fit int32."""


@dataclass(frozen=True)
class Filter:
    """`y = bias + the sum of (x - x_zero) * (weights - weight_zero)` over each window."""

    x: TensorType
    weights: Array
    """[outputs, height, width, channels / groups]."""
    window: Window
    groups: int = 1
    bias: Array | None = None
    x_zero: int = 0
    weight_zero: int = 0

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[-1] == 1

    @property
    def fits(self) -> bool:
        """Whether a patch can hold a window."""
        channels = WIDEST_BLOCK if self.is_depthwise else self.weights.shape[-1]
        factor_bytes = UNIT_BYTES if self.is_depthwise or self.x.dtype.kind == "f" else 2
        return math.prod(self.window.spans) * channels * factor_bytes <= MOST_PATCH_BYTES

    @property
    def work(self) -> int:
        batch, windows = self.window.likely_windows(self.x)
        return batch * math.prod(windows) * self.weights.size

    @property
    def bound(self) -> int | None:
        """On the magnitude of integer sums. It doesn't read the weights."""
        if self.x.dtype.kind == "f":
            return None
        bias = 0 if self.bias is None else int(np.abs(self.bias.astype(np.int64)).max())
        product = reach(self.x.dtype, self.x_zero) * reach(self.weights.dtype, self.weight_zero)
        return product * math.prod(self.weights.shape[1:]) + bias

    @property
    def held_as(self) -> Type:
        """As narrow as keeps the meaning: sums of bytes wrap around in int32."""
        if (bound := self.bound) is None:
            return f32
        return i64 if self.x.dtype.itemsize > 1 and bound >= 2**31 else i32

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        """With the constant inputs that follow the image."""
        window, (outputs, *_, inputs) = self.window, self.weights.shape
        batch, windows = window.likely_windows(self.x)
        weights, groups = _centred(self), range(1 if self.is_depthwise else self.groups)
        arithmetic = _arithmetic(self, weights, outputs // len(groups), math.prod(windows))
        tile, terms = arithmetic.tile, UNIT_BYTES // arithmetic.factor.size
        starts = block_starts(outputs // len(groups), tile.width)
        if self.is_depthwise:
            channels, blocks = terms * tile.vectors * tile.lanes, [(x, x) for x in starts]
            row_step = math.gcd(window.strides[0], terms * window.dilations[0])
            runs, places = _depthwise_runs(weights, window, terms, row_step, channels)
        else:
            channels, row_step = inputs, 1
            blocks = [(g * inputs, g * outputs // len(groups) + x) for g in groups for x in starts]
            longest = _TERMS_OF_INT16 if arithmetic.sums == i64 else None
            runs, places = _runs(weights, window, terms, longest)

        window_rows, run_units = places[-1][0] + 1, runs.shape[2] // terms
        patch = choose_patch(
            windows,
            (window.strides[0] // row_step, window.strides[1]),
            (window_rows, window.spans[1]),
            channels * arithmetic.factor.size,
            tile.rows,
        )
        patches = batch * math.prod(-(-a // b) for a, b in zip(windows, patch, strict=True))
        steps = block_steps(tile, math.prod(patch), len(places) * run_units)
        blocks_per_job = share_blocks(len(blocks), patches, steps)
        settings = parameters(
            CONVOLUTION,
            **window.settings(),
            rank=0 if window.is_pointwise else len(self.x.shape or ()),
            channels=self.groups * inputs,
            outputs=outputs,
            fill=self.x_zero,
            patch_height=patch[0],
            patch_width=patch[1],
            patch_channels=channels,
            row_step=row_step,
            pair_step=window.dilations[0],
            window_rows=window_rows,
            run_units=run_units,
            blocks_per_job=blocks_per_job,
            jobs_per_task=jobs_per_task(steps * blocks_per_job),
        )
        source = Type.of(self.x.dtype)
        in_place = source == f32 and self.groups == 1 and not window.is_padded
        variant = Convolution(source, arithmetic, in_place, epilogue)
        panels = _panels(runs, _initial(self, weights, arithmetic), blocks, arithmetic)
        tables = [np.array(table, np.int64) for table in (blocks, places)]
        return launch("layers.convolve", (variant,), *settings), [panels, *tables]


def reach(dtype: DType, zero: int) -> int:
    """How far an integer can be from its zero point."""
    least, largest = Type.of(dtype).limits
    return max(largest - zero, zero - least)


def _arithmetic(layer: Filter, weights: Array, outputs: int, pixels: int) -> Arithmetic:
    sums, depthwise = layer.held_as, layer.is_depthwise
    tile = choose_tile(outputs, max(pixels, 2 * depthwise), sums == f32)
    factor = weight = f32 if sums == f32 else i16
    if weights.dtype == np.int8 and not depthwise:
        if layer.x.dtype.itemsize == 1 and has_vnni(tile.lanes):
            factor, weight = u8, i8
        elif pixels <= _FEW_PIXELS and weights.size >= _MANY_WEIGHTS:
            weight = i8
    return Arithmetic(factor, weight, sums, tile, depthwise)


def _centred(layer: Filter) -> Array:
    """Integer weights less their zero point, as int8 if they fit."""
    if layer.weights.dtype != np.uint8 and not layer.weight_zero:
        return layer.weights
    weights = layer.weights.astype(np.int16) - layer.weight_zero
    return weights.astype(np.int8) if -128 <= weights.min() <= weights.max() < 128 else weights


def _runs(
    weights: Array, window: Window, terms: int, longest: int | None
) -> tuple[Array, list[tuple[int, int]]]:
    """[outputs, runs, whole units], and each run's row and offset in a window."""
    outputs, height, width, channels = weights.shape
    down, across = window.dilations
    columns = 1 if across == 1 else width
    length = width * channels // columns
    pieces = -(-length // (longest or length))
    piece = -(-length // (pieces * terms)) * terms
    runs = _extended(weights.reshape(outputs, height * columns, length), 2, pieces * piece)
    places = [
        (y * down, x * across * channels + index * piece)
        for y, x, index in np.ndindex(height, columns, pieces)
    ]
    return runs.reshape(outputs, len(places), piece), places


def _depthwise_runs(
    weights: Array, window: Window, terms: int, row_step: int, pixel_pitch: int
) -> tuple[Array, list[tuple[int, int]]]:
    """A run is one unit, whose terms lie below each other."""
    outputs, height, width, _ = weights.shape
    (down, across), rows = window.dilations, -(-height // terms)
    units = _extended(weights, 1, rows * terms).reshape(outputs, rows, terms, width)
    places = [
        (y * terms * down // row_step, x * across * pixel_pitch) for y, x in np.ndindex(rows, width)
    ]
    return units.swapaxes(2, 3).reshape(outputs, len(places), terms), places


def _initial(layer: Filter, weights: Array, arithmetic: Arithmetic) -> Array:
    """The bias, less what the zero point adds to each sum."""
    dtype = _dtype(arithmetic.sums)
    initial = np.zeros(len(weights), dtype)
    if layer.bias is not None:
        initial += layer.bias.astype(dtype)
    if zero := layer.x_zero + 128 * (layer.x.dtype == np.int8 and arithmetic.factor == u8):
        initial -= weights.reshape(len(weights), -1).sum(1, dtype) * dtype.type(zero)
    return initial


def _panels(
    runs: Array, initial: Array, blocks: list[tuple[int, int]], arithmetic: Arithmetic
) -> Array:
    """The bytes that each block reads, in order: its initial sums, then [units, channels]."""
    tile, terms = arithmetic.tile, UNIT_BYTES // arithmetic.factor.size
    lanes = np.minimum(np.arange(tile.vectors * tile.lanes), tile.width - 1)
    channels = np.array([first for _, first in blocks])[:, None] + lanes
    flat = np.ascontiguousarray(runs.reshape(len(runs), -1), _dtype(arithmetic.weight))
    units = flat.view(f"u{terms * arithmetic.weight.size}")
    head = initial[channels].view(units.dtype).reshape(len(blocks), -1, len(lanes))
    panels = np.empty((len(blocks), head.shape[1] + units.shape[1], len(lanes)), units.dtype)
    np.concatenate([head, units[channels].swapaxes(1, 2)], 1, out=panels)
    return panels.reshape(len(blocks), -1).view(np.uint8)


def _extended(array: Array, axis: int, size: int) -> Array:
    """With zeros at the end of an axis."""
    if array.shape[axis] == size:
        return array
    longer = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    longer[tuple(map(slice, array.shape))] = array
    return longer


def _dtype(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{type.kind}{type.size}")
