"""Which convolutions are faster in Winograd's form, and their launches, at bind time."""

import math
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f32, i16
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.layers import packing
from onnx_ferry.ops.kernels.layers.convolutions import MANY_WEIGHTS, Convolution
from onnx_ferry.ops.kernels.layers.geometry import Geometry
from onnx_ferry.ops.kernels.layers.tiling import (
    MOST_PATCH_BYTES,
    block_starts,
    by_lane,
    choose_tile,
    lanes_for,
)
from onnx_ferry.ops.kernels.layers.variants import (
    MOST_PATCH_PIXELS,
    UNIT_BYTES,
    Arithmetic,
    Epilogue,
    needs_parts,
    parameters,
    unchanged,
    with_tiles,
)
from onnx_ferry.ops.kernels.layers.winograd_forms import FORMS, GAIN_BITS, WINOGRAD, on_both_axes

_LEAST_CHANNELS: Final = 16
_LEAST_SQUARES: Final = 12
"""With fewer, fetching the larger weights takes longer than the products that they save."""
_JOB_SQUARES: Final = 24
_MOST_WEIGHT_BYTES: Final = 1 << 24
_TRANSFORMS: Final = 1.4
"""What all steps cost, over the products alone."""


@dataclass(frozen=True)
class Winograd(Convolution):
    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        return _launch(self, epilogue)


def fastest(layer: Convolution) -> Convolution:
    return Winograd(**vars(layer)) if _pays(layer) else layer


def _pays(layer: Convolution) -> bool:
    """In integers it is exact, but multiplies int16, which only AVX2 and the like do as fast."""
    window, isa, channels = layer.window, target().isa, layer.weights.shape[-1]
    is_plain = window.strides == window.dilations == window.spread == (1, 1) and layer.groups == 1
    if not is_plain or window.kernel != (3, 3) or min(layer.outputs, channels) < _LEAST_CHANNELS:
        return False
    if layer.held_as not in FORMS or layer.x_zero is None:
        return False
    form, (batch, image) = FORMS[layer.held_as], window.likely_windows(layer.x)
    squares = batch * math.prod(-(-size // form.size) for size in image)
    if squares < _LEAST_SQUARES or squares * form.points * _TRANSFORMS > 9 * batch * math.prod(
        image
    ):
        return False
    if layer.weights.size // 9 * form.points * _factor(layer).size > _MOST_WEIGHT_BYTES:
        return False
    if layer.held_as == f32:
        return bool(np.abs(layer.weights).max() < np.finfo(np.float32).max / 4)
    lanes, weights = lanes_for(layer.outputs), packing.centred(layer.weights, layer.weight_zero)
    if isa.dot_product(1, lanes) or not isa.dot_product(2, lanes):
        return False
    gain = np.abs(weights.astype(np.int16)).sum((1, 2, 3)).max()
    has_bytes = layer.x.dtype.itemsize == weights.itemsize == 1
    return has_bytes and 255 * int(gain) < 2 ** (31 - GAIN_BITS)


def _factor(layer: Convolution) -> Type:
    return f32 if layer.held_as == f32 else i16


def _launch(layer: Convolution, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
    form, sums, factor = FORMS[layer.held_as], layer.held_as, _factor(layer)
    weights, (batch, image) = (
        packing.centred(layer.weights, layer.weight_zero),
        layer.window.likely_windows(layer.x),
    )
    outputs, _, _, channels = weights.shape
    squares = batch * math.prod(-(-size // form.size) for size in image)
    tile = choose_tile(outputs, min(squares, _JOB_SQUARES), sums == f32)
    options = needs_parts(sums, channels), 0, weights.size >= MANY_WEIGHTS, True
    arithmetic = Arithmetic(factor, factor, sums, tile, False, *options)

    taps = np.ascontiguousarray(
        weights.reshape(outputs, 9, -1).swapaxes(0, 1), f"{factor.kind}{factor.size}"
    )
    points = np.concatenate(on_both_axes(form.weights, [*taps]))[:, None, None]
    runs, _ = packing.dense_runs(points, Geometry(), arithmetic.step_terms, 1, False)
    starts, units = block_starts(outputs, tile.width), runs.shape[2] // arithmetic.step_terms
    arithmetic = by_lane(arithmetic, units)
    firsts = [point * outputs + start for point in range(form.points) for start in starts]
    bias = packing.initial_sums(weights, layer.bias, layer.x_zero or 0, sums)
    panels = packing.panels(runs, np.zeros(len(runs), bias.dtype), firsts, arithmetic)

    fitting = MOST_PATCH_BYTES // (form.points * UNIT_BYTES * (units + outputs))
    least = _JOB_SQUARES * (1 + (runs.nbytes > 2 * MOST_PATCH_BYTES))
    settings = parameters(
        WINOGRAD,
        epilogue,
        **layer.window.settings(),
        rank=4,
        channels=channels,
        outputs=outputs,
        fill=layer.x_zero or 0,
        job_squares=min(max(fitting, least), MOST_PATCH_PIXELS // 4),
        tile_rows=tile.rows,
        width=tile.width,
        units=units,
    )
    kernel = launch("layers.winograd", (Type.of(layer.x.dtype),), *settings)
    kernel = replace(
        kernel, callees=(launch("layers.winograd_sums", (sums, tile, epilogue)).kernel,)
    )
    return with_tiles(kernel, [arithmetic], unchanged(sums)), [
        panels,
        np.array(starts, np.int64),
        bias,
    ]
