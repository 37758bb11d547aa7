"""RNN, GRU and LSTM, unrolled or as loops. All the steps' inputs meet their weights at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.decompositions.steps import Entries, sliced, transposed
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value

_Activation = Callable[[Value], Value]
_DEFAULTS: Final = {
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "RNN": ["Tanh"],
}
_PARAMETERS: Final[dict[str, list[str]]] = {
    **{name: [] for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    **{name: ["alpha"] for name in ("Elu", "LeakyRelu", "ThresholdedRelu")},
    "HardSigmoid": ["alpha", "beta"],
}


@dataclass(frozen=True)
class _Cell:
    """One direction. Each method takes a step's share of the inputs, and the state."""

    op: StandardOps
    weights: Value
    """[hidden, gates * hidden]."""
    bias: Value
    peepholes: Sequence[Value]
    activations: Sequence[_Activation]
    clip: float | None
    input_forget: int
    linear_before_reset: int

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._gate(0, x + self.op.MatMul(h, self.weights))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        op, size = self.op, self.weights.static_shape[0]
        own = op.MatMul(h, self.weights) + self.bias
        gates = self._gate(0, sliced(x, x.ndim - 1, 0, 2 * size) + sliced(own, 2, 0, 2 * size))
        update, reset = _parts(gates, 2)
        if self.linear_before_reset:
            recalled = reset * _parts(own, 3)[2]
        else:
            recalled = op.MatMul(reset * h, _parts(self.weights, 3)[2]) + _parts(self.bias, 3)[2]
        candidate = self._gate(1, _parts(x, 3)[2] + recalled)
        return [(1 - update) * candidate + update * h]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        entry, exit_, forget, fresh = _parts(x + self.op.MatMul(h, self.weights), 4)
        if self.peepholes:
            entry, forget = entry + self.peepholes[0] * c, forget + self.peepholes[2] * c
        entry = self._gate(0, entry)
        forget = 1 - entry if self.input_forget else self._gate(0, forget)
        c = forget * c + entry * self._gate(1, fresh)
        exit_ = exit_ + self.peepholes[1] * c if self.peepholes else exit_
        return [self._gate(0, exit_) * self.activations[2](c), c]

    def _gate(self, index: int, x: Value) -> Value:
        limit = self.clip
        return self.activations[index](x if limit is None else self.op.Clip(x, -limit, limit))


def _layer(kind: str, run: Callable[..., list[Value]]) -> Callable[..., Sequence[Value]]:
    def entry(
        op: StandardOps,
        x: Value,
        w: Value,
        r: Value,
        *optional: Value | None,
        direction: str,
        layout: int,
        activations: Sequence[str] = _DEFAULTS[kind] * 2,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        input_forget: int = 0,
        linear_before_reset: int = 0,
    ) -> Sequence[Value]:
        bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
        x = transposed(x, [1, 0, 2]) if layout else x
        batch, (directions, width, size) = axis_size(x, 1), r.static_shape
        if lengths is not None and np.all(lengths.constant == (x.shape[0] or -1)):
            lengths = None
        functions = _activations(op, activations, activation_alpha, activation_beta)
        zero, runs = np.zeros((), x.dtype), []
        for side in range(directions):
            outer_weights, weights = (transposed(op.Gather(y, side), [1, 0]) for y in (w, r))
            both = op.Expand(zero, [2 * width]) if bias is None else op.Gather(bias, side)
            outer, inner = _parts(both, 2)
            inputs = op.MatMul(x, outer_weights) + (outer if kind == "GRU" else outer + inner)
            holes = [] if peepholes is None else _parts(op.Gather(peepholes, side), 3)
            own = functions[side * len(_DEFAULTS[kind]) :]
            cell = _Cell(op, weights, inner, holes, own, clip, input_forget, linear_before_reset)
            shape = x.builder.vector(1, batch, size)
            state = [
                op.Expand(zero if y is None else op.Gather(y, side, axis=layout), shape)
                for y in initial[: 1 + (kind == "LSTM")]
            ]
            order = -1 if side or direction == "reverse" else 1
            runs.append(run(getattr(cell, kind.lower()), inputs, state, lengths, order))
        sequences, *states = zip(*runs, strict=True)
        y = op.Concat(*(op.Unsqueeze(item, [2]) for item in sequences), axis=2)
        last = [op.Concat(*items, axis=0) for items in states]
        if layout:
            return [transposed(y, [1, 0, 2, 3]), *(transposed(item, [1, 0, 2]) for item in last)]
        return [transposed(y, [0, 2, 1, 3]), *last]

    return entry


def _unrolled(
    step: Callable[..., list[Value]],
    inputs: Value,
    state: list[Value],
    lengths: Value | None,
    order: int,
) -> list[Value]:
    """The [steps, batch, hidden] outputs, then the last states as [1, batch, hidden]."""
    op, outputs = inputs.builder.op, []
    for time in unrolled(inputs, inputs.static_shape[0], "time steps", nodes=16)[::order]:
        new = step(sliced(inputs, 0, time, time + 1), *state)
        *state, output = _unless_ended(new, state, lengths, time)
        outputs.append(output)
    return [op.Concat(*outputs[::order], axis=0), *state]


def _looped(
    step: Callable[..., list[Value]],
    inputs: Value,
    state: list[Value],
    lengths: Value | None,
    order: int,
) -> list[Value]:
    builder, steps = inputs.builder, axis_size(inputs, 0)

    def turn(number: Value, *state: Value) -> list[Value]:
        time = assume(number if order > 0 else steps - 1 - number, Range(0))
        new = step(builder.op.Gather(inputs, time), *state)
        new = [builder.refine(y, old.type.shape) for y, old in zip(new, state, strict=True)]
        return _unless_ended(new, state, lengths, time)

    *state, outputs = loop(builder, turn, state, steps)
    return [builder.op.Squeeze(outputs, [1])[::order], *state]


def _unless_ended(
    new: list[Value], old: Sequence[Value], lengths: Value | None, time: int | Value
) -> list[Value]:
    """The next state, and the step's output."""
    if lengths is None:
        return [*new, new[0]]
    op, is_running = lengths.builder.op, lengths.astype(np.int64).reshape([1, -1, 1]) > time
    state = [op.Where(is_running, *pair) for pair in zip(new, old, strict=True)]
    return [*state, op.Where(is_running, new[0], 0)]


def _activations(
    op: StandardOps, spellings: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    numbers = {"alpha": iter(alphas), "beta": iter(betas)}
    names = {name.lower(): name for name in _PARAMETERS}

    def activation(spelling: str) -> _Activation:
        if (name := names.get(spelling.lower())) is None:
            raise FerryError(f"the activation {spelling!r} has no lowering")
        settings = {key: next(numbers[key], None) for key in _PARAMETERS[name]}
        return lambda x: op[name](x, outputs=1, **settings)[0]

    return [*map(activation, spellings)]


def _parts(x: Value, count: int) -> list[Value]:
    return [*x.builder.op.Split(x, axis=-1, num_outputs=count, outputs=count)]


ENTRIES: Final[Entries] = {kind: _layer(kind, _unrolled) for kind in _DEFAULTS}
LOOPS: Final[Entries] = {kind: _layer(kind, _looped) for kind in _DEFAULTS}
