"""Pools and resampling, of channels-first images whose batch axis may be missing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_ferry.converters.common.creation import fill
from onnx_ferry.converters.common.operands import Int, dim_of, is_number, size_of, sizes_of
from onnx_ferry.converters.common.reductions import arg_extreme, reduce
from onnx_ferry.converters.pytorch.elementwise import widened
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.decompositions.steps import along, positions
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


def _of_each_rank(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (1, 2, 3)]


def _batched(x: Value, rank: int, function: Callable[[Value], Value]) -> Value:
    return function(x) if x.ndim == rank + 2 else x.builder.op.Squeeze(function(x[None]), [0])


class _Windows:
    """Along one axis, each window's places as a row. A short one repeats its last place."""

    def __init__(self, axis: int, starts: Value, stops: Value, step: int = 1) -> None:
        op, self.axis = starts.builder.op, axis
        self.counts = (stops - starts + (step - 1)) / step
        taps = op.Range(0, op.ReduceMax(op.Concat(self.counts, [1], axis=0), keepdims=0), 1)
        self.is_inside = taps < self.counts[:, None]
        self.places = starts[:, None] + op.Min(taps, self.counts[:, None] - 1) * step

    @classmethod
    def adaptive(cls, x: Value, axis: int, count: Int) -> "_Windows":
        size, turns = size_of(x, axis), x.builder.op.Range(0, count, 1)
        return cls(axis, turns * size / count, ((turns + 1) * size + count - 1) / count)

    def of(self, x: Value) -> Value:
        """With the places of each window along a new axis, behind ours."""
        return x.builder.op.Gather(x, self.places, axis=self.axis)

    def means(self, x: Value) -> Value:
        is_inside = self.is_inside[(..., *[None] * (x.ndim - self.axis - 1))]
        sums = reduce(x.builder.op.Where(is_inside, self.of(x), 0), "Sum", [self.axis + 1])
        return sums / along(self.counts.astype(x.dtype), self.axis, x.ndim)


def _maxima(x: Value, windows: Sequence[_Windows]) -> tuple[Value, Value]:
    """With their places in the flat image: that of the first maximum, or else of the last NaN."""
    op, places, stride = x.builder.op, None, 1
    for window, size in reversed([(each, size_of(x, each.axis)) for each in windows]):
        axis, candidates = window.axis + 1, window.of(x)
        best = arg_extreme(candidates, "Max", axis, True)
        if x.dtype in FLOATS:
            last_nan = reduce(
                op.Where(candidates == candidates, -1, positions(candidates, axis)),
                "Max",
                [axis],
                True,
            )
            best = op.Where(last_nan < 0, best, last_nan)
        own = op.Expand(positions(x, window.axis) * stride, op.Shape(x))
        places = window.of(own if places is None else places + own)
        x, places = (
            op.Squeeze(op.GatherElements(y, best, axis=axis), [axis]) for y in (candidates, places)
        )
        stride *= size  # type: ignore[assignment]
    assert places is not None
    return x, places


