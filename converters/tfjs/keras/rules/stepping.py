"""A recurrent cell as a Loop, for the masks, activations and cells that ONNX's nodes lack."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.common.operands import Int, dim_of, size_of, sizes_of
from onnx_ferry.converters.common.recurrence import scan
from onnx_ferry.converters.common.slicing import slice_by_size, split
from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.tensorflow.layers import last_axis_first
from onnx_ferry.converters.tfjs.keras.cells import Cell
from onnx_ferry.converters.tfjs.keras.rules.activations import activate
from onnx_ferry.converters.tfjs.keras.rules.convolutions import same_or_valid
from onnx_ferry.converters.tfjs.keras.rules.core import join_steps, part_steps
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank, check_weight, per_axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.value import Value


class Run(NamedTuple):
    """A cell with its initial states, which are None for zeros, and its weights."""

    cell: Cell
    states: Sequence[Value | None]
    kernel: Value
    recurrence: Value
    bias: Value | None

    @property
    def resets_after(self) -> bool:
        """Whether a GRU's reset gate acts behind the recurrent kernel, which then has a bias."""
        return self.cell.kind == "GRU" and bool(self.cell.options.get("reset_after"))

    def check_matrices(self, steps: Value) -> None:
        """Of a cell that multiplies, rather than convolves."""
        check_rank(steps, 3)
        width = self.cell.units * {"GRU": 3, "LSTM": 4, "SimpleRNN": 1}[self.cell.kind]
        check_weight(self.kernel, "kernel", steps.shape[2], width)
        check_weight(self.recurrence, "recurrent_kernel", self.cell.units, width)
        check_weight(self.bias, "bias", *[2] * self.resets_after, width)


def initial_states(run: Run, sizes: Sequence[Int]) -> list[Value]:
    builder = run.kernel.builder
    shape, dims = builder.vector(*sizes), tuple(map(dim_of, sizes))
    states = []
    for state in run.states:
        if state is None:
            state = builder.refine(zeros(shape, run.kernel.dtype), dims)
        elif state.shape != dims:  # A variable's default may have one row for all.
            check_rank(state, len(sizes))
            state = builder.refine(builder.op.Expand(state, shape), dims)
        states.append(state)
    return states


def run_in_a_loop(context: Context, steps: Value, mask: Value | None, run: Run) -> list[Value]:
    """The outputs in the order of `steps`, and the last states. A masked step changes no state."""
    cell, op = run.cell, context.op
    inner = partial(activate, context, activation=cell.activation)
    gate = partial(activate, context, activation=cell.gate)
    if cell.kind == "ConvLSTM2D":
        axis = 1 if cell.options.get("data_format") == "channels_first" else -1
        driven, recur = _convolutions(context, steps, run, channels_first=axis == 1)
    else:
        axis, (driven, recur) = -1, _products(steps, run)

    def simple(x: Value, h: Value) -> list[Value]:
        return [inner(x + recur(h))]

    def gru(x: Value, h: Value) -> list[Value]:
        x_keep, x_reset, x_new = split(x, 3, -1)
        if run.resets_after:
            h_keep, h_reset, h_new = split(recur(h), 3, -1)
            h_new = gate(x_reset + h_reset) * h_new
        else:
            h_keep, h_reset = split(op.MatMul(h, run.recurrence[:, : 2 * cell.units]), 2, -1)
            h_new = op.MatMul(gate(x_reset + h_reset) * h, run.recurrence[:, 2 * cell.units :])
        keep = gate(x_keep + h_keep)
        return [keep * h + (1 - keep) * inner(x_new + h_new)]

    def lstm(x: Value, h: Value, c: Value) -> list[Value]:
        let_in, keep, new, let_out = split(x + recur(h), 4, axis)
        c = gate(keep) * c + gate(let_in) * inner(new)
        return [gate(let_out) * inner(c), c]

    sizes = sizes_of(driven)[1:]
    sizes[axis] = cell.units
    steps_of: dict[str, Callable[..., list[Value]]] = {"GRU": gru, "SimpleRNN": simple}
    states = initial_states(run, sizes)
    mask = None if mask is None else _fitted(mask, driven, cell.backwards)
    results = scan(steps_of.get(cell.kind, lstm), driven, states, cell.backwards, mask)
    shapes = [(steps.shape[0], *states[0].shape), *(state.shape for state in states)]
    return list(map(context.builder.refine, results, shapes))


def _products(steps: Value, run: Run) -> tuple[Value, Callable[[Value], Value]]:
    """What the inputs add to the gates at every step, and the function for what the state adds."""
    run.check_matrices(steps)
    bias, inner_bias = run.bias, None
    if run.resets_after and bias is not None:
        bias, inner_bias = bias[0], bias[1]

    def product(x: Value, kernel: Value, bias: Value | None) -> Value:
        y = x.builder.op.MatMul(x, kernel)
        return y if bias is None else y + bias

    return product(steps, run.kernel, bias), lambda h: product(h, run.recurrence, inner_bias)


def _convolutions(
    context: Context, steps: Value, run: Run, channels_first: bool
) -> tuple[Value, Callable[[Value], Value]]:
    """Likewise, on images."""
    options, units = run.cell.options, run.cell.units
    check_rank(steps, 5)
    window = per_axis(options.get("kernel_size", ()), 2, "kernel_size")
    check_weight(run.kernel, "kernel", *window, steps.shape[2 if channels_first else 4], 4 * units)
    check_weight(run.recurrence, "recurrent_kernel", *window, units, 4 * units)

    def convolve(x: Value, kernel: Value, bias: Value | None = None, **geometry: Any) -> Value:
        x = nhwc.channels_last(x) if channels_first else x
        y = nhwc.convolution(x, last_axis_first(kernel), bias, **geometry)
        return nhwc.channels_first(y) if channels_first else y

    driven = convolve(
        join_steps(context, steps),
        run.kernel,
        run.bias,
        strides=per_axis(options.get("strides", (1,)), 2, "strides"),
        dilations=per_axis(options.get("dilation_rate", (1,)), 2, "dilation_rate"),
        padding=same_or_valid(options.get("padding", "valid")),
    )
    return part_steps(context, driven, steps), lambda h: convolve(h, run.recurrence, padding="same")


def _fitted(mask: Value, steps: Value, backwards: bool) -> Value:
    """A mask may come from before the sequence was shortened. Its first steps met then count."""
    if mask.ndim not in (2, steps.ndim - 1):
        raise FerryError(f"the mask {mask.type} does not fit a sequence of rank {steps.ndim}")
    if mask.shape[0] is None or mask.shape[0] != steps.shape[0]:
        count = size_of(steps, 0)
        if isinstance(count, int) and isinstance(mask.shape[0], int) and mask.shape[0] < count:
            raise FerryError(f"an earlier layer's mask has {mask.shape[0]} of the {count} steps")
        mask = slice_by_size(mask, [size_of(mask, 0) - count if backwards else 0], [count], [0])
    return mask.builder.op.Unsqueeze(mask, list(range(mask.ndim, steps.ndim)))
