"""Where a layer's windows lie on the image that it is given."""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.intrinsics import maximum
from onnx_ferry.ops.compiler.memory import Record
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import Call


@dataclass(frozen=True)
class Axis:
    size: Value
    span: Value
    stride: Value
    before: Value
    windows: Value

    def start(self, window: Value) -> Value:
        """A window's first pixel, which is negative in the padding."""
        return window * self.stride - self.before

    def reach(self, windows: Value) -> Value:
        """How many pixels so many windows in a row span."""
        return (windows - 1) * self.stride + self.span


def image_axes(call: Call, settings: Record, is_pool: bool = False) -> tuple[Value, Axis, Axis]:
    """The first input's batch, then its axes down and across, checked."""
    x, rank, channels = call.input(0), settings["rank"], settings["channels"]
    is_matrix = rank == 0
    fits = (x.rank == rank) & ~is_matrix | (x.rank > 0) & is_matrix
    call.require(fits, "expected {} axes, got {}", maximum(rank, 1), x.rank)
    call.require_equal(channels, x.shape[x.rank - 1], "expected {} channels, got {}")
    height = select(is_matrix, 1, x.size(1, x.rank - 2))
    width = x.size(select(is_matrix, 0, x.rank - 2), x.rank - 1)
    down, across = (_axis(call, settings, *x, is_pool) for x in (("y", height), ("x", width)))
    return select(is_matrix, 1, x.shape[0]), down, across


def _axis(call: Call, settings: Record, name: str, size: Value, is_pool: bool) -> Axis:
    span, stride = settings[f"span_{name}"], settings[f"stride_{name}"]
    span = select(span == 0, size, span)
    before = variable(settings[f"before_{name}"])
    padding = variable(before + settings[f"after_{name}"])
    with when(settings["same_padding"] != 0):
        padding.set(maximum(span - (size + stride - 1) % stride - 1, 0))
        before.set(padding >> 1)
    windows, fits = (size + padding - span) // stride + 1, size + padding >= span
    if is_pool:
        fits = (size > 0) & (fits | (windows >= 0) & (settings["takes_small_images"] != 0))
    call.require(
        fits | (settings["rank"] == 0),
        "a window of {} does not fit an axis of {} with {} of padding",
        *(span, size, padding),
    )
    return Axis(size, span, stride, before.get(), windows)
