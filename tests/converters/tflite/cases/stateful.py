"""Recurrent layers, variables and control flow. Every case is run several times in a row."""

import numpy as np

from tests.converters.tflite.cases.drawing import cases
from tests.converters.tflite.cases.layers import types
from tests.support.tflite_files import Graph, Tensor, constant, fed, single

BATCH, STEPS, INPUTS, CELLS = 2, 3, 5, 4
HYBRID_TOLERANCE = 0.02


def _state(size, like=None):
    return (like or Tensor("float32")).like(shape=(BATCH, size), variable=True)


def _sequence(draw, op, dtype, time_major):
    steps = [(BATCH, STEPS), (STEPS, BATCH)][time_major] if "SEQUENCE" in op else (BATCH,)
    return draw.input(dtype, *steps, INPUTS, span=4)


def _lstm_weights(draw, kind, outputs, gates, peepholes):
    """The 17 inputs behind `x`, but for the projection's bias."""
    stored, integer = types(kind)[1], kind == "int8"

    def each(make, count=4):
        return [make() if index >= 4 - gates else None for index in range(count)]

    def bias():
        return constant(draw.rng.integers(-3000, 3000, CELLS), "int32", scale=1e-4)

    return [
        *each(lambda: draw.weights(stored, CELLS, INPUTS)),
        *each(lambda: draw.weights(stored, CELLS, outputs)),
        *each(
            lambda: draw.weights("int16" if integer else stored, CELLS) if peepholes else None, 3
        ),
        *each(bias if integer else lambda: draw.weights("float32", CELLS)),
    ]


@cases(
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 hybrid int8",
    "plain peepholes projected normalized",
)
def lstm(draw, op, kind, variant):
    (dtype, stored), time_major, gates = types(kind), draw.flag(), draw.pick(4, 4, 3)
    outputs = 3 if variant == "projected" else CELLS
    x, y = _sequence(draw, op, dtype, time_major), draw.scaled(dtype, 2)
    weights = _lstm_weights(draw, kind, outputs, gates, variant == "peepholes")
    projection, norms, inner, cell = [None, None], [None] * 4, [], None
    if kind == "int8":
        cell = Tensor("int16", scale=2.0 ** draw.number(-13, -10))
        hidden = draw.scaled("int8", 2).like(zero=draw.number(-9, 9)) if outputs == 3 else y.like()
        inner = [*(draw.scaled("int16", 16) for _ in range(4)), hidden]
    if variant == "projected":
        w = draw.weights(stored, outputs, CELLS)
        projection = [w, draw.bias(inner[4] if inner else x, w, outputs) if draw.flag() else None]
    if variant == "normalized":
        norms[4 - gates :] = [
            draw.weights("int16" if inner else "float32", CELLS) for _ in range(gates)
        ]
    options = {"cell_clip": draw.pick(0.0, 0.7), "proj_clip": draw.pick(0.0, 0.4)}
    options |= {"fused": "TANH", "asymmetric": draw.flag()}
    options |= {"time_major": time_major} if op != "LSTM" else {}
    inputs = [x, *weights, *projection, _state(outputs, y), _state(CELLS, cell), *norms]
    tolerance = HYBRID_TOLERANCE if kind == "hybrid" else 1e-4
    graph = single(op, *inputs, out=y, intermediates=inner, tolerance=tolerance, **options)
    return graph.returning(y, inputs[19])  # The cell shows differences that the output hides.


@cases([-18, -16, -8])
def lstm_without_tanh(draw, exponent):
    """TensorFlow's converter writes such scales for cells that stay small, or grow large."""
    while True:
        graph = lstm(draw, "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", "plain")
        if graph.nodes[0][1][1]:  # It has an input gate.
            graph.outputs[1].scale = 2.0**exponent
            return graph


def _both_ways(draw, op, kind, weights, states, auxiliary, **options):
    """`auxiliary` makes the weights of the second input."""
    time_major, merge, mode = draw.flag(), draw.flag(), draw.pick("alone", "stacked", "crossed")
    if op.endswith("RNN") and kind == "hybrid":  # Other modes are refused.
        mode, time_major = "alone", False
    x, second = (_sequence(draw, op, "float32", time_major) for _ in range(2))
    extra = [w if mode == "stacked" else None for w in auxiliary]
    inputs = [x, *weights, *states, None if mode == "alone" else second, *extra]
    options |= {"time_major": time_major, "merge": merge, "asymmetric": draw.flag()}
    out = [x.like() for _ in range(2 - merge)]
    return single(
        op, *inputs, out=out, tolerance=HYBRID_TOLERANCE if kind == "hybrid" else 1e-5, **options
    )


