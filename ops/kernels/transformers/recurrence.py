"""The steps of an LSTM or a GRU, given each step's share of the inputs.

Variant: whether it is an LSTM. Parameters: a `RECURRENCE`. Inputs: those shares, as [steps, batch,
directions * gates * units]; for each direction its packed weights, and a GRU's bias of the last
gate; and any first states. *Units* are the hidden ones, filled up to whole panels.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, fma, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, memcpy, stack
from onnx_ferry.ops.compiler.types import f32, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.elementary import flushed_exp, tanh
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.transformers.layouts import RECURRENCE, panel_width
from onnx_ferry.ops.kernels.transformers.products import Matrix, multiply_packed, tile_height

_SHARES, _WEIGHTS, _BIAS, _STATES = range(4)
_TASK_PRODUCTS = 1 << 19
_FEW_ROWS = 3


@entry_point
def main(call: Call, is_lstm: bool) -> None:
    settings, x = Record(call.parameters, RECURRENCE), call.input(_SHARES)
    hidden, directions, gates = settings["hidden"], settings["directions"], 3 + is_lstm
    units = ceil_div(hidden, panel_width()) * panel_width()
    width = gates * units
    call.require_equal(x.rank, 3, "a tensor has {} axes, and is stated to have {}")
    call.require_equal(x.shape[2], directions * width, "expected {} columns, not {}")
    steps, batch, stated = x.shape[0], x.shape[1], _words(3, directions, x.shape[1], hidden)
    for index in loop(_STATES, call.input_count):
        message = "a first state must have the shape [{}, {}, {}]"
        call.require(call.input(index).has_shape(stated), message, directions, batch, hidden)
    y = call.output(0, _words(steps, directions, batch, hidden), 4).view(f32)
    lasts = [call.output(1 + i, stated + 1, 3).view(f32) for i in range(1 + is_lstm)]

    most_rows = tile_height()
    bands = ceil_div(batch, most_rows)
    jobs_per_task = ceil_div(_TASK_PRODUCTS, steps * minimum(batch, most_rows) * hidden * width + 1)
    for jobs in call.parallel_ranges(directions * bands, jobs_per_task):
        sizes = (most_rows * size * f32.size for size in (width, *[units] * len(lasts)))
        sums, *states = (memory.view(f32) for memory in call.local(*sizes))
        for job in loop(*jobs):
            side, top = job // bands, job % bands * most_rows
            rows, first = minimum(most_rows, batch - top), (side * batch + top) * hidden
            weights = call.input(_WEIGHTS).data.view(f32) + side * width * hidden
            bias = call.input(_BIAS).data.view(f32) + side * units
            for number, state in enumerate(states, _STATES):
                clear(state, rows * units)
                with when((number < call.input_count) & (steps > 0)):
                    given = call.input(number).data.view(f32) + first
                    _copy_rows(state, units, given, hidden, rows, hidden)
            for turn in loop(steps):
                time = select(side + settings["is_reversed"] != 0, steps - 1 - turn, turn)
                with when(rows > _FEW_ROWS):
                    h = Matrix(states[0], rows, hidden, units, as_value(1))
                    multiply_packed(Matrix(sums, rows, width, width, as_value(1)), h, weights)
                with otherwise():
                    _multiply_rows(sums, states[0], weights, rows, hidden, units, gates, turn)
                for row in loop(rows):
                    place = ((time * batch + top + row) * directions + side) * width
                    own = [state + row * units for state in states]
                    _advance(x.data.view(f32) + place, sums + row * width, bias, own, units)
                place = ((time * directions + side) * batch + top) * hidden
                _copy_rows(y + place, hidden, states[0], units, rows, hidden)
            for last, state in zip(lasts, states, strict=True):
                _copy_rows(last + first, hidden, state, units, rows, hidden)


def _words(*numbers: Index) -> Pointer:
    memory = stack(i64, len(numbers))
    for index, number in enumerate(numbers):
        memory[index] = number
    return memory


def _copy_rows(
    to: Pointer, step: Value, of: Pointer, pitch: Value, rows: Value, size: Value
) -> None:
    for row in loop(rows):
        memcpy(to + row * step, of + row * pitch, size * f32.size)


def _multiply_rows(
    sums: Pointer,
    h: Pointer,
    panels: Pointer,
    rows: Value,
    hidden: Value,
    units: Value,
    gates: int,
    turn: Value,
) -> None:
    """A panel of each gate at a time. Every other turn goes backwards, and so starts with the
    weights that are still in the cache."""
    width = panel_width()
    for start in loop(0, units, width):
        left = select(turn & 1 != 0, units - width - start, start)
        columns = [gate * units + left for gate in range(gates)]
        for row in loop(rows):
            totals = [variable(0, f32 * width) for _ in columns]
            for term in loop(hidden):
                for column, total in zip(columns, totals, strict=True):
                    weights = (panels + column * hidden + term * width).load(width)
                    total.set(fma((h + row * units)[term], weights, total))
            for column, total in zip(columns, totals, strict=True):
                (sums + (row * gates * units + column)).store(total)


def _advance(x: Pointer, sums: Pointer, bias: Pointer, states: list[Pointer], units: Value) -> None:
    """Two short loops overlap their turns better than one with a long chain."""
    width, h = panel_width(), states[0]

    def gate(index: int, unit: Value) -> Value:
        place = index * units + unit
        return (x + place).load(width) + (sums + place).load(width)

    for unit in loop(0, (len(states) + 1) * units, width):
        (sums + unit).store(1.0 / (flushed_exp(-gate(0, unit)) + 1.0))
    for unit in loop(0, units, width):
        first, second, third = ((sums + (i * units + unit)).load(width) for i in range(3))
        if len(states) == 2:
            c = states[1] + unit
            c.store(fma(third, c.load(width), first * tanh(gate(3, unit))))
        else:
            recalled = third + (bias + unit).load(width)
            fresh = tanh(fma(second, recalled, (x + (2 * units + unit)).load(width)))
            (h + unit).store(fma(first, (h + unit).load(width), (1.0 - first) * fresh))
    if len(states) == 2:
        for unit in loop(0, units, width):
            exit_ = (sums + (units + unit)).load(width)
            (h + unit).store(exit_ * tanh((states[1] + unit).load(width)))