def _even_windows(x: Value, output_size: Sequence[Int]) -> list[int] | None:
    """Their sizes, if they tile the image."""
    sizes, counts = static(x.shape[-len(output_size) :]), static([*map(dim_of, output_size)])
    if not sizes or not counts or not all(sizes + counts) or np.remainder(sizes, counts).any():
        return None
    return [size // count for size, count in zip(sizes, counts, strict=True)]


def _adaptive_windows(x: Value, output_size: Sequence[Int]) -> list[_Windows]:
    counts = enumerate(output_size, x.ndim - len(output_size))
    return [_Windows.adaptive(x, axis, count) for axis, count in counts]


@RULES.add(*_of_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"))
def adaptive_average_pool(x: Value, *, output_size: Sequence[Int]) -> Value:
    op, x, rank = x.builder.op, widened(x), len(output_size)
    if all(is_number(count, 1) for count in output_size):
        return _batched(x, rank, op.GlobalAveragePool)
    if kernel := _even_windows(x, output_size):
        return _batched(x, rank, lambda x: op.AveragePool(x, kernel_shape=kernel, strides=kernel))
    for windows in _adaptive_windows(x, output_size):
        x = windows.means(x)
    return x


@RULES.add(*_of_each_rank("adaptive_max_pool{}d"))
def adaptive_max_pool(context: Context, x: Value, *, output_size: Sequence[Int]) -> Any:
    windows = _adaptive_windows(x, output_size)
    places = _maxima(x, windows)[1]
    if kernel := _even_windows(x, output_size):
        ones = [1] * len(kernel)
        options = {"stride": kernel, "padding": [0] * len(ones), "dilation": ones}
        return max_pool(x, kernel_size=kernel, ceil_mode=False, **options), places
    for each in windows:
        x = reduce(each.of(x), "Max", [each.axis + 1], nan="propagate")
    return x, places


class _Sliding:
    """The windows of a pool along one axis."""

    def __init__(self, size: Int, span: int, stride: int, padding: int, ceil_mode: bool) -> None:
        self.size, self.span, self.stride, self.padding = size, span, stride, padding
        # A last window that hangs over must still start inside the image.
        self.overhang = min(stride - 1, span - padding - 1) if ceil_mode else 0
        if isinstance(size, int):
            self.overhang = max(self.overhang - (self._room(size) + self.overhang) % stride, 0)

    def _room(self, size: Any) -> Any:
        return size + 2 * self.padding - self.span

    def starts(self, x: Value) -> Value:
        stop = self._room(self.size) + self.overhang + 1
        return x.builder.op.Range(0, stop, self.stride) - self.padding


def _sliding(
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> tuple[list[_Sliding], dict[str, Any]]:
    """Each axis, and the attributes of a standard pool, with padding in place of `ceil_mode`."""
    rows = zip(
        sizes_of(x)[-len(kernel) :], kernel, stride or kernel, padding, dilation, strict=True
    )
    axes = [_Sliding(n, (k - 1) * d + 1, s, p, ceil_mode) for n, k, s, p, d in rows]
    pads = [*padding, *(axis.padding + axis.overhang for axis in axes)]
    return axes, {"kernel_shape": kernel, "strides": stride or kernel, "pads": pads}


def _sliding_windows(x: Value, axes: Sequence[_Sliding], dilation: Sequence[int]) -> list[_Windows]:
    op, windows = x.builder.op, []
    for axis, (each, step) in enumerate(zip(axes, dilation, strict=True), x.ndim - len(axes)):
        starts = each.starts(x)
        inside = op.Where(starts < 0, op.Mod(starts, step), starts)
        windows.append(_Windows(axis, inside, op.Min(starts + each.span, each.size), step))
    return windows


@RULES.add(*_of_each_rank("max_pool{}d"))
def max_pool(
    x: Value,
    *,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Value:
    axes, window = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode)
    if x.dtype == np.float64:  # The repair for NaN is made of float32.
        return _maxima(x, _sliding_windows(x, axes, dilation))[0]
    window |= {"dilations": dilation, "nan": "propagate" if x.dtype in FLOATS else None}
    return _batched(x, len(kernel_size), lambda x: x.builder.op.MaxPool(x, outputs=1, **window)[0])


@RULES.add(*_of_each_rank("max_pool{}d_with_indices"))
def max_pool_with_indices(
    x: Value,
    *,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> tuple[Value, Value]:
    axes, _ = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(x, _sliding_windows(x, axes, dilation))


@RULES.add(*_of_each_rank("avg_pool{}d"))
def average_pool(
    x: Value,
    *,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    op, rank = x.builder.op, len(kernel_size)
    axes, window = _sliding(x, kernel_size, stride, padding, [1] * rank, ceil_mode)
    window["count_include_pad"] = int(count_include_pad or bool(divisor_override))
    y = _batched(x, rank, lambda x: op.AveragePool(x, outputs=1, **window)[0])
    if divisor_override:
        return y * (math.prod(kernel_size) / divisor_override)
    for axis, each in enumerate(axes, -rank):
        if each.overhang and count_include_pad:  # What hangs over doesn't count.
            counted = op.Min(each.size + each.padding - each.starts(x), each.span)
            y *= along(each.span / counted.astype(x.dtype), axis, x.ndim)
    return y


@RULES.add("max_unpool2d", "max_unpool3d")
def max_unpool(x: Value, places: Value, *, output_size: Sequence[Int]) -> Value:
    builder, sizes, rank = x.builder, sizes_of(x), len(output_size)
    planes, area = sizes[:-rank], math.prod(sizes[-rank:])
    blank = fill(
        builder.vector(*planes, math.prod(output_size)), builder.constant(np.zeros((), x.dtype))
    )
    y = builder.op.ScatterElements(
        blank, *(z.reshape([*planes, area]) for z in (places, x)), axis=-1
    )
    return y.reshape([*planes, *output_size])