@cases("float32 hybrid")
def bidirectional_lstm(draw, kind):
    weights = [
        x for _ in range(2) for x in (*_lstm_weights(draw, kind, CELLS, 4, True), None, None)
    ]
    auxiliary = [draw.weights(types(kind)[1], CELLS, INPUTS) for _ in range(8)]
    states = [_state(CELLS) for _ in range(4)]
    return _both_ways(
        draw, "BIDIRECTIONAL_SEQUENCE_LSTM", kind, weights, states, auxiliary, fused="TANH"
    )


@cases("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", "float32 hybrid")
def rnn(draw, op, kind):
    def matrix(columns):
        return draw.weights(types(kind)[1], CELLS, columns)

    def direction():
        return [matrix(INPUTS), matrix(CELLS), draw.weights("float32", CELLS), _state(CELLS)]

    fused = draw.pick("TANH", "RELU6")
    if op.startswith("BI"):
        auxiliary = [matrix(INPUTS), matrix(INPUTS)]
        return _both_ways(draw, op, kind, direction() + direction(), [], auxiliary, fused=fused)
    options = {"time_major": draw.flag()} if op != "RNN" else {}
    x = _sequence(draw, op, "float32", options.get("time_major", False))
    tolerance = HYBRID_TOLERANCE if kind == "hybrid" else 1e-5
    return single(
        op, x, *direction(), fused=fused, asymmetric=draw.flag(), tolerance=tolerance, **options
    )


@cases("float32 hybrid int8")
def svdf(draw, kind):
    (dtype, stored), rank, integer = types(kind), draw.number(1, 2), kind == "int8"
    x, features = draw.input(dtype, BATCH, INPUTS), draw.weights(stored, 3 * rank, INPUTS)
    times = draw.weights("int16" if integer else stored, 3 * rank, 4)
    if integer:
        times.data //= 8  # The sums must fit int32.
    state = _state(12 * rank, draw.scaled("int16", 60) if integer else None)
    inputs = [x, features, times, draw.bias(state, times, 3, "int32"), state]
    graph = single(
        "SVDF", *inputs, out=draw.scaled(dtype), rank=rank, fused="RELU", asymmetric=draw.flag()
    )
    return graph.returning(*graph.outputs, state)


def handle(graph, name):
    return graph.add("VAR_HANDLE", out=Tensor("resource"), container="", shared_name=name)


def accumulate(graph, variable, x):
    total = graph.add("ADD", graph.add("READ_VARIABLE", variable, out=x.like()), x, fused="NONE")
    graph.add("ASSIGN_VARIABLE", variable, total, out=[])
    return total


def starting_from(name, array):
    """A graph that first sets a variable, from float16 as in a compressed model."""
    init, main = Graph(), Graph()
    value = init.add("DEQUANTIZE", constant(array, "float16"), out=Tensor("f4", array.shape))
    init.add("ASSIGN_VARIABLE", handle(init, name), value, out=[])
    main.add("CALL_ONCE", out=[], init=init)
    return main


@cases()
def streaming(draw):
    g = starting_from("total", np.arange(3))
    return g.returning(accumulate(g, handle(g, "total"), draw.input("float32", 3)))


@cases()
def variable_in_a_loop(draw):
    g, x = starting_from("total", np.ones(3)), draw.input("float32", 3)

    def carried():
        return [Tensor("int32"), Tensor("resource"), x.like()]

    cond, body = Graph(*carried()), Graph(*carried())
    cond.add("LESS", cond.inputs[0], 3, out=Tensor("bool"))
    accumulate(body, *body.inputs[1:])
    body.returning(body.add("ADD", body.inputs[0], 1, fused="NONE"), *body.inputs[1:])
    variable = handle(g, "total")
    count, *_ = g.add(
        "WHILE", fed(np.int32(draw.number(0, 2))), variable, x, out=carried(), cond=cond, body=body
    )
    return g.returning(count, g.add("READ_VARIABLE", variable, out=x.like()))


@cases([False, True])
def branches(draw, flag):
    x = draw.input("float32", 4)
    then, otherwise, inner = (Graph(x.like()) for _ in range(3))
    inner.add("MUL", inner.inputs[0], 3.0, fused="RELU")
    then.add(
        "STABLEHLO_COMPOSITE", *then.inputs, name="a.b", decomposition=inner, attributes=b"\0\0\1"
    )
    otherwise.add("NEG", *otherwise.inputs)
    return single("IF", fed([flag]), x, out=x.like(), then=then, otherwise=otherwise)
