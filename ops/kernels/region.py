"""Walks tensors that broadcast, for a callee that computes blocks of their rows (see `rows`).

Variant: none. Parameters: a `REGION`. Neighbouring axes along which the same tensors vary are
walked as one *group*, and the innermost is a *row*. If shapes belie what the callee takes to vary
along a row, a row is one element: slow, but right.
"""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, continue_, loop, return_, when, while_
from onnx_ferry.ops.compiler.functions import call_void
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import Type, i64, signed, u8
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.fused_layouts import BLOCK, OPERAND, REGION, RESULT, TABLE
from onnx_ferry.ops.kernels.host import Call, entry_point

_MOST_TENSORS = 64


@dataclass(frozen=True)
class _Axes:
    sizes: Pointer
    varying: Pointer
    """A bit for each tensor that varies along the axis."""
    count: Value

    def product(self, tensors: Value | int) -> Value:
        size = variable(1)
        for axis in loop(self.count):
            size *= select(self.varying[axis] & tensors != 0, self.sizes[axis], 1)
        return size.get()


@dataclass(frozen=True)
class _Tensors:
    """The inputs, and then the outputs."""

    data: Pointer
    element_sizes: Pointer
    count: Value


@entry_point
def main(call: Call) -> None:
    region = Record(call.parameters, REGION)
    operands = Record((region + 1).start, OPERAND)
    results = Record((operands + call.input_count).start, RESULT)
    count = call.input_count + call.output_count
    tensors = _Tensors(stack(i64, _MOST_TENSORS), stack(i64, _MOST_TENSORS), count)
    axes = _broadcast(call, region["rank"], operands, tensors)
    total = axes.product(-1)
    for index in loop(call.output_count):
        _add_output(call, index, results + index, region["reduced"], axes, tensors, total)
    with when(total == 0):
        return_()

    groups, rows, inseparable = _group(axes, region)
    length, scalars = groups.sizes[0], (results + call.output_count).start
    callee = Pointer.at(call.record.pointer("callees", i64)[0])
    width, height, across, down = variable(length), variable(rows), variable(1), variable(1)
    with when(total > region["task_size"]):
        width.set(minimum(length, region["task_width"]))
        height.set(ceil_div(region["task_size"], width * inseparable) * inseparable)
        across.set(ceil_div(length, width))
        down.set(ceil_div(rows, height))
    for task in call.parallel(across * down):
        block = Record(stack(u8, BLOCK.itemsize), BLOCK)
        top, left = variable(0), variable(0)
        with when(task != 0):
            top.set(task // across * height)
            left.set(task % across * width)
        block["scalars"], block["length"] = scalars, minimum(width, length - left)
        _run_blocks(callee, block, groups, tensors, top, minimum(top + height, rows), left)

    for index in loop(call.output_count):
        with when((results + index)["is_mean"] != 0):
            _divide(tensors, call.input_count + index, axes, total)


def _broadcast(call: Call, rank: Value, operands: Record, tensors: _Tensors) -> _Axes:
    axes = _Axes(stack(i64, MAX_RANK), stack(i64, MAX_RANK), rank)
    for axis in loop(rank):
        axes.sizes[axis], axes.varying[axis] = 1, 0
    for bit in loop(call.input_count):
        x, stated = call.input(bit), (operands + bit)["rank"]
        tensors.data[bit] = x.data.word
        tensors.element_sizes[bit] = (operands + bit)["element_size"]
        with when(stated == TABLE):
            continue_()
        call.require(x.rank == stated, "a tensor stated to have {} axes has {}", stated, x.rank)
        call.require(x.rank <= rank, "a tensor stated to have {} axes has {}", rank, x.rank)
        for axis in loop(rank - x.rank, rank):
            size, known = x.shape[axis - (rank - x.rank)], axes.sizes[axis]
            with when(size != 1):
                agree = (known == 1) | (known == size)
                call.require(agree, "cannot broadcast {} with {} on axis {}", known, size, axis)
                axes.sizes[axis] = size
                axes.varying[axis] |= 1 << bit
    return axes


def _add_output(
    call: Call,
    index: Value,
    result: Record,
    reduced: Value,
    axes: _Axes,
    tensors: _Tensors,
    total: Value,
) -> None:
    bit, reduces = call.input_count + index, result["reduces"] != 0
    sources, dropped, reduced = result["sources"], result["dropped"], select(reduces, reduced, 0)
    with when(reduces | (total == 0)):
        own = axes.product(sources)
        message = "tensors stated to have one shape have {} and {} elements"
        call.require(own == total, message, own, total)
    shape, rank, size = stack(i64, MAX_RANK), variable(0), variable(1)
    for axis in loop(axes.count):
        varies = (axes.varying[axis] & sources != 0) & (reduced >> axis & 1 == 0)
        axes.varying[axis] |= varies.to(i64) << bit
        shape[rank] = length = select(varies, axes.sizes[axis], 1)
        size *= length
        rank += ~dropped >> axis & 1
    data = call.output(index, shape, rank)
    tensors.data[bit], tensors.element_sizes[bit] = data.word, result["element_size"]
    with when(reduces):
        for type in map(signed, cases(result["element_size"], (4, 1, 2, 8))):
            initial = result["initial"].to(type)
            for position in loop(size, widen=type.size == 4):
                data.view(type)[position] = initial


def _group(axes: _Axes, region: Record) -> tuple[_Axes, Value, Value]:
    """Two or more groups, innermost first; the rows; and how many in a run share their results."""
    sizes, varying = stack(i64, MAX_RANK + 2), stack(i64, MAX_RANK + 2)
    sizes[0], sizes[1], varying[0], varying[1] = 1, 1, region["along_rows"], 0
    last, rows, inseparable = variable(0), variable(1), variable(1)
    for index in loop(axes.count):
        axis = axes.count - 1 - index
        size = axes.sizes[axis]
        with when(size != 1):
            with when(axes.varying[axis] != varying[last]):
                last += 1
                sizes[last], varying[last] = 1, axes.varying[axis]
            sizes[last] *= size
            rows *= select(last > 0, size, 1)
            inseparable.set(select(region["reduced"] >> axis & 1 != 0, rows, inseparable))
    return _Axes(sizes, varying, maximum(last + 1, 2)), rows.get(), inseparable.get()


def _run_blocks(
    callee: Pointer,
    block: Record,
    groups: _Axes,
    tensors: _Tensors,
    row: Value,
    end: Value,
    left: Value,
) -> None:
    """A block's rows are evenly spaced, so it ends with the second group."""
    starts, steps, strides = (stack(i64, _MOST_TENSORS) for _ in range(3))
    block["starts"], block["steps"] = starts, steps
    with while_(lambda: row < end):
        for bit in loop(tensors.count):
            size, varies = tensors.element_sizes[bit], groups.varying[0] >> bit & 1
            starts[bit] = tensors.data[bit] + varies * left * size
            strides[bit] = size * select(varies != 0, groups.sizes[0], 1)
            steps[bit] = strides[bit] * (groups.varying[1] >> bit & 1)
        rest, group, count = variable(row), variable(1), variable(groups.sizes[1])
        with while_(lambda: rest != 0):
            quotient, index = divmod(rest, groups.sizes[group])
            for bit in loop(tensors.count):
                with when(groups.varying[group] >> bit & 1 != 0):
                    starts[bit] += index * strides[bit]
                    strides[bit] *= groups.sizes[group]
            count -= select(group == 1, index, 0)
            rest.set(quotient)
            group += 1
        block["rows"] = minimum(count, end - row)
        call_void(callee, block.start)
        row += block["rows"]


def _divide(tensors: _Tensors, bit: Value, axes: _Axes, total: Value) -> None:
    size = axes.product(1 << bit)
    for element_size in cases(tensors.element_sizes[bit], (4, 8)):
        sums = Pointer.at(tensors.data[bit], Type("f", 8 * element_size))
        count = (total // size).to(sums.element)
        for position in loop(size, widen=True):
            sums[position] /= count
