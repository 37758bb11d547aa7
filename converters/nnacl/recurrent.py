"""The rule for LSTM."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_ferry.converters.common.dense import matmul
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.recurrence import scan
from onnx_ferry.converters.common.shaping import pad, stack
from onnx_ferry.converters.common.slicing import split
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.types.tensor_type import intersect_shapes
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


class _Layer(NamedTuple):
    """As ONNX's LSTM takes them: an axis of directions first, and gates in the order i, o, f, c."""

    weights: Value
    recurrence: Value
    bias: Value
    hidden: Value
    cell: Value


@RULES.add("LSTM")
def lstm(
    context: Context,
    x: Value,
    *operands: Value,
    bidirectional: bool,
    has_bias: bool,
    zoneout_cell: float,
    zoneout_hidden: float,
) -> Sequence[Value]:
    """MindSpore's own models give (hidden, cell, all weights); other sources ONNX's five inputs."""
    op, directions, packed = context.op, 1 + bidirectional, len(operands) == 3
    if x.ndim != 3 or len(operands) not in (3, 5):
        raise FerryError(f"takes a rank 3 input and 3 or 5 more, got {x.type} and {len(operands)}")
    if packed:
        layer = _unpacked(x, operands[0], operands[1], operands[2], directions, has_bias)
    else:
        states = [op.Unsqueeze(item, [0]) if item.ndim == 2 else item for item in operands[3:]]
        layer = _Layer(*operands[:3], *states)
    size = _check(x, layer, directions)
    if zoneout_cell or zoneout_hidden:
        runs = [_with_zoneout(x, layer, d, zoneout_hidden, zoneout_cell) for d in range(directions)]
        y, hidden, cell = (stack(parts, -3) for parts in zip(*runs, strict=True))
    else:
        y, hidden, cell = op.LSTM(
            x,
            *layer[:3],
            None,
            *layer[3:],
            direction="bidirectional" if bidirectional else "forward",
            hidden_size=size,
            outputs=3,
        )
    if packed:
        y = op.Transpose(y, perm=[0, 2, 1, 3]).reshape(
            [size_of(x, 0), size_of(x, 1), directions * size]
        )
    return y, hidden, cell


def _check(x: Value, layer: _Layer, directions: int) -> int:
    """The size of the state."""
    size = layer.recurrence.static_shape[-1] if layer.recurrence.ndim else 0
    state, rows = (directions, x.shape[1], size), (directions, 4 * size)
    shapes = (*rows, x.shape[2]), (*rows, size), (directions, 8 * size), state, state
    for role, item, shape in zip(layer._fields, layer, shapes, strict=True):
        with located(role):
            intersect_shapes(item.shape, shape)
    return size


def _unpacked(
    x: Value, hidden: Value, cell: Value, packed: Value, directions: int, has_bias: bool
) -> _Layer:
    """Input weights, recurrent weights and up to two biases, with gates in the order i, f, c, o."""
    op = x.builder.op
    depth, size = x.shape[2], cell.shape[-1] if cell.ndim else None
    if not isinstance(depth, int) or not isinstance(size, int) or not size:
        raise FerryError(f"the last sizes of {x.type} and {cell.type} must be fixed")
    rows = directions * 4 * size
    count = rows * (depth + size)
    biases, rest = divmod((packed.type.size or 0) - count, rows)
    if rest or not has_bias <= biases <= 2:
        raise FerryError(f"expected {count} weights and biases of {rows}, got {packed.type}")
    matrices, bias = split(packed.reshape([-1]), [count, -1], 0)
    # One bias marks the layout for CPUs. That for GPUs keeps each direction's matrices together.
    groups = 1 if biases == 1 else directions
    weights, recurrence = split(matrices.reshape([groups, -1]), [rows // groups * depth, -1], 1)

    def reordered(gates: Value, copies: int = 1) -> Value:
        return op.Gather(gates.reshape([directions * copies, 4, -1]), [0, 3, 1, 2], axis=1)

    weights, recurrence = (
        reordered(item).reshape([directions, 4 * size, -1]) for item in (weights, recurrence)
    )
    if has_bias:
        bias = pad(bias.reshape([directions, -1]), [0, 0, 0, 4 * size * (2 - biases)])
    else:
        bias = zeros(x.builder.vector(2 * rows), x.dtype)
    return _Layer(weights, recurrence, reordered(bias, 2).reshape([directions, -1]), hidden, cell)


def _with_zoneout(
    x: Value, layer: _Layer, direction: int, hidden_kept: float, cell_kept: float
) -> tuple[Value, Value, Value]:
    """One direction as a Loop. A share of each state survives a step; the output has none of it."""
    op = x.builder.op
    weights, recurrence, bias, hidden, cell = (op.Gather(item, direction) for item in layer)
    driven = matmul(x, weights, transpose_b=True) + op.Add(*split(bias, 2, 0))

    def step(driven: Value, _: Value, hidden: Value, cell: Value) -> list[Value]:
        gates = driven + matmul(hidden, recurrence, transpose_b=True)
        let_in, let_out, forget, candidate = split(gates, 4, 1)
        new_cell = op.Sigmoid(forget) * cell + op.Sigmoid(let_in) * op.Tanh(candidate)
        output = op.Sigmoid(let_out) * op.Tanh(new_cell)
        hidden = hidden * hidden_kept + output * (1 - hidden_kept)
        return [output, hidden, cell * cell_kept + new_cell * (1 - cell_kept)]

    y, _, hidden, cell = scan(step, driven, [hidden, hidden, cell], backwards=bool(direction))
    return x.builder.refine(y, (*x.shape[:2], None)), hidden, cell
