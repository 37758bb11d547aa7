"""Rules for recurrent layers. Each gives its new state behind the outputs that the file lists."""

from collections.abc import Sequence

from onnx_ferry.converters.common import integer_layers
from onnx_ferry.converters.common.integer_arithmetic import centred
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.quantization import requantize
from onnx_ferry.converters.common.recurrence import Cell, scan
from onnx_ferry.converters.common.shaping import concat, expand_dims
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tflite.cells import Given, Lstm, LstmWeights, joined, product, squashed
from onnx_ferry.converters.tflite.integer_lstm import IntegerLstm
from onnx_ferry.converters.tflite.operands import as_output
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    context: Context,
    x: Value,
    *others: Value | None,
    activation: str,
    cell_clip: float,
    projection_clip: float,
    asymmetric: bool,
    time_major: bool = True,
    basic: bool = False,
    intermediates: Sequence[SourceTensor] = (),
) -> Sequence[Value]:
    if basic:
        raise FerryError("the basic kernel, which only the old converter wrote, is not converted")
    given = _given(context, [x, *others], (20, 24))
    weights, (hidden, cell) = LstmWeights.of(given[1:18], given[20:]), _needed(given[18:20])
    layer: Lstm | IntegerLstm
    if context.is_quantized():
        scales = (context.input_quantization(), hidden.quantization, cell.quantization)
        layer = IntegerLstm(weights, *scales, intermediates, cell_clip, projection_clip)
    else:
        layer = Lstm(weights, activation, cell_clip, projection_clip, asymmetric)
    return _run(layer.step, layer.driven(x), [hidden, cell], time_major)


@RULES.add("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    context: Context,
    x: Value,
    *others: Value | None,
    activation: str,
    cell_clip: float,
    projection_clip: float,
    merge: bool,
    time_major: bool,
    asymmetric: bool,
) -> Sequence[Value]:
    """An auxiliary input adds to both directions if it has weights, and else feeds the second."""
    given, runs = _given(context, [x, *others], (48,)), []
    for side in (0, 1):
        weights = LstmWeights.of(given[1 + 17 * side :])
        layer = Lstm(weights, activation, cell_clip, projection_clip, asymmetric)
        auxiliary, extra = given[39], [item for item in given[40 + 4 * side :][:4] if item]
        driven = layer.driven(auxiliary.value if auxiliary and side and not extra else x)
        if auxiliary and extra:
            driven = driven + product(auxiliary.value, extra, asymmetric)
        state = _needed(given[35 + 2 * side :][:2])
        runs.append(_run(layer.step, driven, state, time_major, backwards=bool(side)))
    return _both_ways(runs, merge)


@RULES.add("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    context: Context,
    x: Value,
    *others: Value | None,
    activation: str,
    asymmetric: bool,
    time_major: bool = True,
    merge: bool = False,
) -> Sequence[Value]:
    both = context.node.op.startswith("BI")
    given = _given(context, [x, *others], (12 if both else 5,))

    def run(side: int) -> list[Value]:
        weights, recurrent, bias, state = _needed(given[1 + 4 * side :][:4])
        auxiliary, extra = (given[9], given[10 + side]) if both else (None, None)
        if both and (auxiliary or time_major) and weights.value.dtype.kind != "f":
            raise FerryError("quantized weights convert only batch first, with no auxiliary input")
        source = auxiliary.value if auxiliary and side and not extra else x
        driven = product(source, [weights], asymmetric) + bias.value
        if auxiliary and extra:
            driven = driven + product(auxiliary.value, [extra], asymmetric)

        def step(driven: Value, hidden: Value) -> list[Value]:
            return [squashed(driven + product(hidden, [recurrent], asymmetric), activation)]

        return _run(step, driven, [state], time_major, backwards=bool(side))

    return _both_ways([run(0), run(1)], merge) if both else run(0)


