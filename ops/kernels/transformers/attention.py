"""`weights(queries @ keys) @ values`, a few queries at a time, so that scores stay in the cache.

Variant: none. Parameters: an `ATTENTION`. Inputs: those three, and any masks and tables. The
callee turns rows of scores and masks into weights (see `sweeps`). All broadcast as in ONNX.
"""

from dataclasses import dataclass, replace
from typing import Final

from onnx_ferry.ops.compiler.control import continue_, loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import call_void, subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, memcpy, stack
from onnx_ferry.ops.compiler.types import f32, i64, u8
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK, words
from onnx_ferry.ops.kernels.fused_layouts import BLOCK, TABLE
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.transformers import products
from onnx_ferry.ops.kernels.transformers.layouts import (
    ANY_SIZE,
    ATTENTION,
    SOURCE_AXIS,
    VIEW,
    VIEW_AXIS,
    panel_width,
)
from onnx_ferry.ops.kernels.transformers.products import Matrix

_QUERIES, _KEYS, _VALUES, _MASKS = range(4)
_TENSOR: Final = words("data", "element_size")
_AXIS: Final = words("size", "stride", "repeats")
_FEW_QUERIES: Final = 3
_SCORES: Final = 1 << 11
"""About how many are under way, if the keys and values are in the first cache too."""
_TASK_PRODUCTS: Final = 1 << 19
_LEAST_BAND: Final = 96
"""Too few heads for the threads are cut into bands of queries, each of which packs the keys."""


