"""Convolutions, products and pools. Each works channels last, between transposes that cancel."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, MOST_AXES, Instruction, builtin
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axes_size, axis_size
from onnx_ferry.graphs.decompositions.products import as_matrices
from onnx_ferry.graphs.decompositions.steps import sliced, transposed
from onnx_ferry.graphs.decompositions.windows import (
    Axis,
    average_by_taps,
    by_taps,
    untransposed,
    with_counted_padding,
)
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.flattening import in_stored_order
from onnx_ferry.graphs.rewriting.inspection import integers, permutation_of
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.qdq import is_weight
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.ranks import literal_shape
from onnx_ferry.graphs.types.permutations import inverse, with_last
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, Dim, TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.windows import channels_first, channels_last

ARRANGE, SELECT = Lowerings(), Lowerings()

BIAS_POSITIONS = {
    **dict.fromkeys(("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), 2),
    "TRANSPOSE_CONV": 3,
}


@ARRANGE.add("Conv")
def convolution(
    node: Node, x: Value, weights: Value, bias: Value | None = None, *, group: int
) -> Value:
    windows = _Windows.of(node, weights.static_shape[2:])
    return channels_first(_convolve(channels_last(x), channels_last(weights), bias, windows, group))


class _Windows:
    """Where a layer's windows lie. For a symbolic size, its axis only lends the attributes."""

    def __init__(self, axes: Sequence[Axis], counts: Sequence[Dim], is_same: bool | None = None):
        self.axes, self.counts = list(axes), list(counts)
        self.is_same = all(map(_is_same, axes)) if is_same is None else is_same

    @classmethod
    def of(cls, node: Node, kernel: Sequence[int]) -> "_Windows":
        settings, counts = node.attributes, node.output.shape[2:]
        if static(node.operands[0].shape[2:]) is not None:
            return cls(node.window_axes(), counts)
        if settings["auto_pad"] == "SAME_LOWER":
            raise FerryError(
                f"its padding needs a fixed shape, but {node.operands[0].type} is none"
            )
        axes = Axis.all_of(
            {**settings, "auto_pad": ""}, [1] * len(kernel), kernel, [1] * len(kernel)
        )
        behind = (settings.get("pads") or [0] * 2 * len(kernel))[len(kernel) :]
        if settings.get("ceil_mode"):  # A last window counts if it starts in the image.
            behind = [
                min(end + x.stride - 1, (x.kernel - 1) * x.dilation)
                for x, end in zip(axes, behind, strict=True)
            ]
        axes = [
            replace(x, size=x.size + x.after - end) for x, end in zip(axes, behind, strict=True)
        ]
        centred = all(x.size == x.stride == 1 and _is_same(x) for x in axes)
        return cls(axes, counts, centred or settings["auto_pad"] == "SAME_UPPER")

    @property
    def is_padded(self) -> bool:
        return any(any(axis.pads) for axis in self.axes)

    def in_one_row(self) -> "_Windows":
        return _Windows([Axis(), *self.axes], [1, *self.counts], self.is_same)

    def padded(self, x: Value, fill: float | None = None) -> Value:
        """`x`, with whatever padding the operator doesn't add by itself."""
        if self.is_same or not self.is_padded:
            return x
        amounts = np.pad(np.transpose([axis.pads for axis in self.axes]), [(0, 0), (1, 1)])
        return x.builder.op.Pad(x, amounts.ravel(), fill)

    def geometry(self, *names: str) -> dict[str, Any]:
        sizes = {
            "strides": [axis.stride for axis in self.axes],
            "dilations": [axis.dilation for axis in self.axes],
            "kernel": [axis.kernel for axis in self.axes],
        }
        padding = "same" if self.is_same else "valid"
        return {"padding": padding, **{name: sizes[name] for name in ("strides", *names)}}

    def result(self, x: Value, channels: Dim) -> TensorType:
        return TensorType(x.dtype, (x.shape[0], *self.counts, channels))


