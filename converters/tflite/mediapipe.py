"""Rules for MediaPipe's custom layers."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import nhwc, reductions
from onnx_ferry.converters.common.operands import Int, quotient, sizes_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite.operands import activated
from onnx_ferry.converters.tflite.schema import Geometry
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Convolution2DTransposeBias")
def transposed_convolution(x: Value, weights: Value, bias: Value, *, geometry: Geometry) -> Value:
    weights = x.builder.op.Transpose(weights, perm=[3, 1, 2, 0])
    return nhwc.transposed_convolution(x, weights, bias, **geometry)


@RULES.add("MaxPoolingWithArgmax2D")
def pool_with_positions(
    context: Context, x: Value, *, geometry: Geometry, activation: str
) -> Sequence[Value]:
    """The maxima, and where the first of each lies in its window, as a float with 0.1 added."""
    (batch, *image, channels), window = _sizes(x, geometry)
    same = geometry["padding"] == "same"
    counts = [quotient(n + (span - 1) * same, span) for n, span in zip(image, window, strict=True)]
    excess = [count * span - size for count, span, size in zip(counts, window, image, strict=True)]
    before = [quotient(amount, 2) if same else 0 for amount in excess]
    after = [amount - start for amount, start in zip(excess, before, strict=True)]
    x = context.op.Pad(x, context.builder.vector(0, *before, 0, 0, *after, 0), -np.inf)
    cells = x.reshape([batch * counts[0], window[0], counts[1], window[1] * channels])
    cells = context.op.Transpose(cells, perm=[0, 2, 1, 3])
    cells = cells.reshape([batch, counts[0] * counts[1], window[0] * window[1], channels])
    positions = reductions.arg_extreme(cells, "Max", 2).astype(np.float32) + 0.1
    maxima = activated(reductions.reduce(cells, "Max", [2]), activation)
    return [y.reshape([batch, *counts, channels]) for y in (maxima, positions)]


@RULES.add("MaxUnpooling2D")
def unpool(context: Context, x: Value, positions: Value, *, geometry: Geometry) -> Value:
    """In four axes: the image's rows, a window's rows, the image's columns, and all the rest."""
    (batch, rows, columns, channels), (height, width) = _sizes(x, geometry)
    op = context.op
    places = op.Range(0, height * width, 1).astype(np.int32).reshape([height, width, 1])
    places = op.Expand(places, context.builder.vector(height, width, channels))
    x, positions = (
        op.Tile(item.reshape([batch * rows, 1, columns, channels]), [1, 1, 1, width])
        for item in (x, positions.astype(np.int32))
    )
    cells = op.Where(positions == places.reshape([height, 1, width * channels]), x, 0)
    return cells.reshape([batch, rows * height, columns * width, channels])


def _sizes(x: Value, geometry: Geometry) -> tuple[list[Int], list[int]]:
    """The sizes of `x` and of the window."""
    window = geometry["kernel"]
    if x.ndim != 4 or min(window) < 1 or window != geometry["strides"]:
        raise FerryError(f"needs rank 4 and strides that equal the window {window}, got {x.type}")
    return sizes_of(x), window