@dataclass(frozen=True)
class _Views:
    """Of the inputs, and then of the output. Strides are in bytes."""

    tensors: Record
    axes: Record
    rank: Value

    def axis(self, tensor: Index, axis: Index) -> Record:
        return self.axes + (tensor * self.rank + axis)

    def last(self, tensor: Index, back: int) -> Record:
        return self.axis(tensor, self.rank - back)

    def matrix(self, tensor: Index, start: Value, rows: Value, columns: Value) -> Matrix:
        steps = (self.last(tensor, back)["stride"] // f32.size for back in (2, 1))
        return Matrix(Pointer.at(start, f32), rows, columns, *steps)


@entry_point
def main(call: Call) -> None:
    settings, count = Record(call.parameters, ATTENTION), call.input_count
    rank, output = settings["rank"], call.input_count
    memory = call.local((count + 1) * _TENSOR.itemsize, (count + 1) * rank * _AXIS.itemsize)
    views = _Views(Record(memory[0], _TENSOR), Record(memory[1], _AXIS), rank)
    place = variable((settings.end + rank).word)
    for index in loop(count):
        place.set(_view(call, views, index, Record.at(place.get(), VIEW)))
    depth, length = views.last(_QUERIES, 1)["size"], views.last(_VALUES, 2)["size"]
    message = "can't multiply {} columns by {} rows"
    call.require_equal(depth, views.last(_KEYS, 2)["size"], message)
    shape = _broadcast(call, views)
    call.require_equal(shape[rank - 1], length, message)
    shape[rank - 1] = width = views.last(_VALUES, 1)["size"]
    queries, heads = shape[rank - 2], variable(1)
    for axis in loop(rank - 2):
        heads *= shape[axis]
    _add_output(call, views, shape, settings.end)
    with when(heads * queries * width == 0):
        return_()
    _spread_masks(call, views, length)

    height = products.tile_height()
    pitch = ceil_div(length, panel_width()) * panel_width()
    most_rows = clamp(maximum(_SCORES // (pitch + 1), pitch // 64) // height, 2, 4) * height
    bands = clamp(queries // _LEAST_BAND, 1, ceil_div(clamp(length // 128, 4, 16), heads))
    band = ceil_div(ceil_div(queries, bands), height) * height
    job_products = band * length * (depth + width) + 1
    is_direct = (queries <= _FEW_QUERIES) & (views.last(_KEYS, 2)["stride"] == f32.size)
    is_direct &= views.last(_VALUES, 1)["stride"] == f32.size
    factor, callee = settings.field("factor").view(f32)[0], call.callee()

    for jobs in call.parallel_ranges(heads * bands, ceil_div(_TASK_PRODUCTS, job_products)):
        packed = products.packed_bytes(depth, length), products.packed_bytes(length, width)
        sizes = *(select(is_direct, 0, x) for x in packed), *[most_rows * pitch * f32.size] * 2
        *floats, addresses = call.local(*sizes, 3 * (count + 1) * i64.size)
        key_panels, value_panels, scores, weights = (x.view(f32) for x in floats)
        starts = addresses.view(i64)
        block = Record.on_stack(BLOCK).update(starts=starts + count + 1, length=length)
        block.update(steps=starts + 2 * (count + 1), scalars=call.parameters + settings["scalars"])
        for job in loop(*jobs):
            _locate(views, count + 1, shape, job // bands, starts)
            keys = views.matrix(_KEYS, starts[_KEYS], depth, length)
            values = views.matrix(_VALUES, starts[_VALUES], length, width)
            with when(~is_direct):
                products.pack(key_panels, keys, factor)
                products.pack(value_panels, values, as_value(1, f32))
            first = job % bands * band
            end = minimum(first + band, queries)
            for top in loop(first, end, most_rows):
                block["rows"] = rows = minimum(most_rows, end - top)
                q = views.matrix(_QUERIES, starts[_QUERIES], rows, depth)
                y = views.matrix(output, starts[output], rows, width)
                q, y = (replace(x, data=x.at(top)) for x in (q, y))
                raw = Matrix(scores, rows, pitch, pitch, as_value(1))
                with when(is_direct):
                    products.multiply_by_columns(raw, q, keys, factor)
                with otherwise():
                    products.multiply_packed(raw, q, key_panels)
                _point_at(block, views, count, starts, top, settings["scores"], raw, weights)
                call_void(callee, block.start)
                shares = replace(raw, data=weights, columns=length)
                with when(is_direct):
                    products.multiply_by_rows(y, shares, values)
                with otherwise():
                    products.multiply_packed(y, shares, value_panels)


def _view(call: Call, views: _Views, index: Value, view: Record) -> Value:
    """Gives the address of the next."""
    x, strides = call.input(index), stack(i64, MAX_RANK)
    call.require_equal(view["rank"], x.rank, "a tensor stated to have {} axes has {}")
    sources, stride = Record(view.end, SOURCE_AXIS), variable(view["element_size"])
    tensor = (views.tensors + index).update(data=x.data, element_size=stride)
    strides[0] = 0
    for back in loop(x.rank):
        axis = x.rank - 1 - back
        stated, size = (sources + axis)["size"], x.shape[axis]
        fits = (stated == ANY_SIZE) | (stated == size)
        call.require(fits, "a size stated as {} is {}", stated, size)
        tensor["data"] += (sources + axis)["start"] * stride
        strides[axis] = stride
        stride *= size
    wanted = Record((sources + x.rank).start, VIEW_AXIS)
    for axis in loop(views.rank):
        own, seen = wanted + axis, views.axis(index, axis)
        seen.update(size=own["size"], repeats=own["repeats"])
        seen["stride"] = strides[own["source"]] * own["step"]
        with when(own["size"] == ANY_SIZE):
            seen["size"] = x.shape[own["source"]]
    return (wanted + views.rank).start.word


def _broadcast(call: Call, views: _Views) -> Pointer:
    """The shape of the weights, over all the values' batches."""
    shape, rank = stack(i64, MAX_RANK), views.rank
    for axis in loop(rank):
        shape[axis] = 1
        for index in loop(call.input_count):
            is_rows = (axis == rank - 2) & ((index == _KEYS) | (index == _VALUES))
            is_columns = (axis == rank - 1) & ((index == _QUERIES) | (index == _VALUES))
            with when(is_rows | is_columns):
                continue_()
            size, known = views.axis(index, axis)["size"], shape[axis]
            with when(size == 1):
                views.axis(index, axis)["stride"] = 0
            with otherwise():
                agree = (known == 1) | (known == size)
                call.require(agree, "cannot broadcast {} with {} on axis {}", known, size, axis)
                shape[axis] = size
    return shape


def _add_output(call: Call, views: _Views, shape: Pointer, order: Pointer) -> None:
    permuted, stride = stack(i64, MAX_RANK), variable(f32.size)
    for back in loop(views.rank):
        place = views.rank - 1 - back
        permuted[place] = size = shape[order[place]]
        views.axis(call.input_count, order[place]).update(stride=stride, repeats=1)
        stride *= size
    (views.tensors + call.input_count)["data"] = call.output(0, permuted, views.rank)


def _spread_masks(call: Call, views: _Views, length: Value) -> None:
    """The callee reads whole rows of those that might have had them. No mask is a view."""
    for index in loop(_MASKS, call.input_count):
        tensor, is_narrow = views.tensors + index, views.last(index, 1)["size"] == 1
        size = tensor["element_size"]
        with when(is_narrow & (length > 1) & (size != TABLE)):
            count = call.input(index).size() * length
            spread = call.scratch(u8, count * size)
            for place in loop(count):
                memcpy(spread + place * size, tensor.pointer("data") + place // length * size, size)
            tensor["data"] = spread
            for axis in loop(views.rank - 1):
                views.axis(index, axis)["stride"] *= length


@subroutine
def _locate(views: _Views, count: Value, shape: Pointer, head: Value, starts: Pointer) -> None:
    """The address of each tensor's matrix."""
    for index in loop(count):
        starts[index] = (views.tensors + index)["data"]
    rest = variable(head)
    for back in loop(3, views.rank + 1):
        axis = views.rank - back
        for index in loop(count):
            own = views.axis(index, axis)
            starts[index] += rest % shape[axis] // own["repeats"] * own["stride"]
        rest //= shape[axis]


def _point_at(
    block: Record,
    views: _Views,
    count: Value,
    matrices: Pointer,
    top: Value,
    scores_place: Value,
    scores: Matrix,
    weights: Pointer,
) -> None:
    starts, steps = block.pointer("starts", i64), block.pointer("steps", i64)
    for mask in loop(count - _MASKS):
        place, step = mask + (mask >= scores_place).to(i64), views.last(_MASKS + mask, 2)["stride"]
        starts[place], steps[place] = matrices[_MASKS + mask] + top * step, step
    for place, rows in ((scores_place, scores.data), (count - _MASKS + 1, weights)):
        starts[place], steps[place] = rows.word, scores.down * f32.size