@RULES.add("SVDF")
def svdf(
    context: Context, x: Value, *others: Value | None, rank: int, activation: str, asymmetric: bool
) -> Sequence[Value]:
    """Each filter remembers its latest features, and weighs them over time."""
    op, given = context.op, _given(context, [x, *others], (5,))
    (features, times, state), bias = _needed([*given[1:3], given[4]]), given[3]
    if x.ndim != 2 or times.value.ndim != 2 or rank < 1 or times.value.static_shape[0] % rank:
        raise FerryError(f"rank {rank} does not fit {x.type} and the weights {times.value.type}")
    (filters, memory), batch = times.value.static_shape, size_of(x, 0)
    if context.is_quantized():
        source = context.input_quantization()
        factor = source.step * features.quantization.step / state.quantization.step
        sums = integer_layers.matmul(x, joined([features]), (source.zero, 0))
        latest = requantize(sums, factor, state.quantization)
    else:
        latest = product(x, [features], asymmetric)
    earlier = _for_batch(state.value, latest).reshape([batch, filters, memory])
    history = concat([op.Slice(earlier, [1], [memory], [2]), expand_dims(latest, 2)], 2)
    if context.is_quantized():
        terms = centred(history, state.quantization.zero) * centred(times.value, 0)
    else:
        terms = history * times.real
    y = op.ReduceSum(terms.reshape([batch, filters // rank, rank * memory]), [2], keepdims=0)
    y = y + bias.value if bias else y
    if context.is_quantized():  # The integer kernel leaves the activation to the output's range.
        y = as_output(context, y, state.quantization.step * times.quantization.step)
    else:
        y = squashed(y, activation)
    return y, history.reshape([batch, filters * memory])


def _given(
    context: Context, inputs: Sequence[Value | None], counts: Sequence[int]
) -> list[Given | None]:
    if len(inputs) not in counts:
        raise FerryError(f"takes {' or '.join(map(str, counts))} inputs, got {len(inputs)}")
    return [
        None if x is None or x.type.size == 0 else Given(x, context.declared_input(index))
        for index, x in enumerate(inputs)
    ]


def _needed(given: Sequence[Given | None]) -> list[Given]:
    if not all(given):
        raise FerryError("lacks weights, a bias or its state")
    return [item for item in given if item]


def _for_batch(state: Value, rows: Value) -> Value:
    """A state's default has the batch size that the file stores, which may be 1 for any."""
    batch = size_of(rows, rows.ndim - 2)
    if state.ndim != 2:
        return state.reshape([batch, -1])
    if state.shape[0] == rows.shape[-2] and isinstance(batch, int):
        return state
    if isinstance(batch, int) and isinstance(state.shape[0], int) and state.shape[0] != 1:
        raise FerryError(f"the file fixes its state at {state.type}, so the batch can't be {batch}")
    y = state.builder.op.Expand(state, state.builder.vector(batch, 1))
    return state.builder.refine(y, (None, state.shape[1]))


def _run(
    cell: Cell, driven: Value, state: Sequence[Given], time_major: bool, backwards: bool = False
) -> list[Value]:
    """An input of rank 2 is one step."""
    op = driven.builder.op
    if driven.ndim not in (2, 3):
        raise FerryError(f"the input must have rank 2 or 3, got {driven.ndim}")
    swap = driven.ndim == 3 and not time_major
    steps = op.Transpose(driven, perm=[1, 0, 2]) if swap else driven
    start = [_for_batch(item.value, steps) for item in state]
    if driven.ndim == 2:
        y, *_ = last = cell(driven, *start)
    else:
        y, *last = scan(cell, steps, start, backwards)
    following = [
        new if old.value.ndim == 2 else new.reshape(op.Shape(old.value))
        for new, old in zip(last, state, strict=True)
    ]
    return [op.Transpose(y, perm=[1, 0, 2]) if swap else y, *following]


def _both_ways(runs: Sequence[Sequence[Value]], merge: bool) -> list[Value]:
    outputs = [run[0] for run in runs]
    return [*([concat(outputs, -1)] if merge else outputs), *runs[0][1:], *runs[1][1:]]
