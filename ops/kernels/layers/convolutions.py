"""From a convolution's weights and sizes to a launch, at bind time."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f32, i8, i16, i32, i64, u8
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.layers import packing
from onnx_ferry.ops.kernels.layers.geometry import Geometry, Pair
from onnx_ferry.ops.kernels.layers.tiling import (
    MOST_PATCH_BYTES,
    WIDEST_BLOCK,
    block_starts,
    block_steps,
    by_lane,
    choose_patch,
    choose_tile,
    lanes_for,
)
from onnx_ferry.ops.kernels.layers.variants import (
    CONVOLUTION,
    MOST_PATCH_PIXELS,
    UNIT_BYTES,
    Arithmetic,
    Epilogue,
    Patching,
    byte_offset,
    needs_parts,
    parameters,
    with_tiles,
)

_FEW_PIXELS: Final = 64
MANY_WEIGHTS: Final = 1 << 16
"""For few pixels, many weights cost more to fetch than to widen. They are prefetched."""
_PAIR_SPEEDS: Final = (0.97, 1.3, 1.5)
"""Of int16 factors, and of bytes with 1 or 2 `pair_units`."""
_SAMPLED_BLOCKS: Final = 4
_MOST_PHASES: Final = 1024
_SPARSE_ROWS: Final = 4
"""From this dilation on, a job is one row of the output, and its patch skips the rows between.
So does that of a depthwise layer with one row of output."""


@dataclass(frozen=True)
class Convolution:
    """`y = bias + the sum of (x - x_zero) * (weights - weight_zero)` over each window."""

    x: TensorType
    weights: Array
    """[outputs, height, width, channels / groups]."""
    window: Geometry
    groups: int = 1
    bias: Array | None = None
    x_zero: int | None = 0
    """With None, the kernel's second input fills the padding, and nothing is subtracted."""
    weight_zero: int = 0
    phases: tuple[Pair, ...] = ((0, 0),)
    """With a `spread`, the weights are those of each pixel of it in turn, and this is where in the
    window they start."""
    has_wide_sums: bool = False
    """Whether integer sums may outgrow int32 without wrapping around."""

    @property
    def outputs(self) -> int:
        return len(self.weights) // len(self.phases)

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[-1] == 1

    @property
    def fits(self) -> bool:
        """Whether a patch can hold a window."""
        channels = WIDEST_BLOCK if self.is_depthwise else self.weights.shape[-1]
        factor_bytes = UNIT_BYTES if self.is_depthwise or self.x.dtype.kind == "f" else 2
        (rows, columns), is_sparse = self.window.spans, self.window.dilations[0] >= _SPARSE_ROWS
        rows = self.window.kernel[0] if is_sparse else rows
        return rows * columns * channels * factor_bytes <= MOST_PATCH_BYTES

    @property
    def work(self) -> int:
        batch, windows = self.window.likely_windows(self.x)
        return batch * math.prod(windows) * self.weights.size

    @property
    def held_as(self) -> Type:
        return f32 if self.x.dtype.kind == "f" else i64 if self.has_wide_sums else i32

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        """With the constant inputs that follow the image."""
        window, weights = self.window, packing.centred(self.weights, self.weight_zero)
        windows = window.likely_windows(self.x)[1]
        if self._has_any_rows:
            windows = 1, MOST_PATCH_PIXELS
        arithmetic = self._arithmetic(weights, math.prod(windows))
        tile, terms = arithmetic.tile, UNIT_BYTES // arithmetic.factor.size
        is_sparse = window.dilations[0] >= _SPARSE_ROWS or (self.is_depthwise and windows[0] == 1)
        in_place = not is_sparse and self._needs_no_patch(arithmetic)
        if self.is_depthwise:
            channels, row_step = terms * tile.vectors * tile.lanes, terms * window.dilations[0]
            row_step = row_step if is_sparse else math.gcd(window.strides[0], row_step)
            runs, places = packing.depthwise_runs(weights, window, terms, row_step, channels)
        else:
            channels, row_step = weights.shape[-1], window.dilations[0] if is_sparse else 1
            runs, places = packing.dense_runs(
                weights, window, arithmetic.step_terms, row_step, arithmetic.sums == i64
            )
        firsts, blocks = self._blocks(tile.width)

        window_rows, run_units = places[-1][0] + max(self.phases)[0] + 1, runs.shape[2] // terms
        pixel_bytes = channels * arithmetic.factor.size
        pixel_steps = block_steps(tile, 1, len(places) * run_units)
        sharing = 1 if self.is_depthwise else len(blocks) // self.groups
        height, width = choose_patch(
            (1, windows[1]) if is_sparse else windows,
            (window.strides[0] // row_step, window.strides[1]),
            (window_rows, window.spans[1]),
            pixel_bytes,
            tile.rows,
            0 if in_place else pixel_bytes / tile.lanes / (sharing * pixel_steps),
        )
        settings = parameters(
            CONVOLUTION,
            epilogue,
            **window.settings(),
            rank=0 if window.is_pointwise else len(self.x.shape or ()),
            channels=self.groups * weights.shape[-1],
            outputs=self.outputs,
            fill=self.x_zero or 0,
            patch_height=height,
            patch_width=width,
            patch_channels=channels,
            row_step=row_step,
            pair_step=window.dilations[0],
            window_rows=window_rows,
            run_units=run_units,
            tile_rows=tile.rows,
            pixel_steps=pixel_steps,
        )
        source = Type.of(self.x.dtype)
        zero = (self.x_zero or 0) + byte_offset(source, arithmetic.factor)
        bias = None if self.bias is None else np.tile(self.bias, len(self.phases))
        initial = packing.initial_sums(weights, bias, zero, arithmetic.sums)
        depthwise, is_fed = tile if self.is_depthwise else None, self.x_zero is None
        variant = Patching(source, arithmetic.factor, depthwise, in_place, window.spread, is_fed)
        tables = [np.array(table, np.int64) for table in (blocks, places)]
        panels = packing.panels(runs, initial, firsts, arithmetic)
        kernel = launch("layers.convolve", (variant,), *settings)
        return with_tiles(kernel, [arithmetic], epilogue), [panels, *tables]

    @property
    def _side_by_side(self) -> int:
        """How many outputs may share a block."""
        return self.outputs if self.is_depthwise else self.outputs // self.groups

    @property
    def _has_any_rows(self) -> bool:
        """Whether it is a matrix product for one row or for thousands."""
        return self.window.is_pointwise and self.x.size is None and len(self.x.shape or ()) < 4

    def _needs_no_patch(self, arithmetic: Arithmetic) -> bool:
        """Whether the image holds the factors as they are, and no step reads beyond its run."""
        source, is_whole = Type.of(self.x.dtype), self.groups == 1 and not self.window.is_padded
        has_whole_steps = source.size == 1 and self.weights.shape[-1] % arithmetic.step_terms == 0
        is_exact = arithmetic.loaded_units == arithmetic.step_units and not self.has_wide_sums
        is_ready = source == arithmetic.factor and (source == f32 or has_whole_steps)
        return is_whole and is_exact and is_ready

    def _arithmetic(self, weights: Array, pixels: int) -> Arithmetic:
        sums, depthwise, isa = self.held_as, self.is_depthwise, target().isa
        factor = weight = f32 if sums == f32 else i16
        lanes, units, is_large = lanes_for(self._side_by_side), 0, weights.size >= MANY_WEIGHTS
        has_bytes = self.x.dtype.itemsize == self.weights.itemsize == 1
        dot = isa.dot_product(1, lanes)
        if has_bytes and dot and (dot.suits_depthwise or not depthwise):
            factor, weight = dot.factor, dot.weight
        elif weights.dtype == np.int8 and not depthwise:
            if has_bytes and isa.pair_product(lanes) and (units := self._pair_units(weights)):
                factor, weight = u8, i8
            elif is_large and (pixels <= _FEW_PIXELS or self._has_any_rows):
                weight = i8
        tile = choose_tile(self._side_by_side, pixels, sums == f32, depthwise, units > 0)
        in_parts, prefetches = needs_parts(sums, weights[0].size), is_large and not depthwise
        options = in_parts, units, prefetches, self._has_any_rows, weights.itemsize > weight.size
        arithmetic = Arithmetic(factor, weight, sums, tile, depthwise, *options)
        return arithmetic if depthwise else by_lane(arithmetic, self._run_units(factor))

    def _run_units(self, factor: Type) -> int:
        """Of integers perhaps one more, since a unit of zeros costs less than short steps."""
        terms = UNIT_BYTES // factor.size
        runs, _ = packing.dense_runs(self.weights[:1], self.window, terms, 1, self.has_wide_sums)
        units = int(runs.shape[2]) // terms
        return units + units % 2 if factor != f32 and units > 1 and units % 3 else units

    def _pair_units(self, weights: Array) -> int:
        """How many a step should add up in int16, by a sample of the outputs; or 0."""
        if self.has_wide_sums:
            return 0
        width = min(2 * lanes_for(self._side_by_side), self._side_by_side)
        sample = weights[: len(weights) // width * width].reshape(-1, width, *weights.shape[1:])
        sample = sample[:: -(-len(sample) // _SAMPLED_BLOCKS)].reshape(-1, *weights.shape[1:])

        def cost(units: int) -> float:
            runs, _ = packing.dense_runs(sample, self.window, 4 * units or 2, 1, False)
            if not units:
                return runs.size / _PAIR_SPEEDS[0]
            steps = runs.reshape(-1, width, runs[0].size // (4 * units), units, 4)
            steps = np.moveaxis(steps, 1, 3).reshape(-1, units, 4 * width)
            return runs.size * float(packing.shares(steps).mean()) / _PAIR_SPEEDS[units]

        return min(range(len(_PAIR_SPEEDS)), key=cost)

    def _blocks(self, width: int) -> tuple[list[int], list[list[int]]]:
        """Each block's first row of weights, and its `BLOCK`."""
        firsts, blocks, count = [], [], self._side_by_side
        for phase, (row, column) in enumerate(self.phases):
            y, x = divmod(phase, self.window.spread[1])
            for group in range(self.outputs // count):
                for start in block_starts(count, width):
                    channel = start if self.is_depthwise else group * self.weights.shape[-1]
                    firsts.append(phase * self.outputs + group * count + start)
                    blocks.append([channel, group * count + start, row, column, y, x])
        return firsts, blocks


def transposed(layer: Convolution) -> Convolution | None:
    """What computes the transpose of `layer`, whose pads are then cut off the result.

    The pixels that lie alike between strides are a plain convolution. None unless there are as many
    of each kind.
    """
    window, taps, shifts, margins = layer.window, [], [], []
    if math.prod(window.strides) > _MOST_PHASES:
        return None
    for size, stride, before, after in zip(
        window.kernel, window.strides, window.before, window.after, strict=True
    ):
        extra, rest = divmod(size - before - after, stride)
        if rest or (size % stride and layer.x.dtype.kind == "f"):  # Zero times infinity is NaN.
            return None
        count, phases = -(-size // stride), np.arange(stride)[:, None] + before
        taps.append(np.minimum(phases % stride + stride * np.arange(count)[::-1], size))
        shifts.append((phases[:, 0] // stride - before // stride).tolist())
        span, first = count + shifts[-1][-1], count - 1 - before // stride
        margins.append((span, first, extra - 2 + span - first))
    padded = np.pad(
        layer.weights, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=layer.weight_zero
    )
    weights = padded[:, taps[0][:, None, :, None], taps[1][None, :, None, :]]
    weights = np.moveaxis(weights, 0, 2).reshape(-1, *weights.shape[3:])
    spans, befores, afters = zip(*margins, strict=True)
    plain = Geometry(spans, before=befores, after=afters, spread=window.strides)
    return replace(layer, weights=weights, window=plain, phases=tuple(itertools.product(*shifts)))