def _is_same(axis: Axis) -> bool:
    total = max(axis.before + axis.after, 0)
    return axis.count == -(-axis.size // axis.stride) and axis.before == total // 2


def _convolve(
    x: Value, weights: Value, bias: Value | None, windows: _Windows, groups: int
) -> Value:
    """The weights are [outputs, *kernel, inputs / groups]."""
    op, (outputs, *kernel, inputs) = x.builder.op, weights.static_shape
    if len(kernel) == 1:
        x, weights = op.Unsqueeze(x, [1]), op.Unsqueeze(weights, [1])
        return op.Squeeze(_convolve(x, weights, bias, windows.in_one_row(), groups), [1])
    if len(kernel) > 3:
        raise FerryError(f"TensorFlow Lite convolves images of up to 3 axes, got {len(kernel)}")
    bias = x.builder.constant(np.zeros(outputs, x.dtype)) if bias is None else bias
    if len(kernel) == 3 and groups > 1:
        parts = zip(
            op.Split(x, [inputs] * groups, axis=-1, outputs=groups),
            *(op.Split(item, num_outputs=groups, outputs=groups) for item in (weights, bias)),
            strict=True,
        )
        return op.Concat(*(_convolve(a, w, b, windows, 1) for a, w, b in parts), axis=-1)
    name, options = "CONV_2D", {}
    if len(kernel) == 3:
        name, weights = "CONV_3D", transposed(weights, [1, 2, 3, 4, 0])
    elif groups > 1 and inputs == 1:
        name, weights = "DEPTHWISE_CONV_2D", transposed(weights, [3, 1, 2, 0])
        options = {"multiplier": outputs // groups}
    x = windows.padded(x.builder.refine(x, (*x.shape[:-1], inputs * groups)))
    result, geometry = windows.result(x, outputs), windows.geometry("dilations")
    return builtin(name, x, weights, bias, result=result, geometry=geometry, **options)


@ARRANGE.add("ConvTranspose")
def transposed_convolution(
    node: Node, x: Value, weights: Value, bias: Value | None = None, *, group: int
) -> Value:
    op, settings, (inputs, _, *kernel) = node.op, node.attributes, weights.static_shape
    if group > 1 or len(kernel) > 2 or max(settings.get("dilations", [1])) > 1:
        grouped = weights.reshape([group, inputs // group, -1, math.prod(kernel)])
        weights = transposed(grouped, [0, 2, 3, 1]).reshape([-1, *kernel, inputs // group])
        x, weights, plain = untransposed(channels_last(x), weights, node.window_axes())
        windows = _Windows(plain, node.output.shape[2:])
        if any(axis.after <= -axis.stride for axis in plain):
            for index, axis in enumerate(plain, 1):
                x = sliced(x, index, 0, axis.size + min(axis.after, 0))
            windows = _Windows(
                [replace(a, size=a.size + min(a.after, 0)) for a in plain], windows.counts
            )
        return channels_first(_convolve(x, weights, bias, windows, group))
    if static(x.shape[2:]) is not None:
        axes = node.window_axes()
    elif settings["auto_pad"].startswith("SAME") or "output_shape" in settings:
        raise FerryError(f"its padding needs a fixed shape, but {x.type} is none")
    else:  # What is cut off doesn't depend on the size.
        one = op.ConvTranspose(
            op.Expand(np.float32(0), [1, inputs, *[64] * len(kernel)]), weights, **settings
        )
        axes = Axis.of_transposed(settings, [64] * len(kernel), kernel, one.static_shape[2:])
    x, weights = channels_last(x), transposed(weights, [1, *range(2, weights.ndim), 0])
    if len(kernel) == 2:
        return channels_first(_spread(x, weights, bias, axes))
    y = _spread(op.Unsqueeze(x, [1]), op.Unsqueeze(weights, [1]), bias, [Axis(), *axes])
    return channels_first(op.Squeeze(y, [1]))


def _spread(x: Value, weights: Value, bias: Value | None, axes: Sequence[Axis]) -> Value:
    """SAME cuts evenly, and gives the size times the stride. Anything else is cut from VALID."""
    builder, outputs = x.builder, weights.static_shape[0]
    is_same = all(
        axis.count == axis.size * axis.stride and axis.before == max(sum(axis.cuts), 0) // 2
        for axis in axes
    )
    if not is_same and any(axis.cuts[1] <= -axis.stride for axis in axes):
        raise FerryError("its result reaches a whole stride beyond the last pixel")
    cuts = [(0, 0) if is_same else (axis.before, max(axis.cuts[1], 0)) for axis in axes]
    sizes = [
        (axis_size(x, index) - axis.size) * axis.stride + (axis.count + sum(cut))
        for index, (axis, cut) in enumerate(zip(axes, cuts, strict=True), 1)
    ]
    shape = builder.vector(axis_size(x, 0), *sizes, outputs).astype(INT32)
    known = [None if size.constant is None else int(size.constant) for size in sizes]
    y = builtin(
        "TRANSPOSE_CONV",
        shape,
        weights,
        x,
        *([] if bias is None else [bias]),
        result=TensorType(x.dtype, (x.shape[0], *known, outputs)),
        geometry={"padding": "same" if is_same else "valid", "strides": [a.stride for a in axes]},
    )
    return y[:, *(slice(before or None, -after or None) for before, after in cuts)]


@ARRANGE.add("MatMul")
def product(node: Node, a: Value, b: Value) -> Value | None:
    """With weights it is a dense layer."""
    if a.dtype not in FLOATS:
        return None
    op = node.op
    if 0 in (*a.shape[-1:], *b.shape[-2:][:1]):
        return op.Expand(np.float32(0), node.output.static_shape)
    if a.ndim == 1 or b.ndim == 1:
        dropped = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
        return op.Squeeze(op.MatMul(*as_matrices(a, b)), dropped)
    if b.ndim > 2 or not is_weight(b):
        return None
    a, b = in_stored_order(node, a, b)
    weights, bias = transposed(b, [1, 0]), np.zeros(b.static_shape[1], a.dtype)

    def dense(rows: Value) -> Value:
        result = TensorType(a.dtype, (*rows.shape[:-1], len(bias)))
        return builtin(
            "FULLY_CONNECTED", rows, weights, bias, result=result, keep_dims=rows.ndim > 2
        )

    return _on_rows(dense, a if a.ndim == node.output.ndim else op.Flatten(a))


def _on_rows(layer: Callable[[Value], Value], x: Value) -> Value:
    """For a layer that works along the last axis, however many others there are."""
    if (
        x.ndim <= MOST_AXES
        or (outer := literal_shape(x.shape[:-1])) is None
        or not isinstance(x.shape[-1], int)
    ):
        return layer(x)
    y = layer(x.reshape([-1, x.shape[-1]]))
    return y.reshape([*outer, axis_size(y, 1)])


@SELECT.add("MatMul")
def batched_product(node: Node, a: Value, b: Value) -> Value:
    if max(a.ndim, b.ndim) > 5:
        raise FerryError(f"TensorFlow Lite multiplies at most 5 axes, got {a.type} and {b.type}")
    (a, transpose_a), (b, transpose_b) = map(_unswapped, (a, b))
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return builtin("BATCH_MATMUL", a, b, result=node.output.type, **options)


def _unswapped(x: Value) -> tuple[Value, bool]:
    """Matrices without the transposition that gives them, and whether there was one."""
    step, swap = (
        Instruction.giving_only(x, "TRANSPOSE"),
        [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2],
    )
    if step and integers(step.inputs[1].ir) == swap:
        return step.inputs[0], True
    return x, False


def with_bias(sums: Value, bias: Value) -> Value | None:
    """`sums` plus a vector of weights, if the layer that gives them can take that as its bias."""
    layer = Instruction.giving_only(sums, *BIAS_POSITIONS)
    if layer is None or layer.activation != "none" or not is_weight(bias):
        return None
    operands, own = (layer.inputs[: (at := BIAS_POSITIONS[layer.name])], layer.inputs[at:])
    if bias.shape[-1:] != (bias.type.size,) or bias.type.size != sums.shape[-1]:
        return None
    if all(x.constant is not None and not x.constant.any() for x in own):
        return layer.again(*operands, bias.reshape([-1]) if bias.ndim > 1 else bias)
    is_known = own[0].constant is not None and bias.constant is not None
    return layer.again(*operands, own[0] + bias.reshape([-1])) if is_known else None


@ARRANGE.add("MaxPool")
def max_pool(node: Node, x: Value, *, kernel_shape: Sequence[int]) -> Sequence[Value | None]:
    if any(y.ir.uses() or y.ir.is_graph_output() for y in node.outputs[1:]):
        raise FerryError("TensorFlow Lite's pool gives no indices")
    windows, image = _Windows.of(node, kernel_shape), channels_last(x)
    fill = None if range_of(x).low >= 0 else -math.inf  # Delegates pad only with zeros.
    if any(axis.dilation > 1 for axis in windows.axes):
        y = by_taps(node.op.Max, image, node.window_axes(), -math.inf)
    else:
        y = _pool("MAX_POOL_2D", image, windows, fill)
    return [channels_first(y), None][: len(node.outputs)]


@ARRANGE.add("AveragePool")
def average_pool(node: Node, x: Value, *, kernel_shape: Sequence[int]) -> Value:
    windows, image = _Windows.of(node, kernel_shape), channels_last(x)
    if static(x.shape[2:]) is None:
        return channels_first(_average_of_any_size(image, windows, node.attributes))
    image, axes = with_counted_padding(image, windows.axes, node.attributes)
    windows = _Windows(axes, windows.counts)
    if any(axis.dilation > 1 for axis in windows.axes):
        return channels_first(average_by_taps(image, windows.axes))
    y = _pool("AVERAGE_POOL_2D", image, windows)
    if windows.is_padded and not windows.is_same:  # The zeros have counted, and must not.
        shares = functools.reduce(np.multiply.outer, map(_shares_inside, windows.axes))
        y *= (1 / shares[..., None]).astype(y.dtype)
    return channels_first(y)


def _average_of_any_size(x: Value, windows: _Windows, settings: Mapping[str, Any]) -> Value:
    """Zeros that must not count are made up for by the average of ones."""
    op, counts_pads = x.builder.op, settings["count_include_pad"]
    is_automatic = settings["auto_pad"] == "SAME_UPPER"
    if (counts_pads and is_automatic) or any(axis.dilation > 1 for axis in windows.axes):
        raise FerryError(f"its windows need a fixed shape, but {x.type} is none")
    pads = np.transpose([axis.pads for axis in windows.axes]).ravel()
    counted = np.minimum(pads, settings.get("pads", 0)) * counts_pads
    windows.is_same &= not counts_pads
    y = _pool("AVERAGE_POOL_2D", x, windows)
    if windows.is_same or (pads == counted).all():
        return y
    sizes = op.Shape(x, start=1, end=-1) + counted.reshape(2, -1).sum(0)
    ones = op.Expand(np.float32(1), x.builder.vector(1, sizes, 1))
    ones = op.Pad(ones, np.pad((pads - counted).reshape(2, -1), [(0, 0), (1, 1)]).ravel())
    unpadded = [replace(axis, size=axis.kernel, count=1, before=0) for axis in windows.axes]
    return y / _pool("AVERAGE_POOL_2D", ones, _Windows(unpadded, windows.counts, is_same=False))


def _shares_inside(axis: Axis) -> Array:
    starts = np.arange(axis.count) * axis.stride - axis.before
    inside: Array = np.minimum(starts + axis.kernel, axis.size) - np.maximum(starts, 0)
    return inside / axis.kernel


def _pool(name: str, x: Value, windows: _Windows, fill: float | None = None) -> Value:
    op, axes = x.builder.op, windows.axes
    if len(axes) == 1:
        return op.Squeeze(_pool(name, op.Unsqueeze(x, [1]), windows.in_one_row(), fill), [1])
    if len(axes) > 2:  # Frame by frame, and then across the frames.
        counts, frames = windows.counts, x.reshape([axes_size(x, 0, 2), op.Shape(x, start=2)])
        y = _pool(name, frames, _Windows(axes[1:], counts[1:], windows.is_same), fill)
        rows = y.reshape([op.Shape(x, end=2), axes_size(y, 1, -1), axis_size(y, -1)])
        across = _Windows([axes[0], Axis()], [counts[0], rows.shape[2]], windows.is_same)
        rows = _pool(name, rows, across, fill)
        return rows.reshape([op.Shape(rows, end=2), op.Shape(y, start=1)])
    result, geometry = windows.result(x, x.shape[-1]), windows.geometry("kernel")
    return builtin(name, windows.padded(x, fill), result=result, geometry=geometry)


@ARRANGE.add("Softmax", "LogSoftmax")
def softmax(node: Node, x: Value, *, axis: int) -> Value:
    order = with_last(axis, x.ndim)
    name = "SOFTMAX" if node.op_type == "Softmax" else "LOG_SOFTMAX"
    return transposed(
        _on_rows(functools.partial(builtin, name, beta=1), transposed(x, order)), inverse(order)
    )


@ARRANGE.add("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, *image = node.output.shape
    x = channels_last(x) if mode == "DCR" else _depth_first(node, x, blocksize**2)
    name = "DEPTH_TO_SPACE" if node.op_type == "DepthToSpace" else "SPACE_TO_DEPTH"
    result = TensorType(x.dtype, (batch, *image, channels))
    return channels_first(builtin(name, x, result=result, block=blocksize))


def _depth_first(node: Node, x: Value, area: int) -> Value:
    """Channels last, and ordered by place in the block. A layer before can do that for nothing."""
    op, step = node.op, node.producer(x)
    if not isinstance(count := x.shape[1], int):
        raise FerryError(f"needs a fixed shape, but {x.type} is none")
    if step and permutation_of(step.ir) == (0, 3, 1, 2) and len(x.ir.uses()) == 1:
        layer = Instruction.giving_only(step.operands[0], "CONV_2D")
        if layer and layer.inputs[0].shape[3] == layer.inputs[1].shape[3]:
            order = np.arange(count).reshape(-1, area).T.ravel()
            return layer.again(layer.inputs[0], *(op.Gather(w, order) for w in layer.inputs[1:]))
    image = channels_last(x)
    return transposed(image.reshape([-1, count // area, area]), [0, 2, 1]).reshape(op.Shape(image))
