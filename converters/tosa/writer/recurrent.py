"""RNN, GRU and LSTM, unrolled. The inputs of all the steps meet their weights in one product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, sliced, transposed
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()

_ACTIVATIONS: Final = {
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "RNN": ["Tanh"],
}
_PARAMETERS: Final = {
    "Elu": ["alpha"],
    "HardSigmoid": ["alpha", "beta"],
    "LeakyRelu": ["alpha"],
    "ThresholdedRelu": ["alpha"],
}


@dataclass(frozen=True)
class _Cell:
    """One direction. Each method takes a step's share of the inputs, and the state."""

    node: Node
    weights: Value
    """[hidden, gates * hidden]."""
    bias: Value
    peepholes: Sequence[Value]
    activations: Sequence[Callable[[Value], Value]]

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._gate(0, x + self.node.op.MatMul(h, self.weights))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        op, size = self.node.op, h.static_shape[-1]
        own = op.MatMul(h, self.weights) + self.bias
        gates = self._gate(0, sliced(x, 2, 0, 2 * size) + sliced(own, 2, 0, 2 * size))
        update, reset = _parts(gates, 2)
        if self.node.attributes["linear_before_reset"]:
            recalled = reset * _parts(own, 3)[2]
        else:
            recalled = op.MatMul(reset * h, _parts(self.weights, 3)[2]) + _parts(self.bias, 3)[2]
        candidate = self._gate(1, _parts(x, 3)[2] + recalled)
        return [(1 - update) * candidate + update * h]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        entry, exit_, forget, fresh = _parts(x + self.node.op.MatMul(h, self.weights), 4)
        if self.peepholes:
            entry, forget = entry + self.peepholes[0] * c, forget + self.peepholes[2] * c
        entry = self._gate(0, entry)
        forget = 1 - entry if self.node.attributes["input_forget"] else self._gate(0, forget)
        c = forget * c + entry * self._gate(1, fresh)
        exit_ = exit_ + self.peepholes[1] * c if self.peepholes else exit_
        return [self._gate(0, exit_) * self.activations[2](c), c]

    def _gate(self, index: int, x: Value) -> Value:
        limit = self.node.attributes.get("clip")
        return self.activations[index](x if limit is None else self.node.op.Clip(x, -limit, limit))


@ARRANGE.add(*_ACTIVATIONS)
def unroll(node: Node) -> Sequence[Value]:
    op, batch_first = node.op, node.attributes["layout"]
    x, w, _, _, lengths, *_ = (*node.inputs, None, None)
    assert x is not None
    assert w is not None
    x = transposed(x, [1, 0, 2]) if batch_first else x
    if (
        lengths is not None
        and lengths.constant is not None
        and (lengths.constant == x.shape[0]).all()
    ):
        lengths = None
    count, activations = len(_ACTIVATIONS[node.ir.op_type]), _activations(node)
    runs = [
        _run(node, x, index, lengths, activations[index * count :])
        for index in range(w.static_shape[0])
    ]
    sequences, *states = zip(*runs, strict=True)
    y = op.Concat(*(op.Unsqueeze(item, [2]) for item in sequences), axis=2)
    last = [op.Concat(*items, axis=0) for items in states]
    if batch_first:
        results = [transposed(y, [1, 0, 2, 3]), *(transposed(item, [1, 0, 2]) for item in last)]
    else:
        results = [transposed(y, [0, 2, 1, 3]), *last]
    return results[: len(node.outputs)]


def _run(
    node: Node,
    x: Value,
    direction: int,
    lengths: Value | None,
    activations: Sequence[Callable[[Value], Value]],
) -> list[Value]:
    """The [steps, batch, hidden] outputs, then the last states as [1, batch, hidden]."""
    op, kind, (steps, batch, _) = node.op, node.ir.op_type, x.static_shape
    _, w, r, bias, _, *initial, peepholes = (*node.inputs, *[None] * 5)[:8]
    assert w is not None
    assert r is not None
    w, r = (transposed(op.Gather(item, direction), [1, 0]) for item in (w, r))
    size, width = r.static_shape
    zeros = node.builder.constant(np.zeros(2 * width, x.dtype))
    outer, inner = _parts(zeros if bias is None else op.Gather(bias, direction), 2)
    inputs = op.MatMul(x, w) + (outer if kind == "GRU" else outer + inner)
    holes = [] if peepholes is None else _parts(op.Gather(peepholes, direction), 3)
    step = getattr(_Cell(node, r, inner, holes, activations), kind.lower())
    state = [
        node.builder.constant(np.zeros((1, batch, size), x.dtype))
        if item is None
        else op.Gather(item, direction, axis=node.attributes["layout"]).reshape([1, batch, size])
        for item in initial[: 1 + (kind == "LSTM")]
    ]
    order = -1 if direction or node.attributes["direction"] == "reverse" else 1
    outputs = []
    for time in range(steps)[::order]:
        new = step(sliced(inputs, 0, time, time + 1), *state)
        outputs.append(new[0])
        if lengths is not None:
            is_running = lengths.reshape([1, batch, 1]) > time
            outputs[-1] = op.Where(is_running, new[0], 0)
            new = [op.Where(is_running, *pair) for pair in zip(new, state, strict=True)]
        state = new
    return [op.Concat(*outputs[::order], axis=0), *state]


def _activations(node: Node) -> list[Callable[[Value], Value]]:
    numbers = {key: iter(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    known = {
        name.lower(): name
        for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", *_PARAMETERS)
    }

    def activation(spelling: str) -> Callable[[Value], Value]:
        if (name := known.get(spelling.lower())) is None:
            raise FerryError(f"the activation {spelling!r} has no lowering")
        settings = {key: next(numbers[key], None) for key in _PARAMETERS.get(name, ())}
        return lambda x: node.op[name](x, outputs=1, **settings)[0]

    return [
        *map(activation, node.attributes.get("activations") or _ACTIVATIONS[node.ir.op_type] * 2)
    ]


def _parts(x: Value, count: int) -> list[Value]:
    size = x.static_shape[-1] // count
    return [sliced(x, x.ndim - 1, index * size, (index + 1) * size) for index in range(count)]
