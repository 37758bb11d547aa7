"""Fourier, ShortTimeFourier and InverseShortTimeFourier, which differ in where their rows lie.

Variant: the element type, and which of them it is.
"""

from typing import Final

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.host import Call, Tensor, entry_point
from onnx_ferry.ops.kernels.spectral import LEAST_ENVELOPE, LONGEST
from onnx_ferry.ops.kernels.spectral.rows import Rows, Transform

_TASK_FLOATS: Final = 1 << 13


@entry_point
def main(call: Call, element: Type, kind: str) -> None:
    {"whole": _whole, "framed": _framed, "overlapped": _overlapped}[kind](call, element)


def _whole(call: Call, element: Type) -> None:
    """Parameters: the axis, unless a third input gives it; `inverse`; `onesided`."""
    x, length = call.input(0), _scalar(call, 1, "the length")
    is_inverse, is_onesided = call.parameters[1] != 0, call.parameters[2] != 0
    axis = call.axis(_first_parameter(call, "the axis"), x.rank)
    call.require(axis < x.rank - 1, "the last axis holds the parts of a number")
    parts, is_real = _parts(call, x), is_inverse & is_onesided
    call.require(~is_real | (parts == 2), "the inverse of a one-sided transform takes pairs")
    is_halved = is_onesided & ~is_inverse
    _require_within(call, "the length", length, is_halved.to(i64))
    count, out_parts = select(is_halved, length // 2 + 1, length), select(is_real, 1, 2)
    shape = x.resized(axis, count)
    shape[x.rank - 1] = out_parts
    y = call.output(0, shape, x.rank).view(element)
    outer, size, inner = x.size(0, axis), x.shape[axis], x.size(axis + 1, x.rank - 1)
    read = minimum(size, select(is_real, length // 2 + 1, length))
    source = Rows(x.data.view(element), read, parts, inner * parts, size * inner * parts, parts)
    target = Rows(y, count, out_parts, inner * out_parts, count * inner * out_parts, out_parts)
    Transform(source, target, outer, inner, length, is_inverse).run(call)


def _framed(call: Call, element: Type) -> None:
    """Parameters: the hop, unless a third input gives it; `onesided`; `bins_first`."""
    x, hop, is_bins_first = (
        call.input(0),
        _first_parameter(call, "the hop"),
        call.parameters[2] != 0,
    )
    call.require_equal(x.rank, 3, "the signal has rank {}, not {}")
    call.require(hop > 0, "the hop must be positive, got {}", hop)
    (window, length), parts, size = _window(call, element), _parts(call, x), x.shape[1]
    call.require(length <= size, "a window of {} is longer than the signal of {}", length, size)
    frames, bins = (size - length) // hop + 1, _bins(call, length)
    middle = select(is_bins_first, bins, frames), select(is_bins_first, frames, bins)
    y = _output(call, element, x.shape[0], *middle, 2)
    step, stride = select(is_bins_first, 2 * frames, 2), select(is_bins_first, 2, 2 * bins)
    source = Rows(x.data.view(element), length, parts, parts, size * parts, hop * parts)
    target = Rows(y, bins, as_value(2), step, 2 * frames * bins, stride)
    Transform(source, target, x.shape[0], frames, length, as_value(False), window).run(call)


def _overlapped(call: Call, element: Type) -> None:
    """Parameters: the hop; `onesided`; the start."""
    x, hop, start = call.input(0), call.parameters[0], call.parameters[2]
    call.require_equal(x.rank, 4, "the spectrum has rank {}, not {}")
    (window, length), size = _window(call, element), _scalar(call, 2, "the length")
    batch, bins, frames = x.shape[0], x.shape[1], x.shape[2]
    call.require_equal(bins, _bins(call, length), "the spectrum has {} bins, and the window {}")
    call.require((x.shape[3] == 2) & (frames > 0), "the spectrum needs a frame of pairs")
    _require_within(call, "the length", size, 0)
    parts = select(call.parameters[1] != 0, 1, 2)
    y, width = _output(call, element, batch, size, parts), length * parts
    pieces, weights = call.scratch(element, batch * frames * width), call.scratch(element, width)
    for index in loop(width):
        weights[index] = window[index >> (parts - 1)]
    two = as_value(2)
    source = Rows(x.data.view(element), bins, two, 2 * frames, 2 * frames * bins, two)
    target = Rows(pieces, length, parts, parts, frames * width, width)
    Transform(source, target, batch, frames, length, as_value(True)).run(call)

    hop, start, size = hop * parts, start * parts, size * parts  # All in floats from here on.
    covered, tasks = (frames - 1) * hop + width, ceil_div(size, _TASK_FLOATS)
    has_gap = stack(i64)
    has_gap[0] = 0
    for task in call.parallel(batch * tasks):
        (memory,), row = call.local(_TASK_FLOATS * element.size), task // tasks
        first = start + task % tasks * _TASK_FLOATS
        end = minimum(first + _TASK_FLOATS, start + size)
        sums, envelope = y + (row * size + first - start), memory.view(element)
        clear(sums, end - first)
        clear(envelope, end - first)
        for frame in loop(
            maximum(first - width + hop, 0) // hop, minimum(ceil_div(end, hop), frames)
        ):
            piece, offset = pieces + (row * frames + frame) * width, frame * hop - first
            for i in loop(maximum(-offset, 0), minimum(end - frame * hop, width), widen=True):
                weight = weights[i]
                sums[offset + i] += piece[i] * weight
                envelope[offset + i] += weight * weight
        gaps = variable(0)
        for i in loop(minimum(end, covered) - first, widen=True):
            gaps |= (envelope[i] < LEAST_ENVELOPE).to(i64)
            sums[i] /= envelope[i]
        with when(gaps != 0):
            has_gap[0] = 1
    call.require(has_gap[0] == 0, "the windows leave a gap")


def _scalar(call: Call, index: int, role: str) -> Value:
    call.require(call.input(index).size() == 1, f"{role} must be one number")
    return call.input(index).data.view(i64)[0]


def _first_parameter(call: Call, role: str) -> Value:
    number = variable(call.parameters[0])
    with when(call.input_count > 2):
        number.set(_scalar(call, 2, role))
    return number.get()


def _require_within(call: Call, role: str, number: Value, least: Index) -> None:
    is_inside = (number >= least) & (number <= LONGEST)
    call.require(is_inside, role + " must be in {}..{}, got {}", least, LONGEST, number)


def _parts(call: Call, x: Tensor) -> Value:
    parts = x.shape[x.rank - 1]
    call.require((parts == 1) | (parts == 2), "a number has 1 or 2 parts, got {}", parts)
    return parts


def _window(call: Call, element: Type) -> tuple[Pointer, Value]:
    window = call.input(1)
    call.require_equal(window.rank, 1, "the window has rank {}, not {}")
    _require_within(call, "the window's length", window.shape[0], 1)
    return window.data.view(element), window.shape[0]


def _bins(call: Call, length: Value) -> Value:
    return select(call.parameters[1] != 0, length // 2 + 1, length)


def _output(call: Call, element: Type, *sizes: Index) -> Pointer:
    shape = stack(i64, len(sizes))
    for axis, size in enumerate(sizes):
        shape[axis] = size
    return call.output(0, shape, len(sizes)).view(element)
