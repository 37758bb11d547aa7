"""Normalizations along the last axis, whole and spelled out."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.fusing import SEEDS, assert_as_plain, unfused_types
from tests.support.running import build, open_session, run_session

RANDOM = np.random.default_rng(5)
CLOSE = {"rtol": 2e-5, "atol": 2e-5}
WIDTH = 45
SCALE, BIAS = RANDOM.normal(size=(2, WIDTH)).astype(np.float32)


def floats(*shape):
    return RANDOM.normal(3, 2, shape).astype(np.float32)


def awkward(*shape):
    x = floats(5, *shape)
    x[0, ..., 0], x[1, ..., -1], x[2, ..., 1], x[3] = np.nan, np.inf, -np.inf, -np.inf
    return x


def kernel_count(model):
    assert unfused_types(model) == []
    return sum(len(node.doc_string.splitlines()) for node in ferry.bind(model).graph.node)


def whole(op, x):
    return op.LayerNormalization(x, SCALE, BIAS, outputs=1)[0]


def spelled(op, x):
    centred = x - op.ReduceMean(x, [-1])
    return centred / op.Sqrt(op.ReduceMean(op.Pow(centred, np.float32(2)), [-1]) + 1e-5) * SCALE


def by_moments(op, x):
    mean = op.ReduceMean(x, [-1])
    return (x - mean) * op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, [-1]) - mean * mean)) + BIAS


@pytest.mark.parametrize("normalized", [whole, spelled, by_moments])
def test_a_residual_sum_joins_the_normalization(normalized):
    g = ferry.Graph()
    x, y = (g.input(name, np.float32, [None, None, WIDTH]) for name in "xy")
    g.output("sum", total := x + BIAS + y)
    g.output("z", normalized(g.op, total))
    assert kernel_count(g.model()) == 1
    pairs = ((2, 19), (2, 19)), ((1, 7), (3, 1)), ((0, 2), (1, 2)), ((4, 900), (1, 900))
    feeds = [[floats(*shape, WIDTH) for shape in pair] for pair in pairs]
    assert_as_plain(g.model(), *feeds, [awkward(2, WIDTH), feeds[1][1][:1]], threads=2, **CLOSE)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax_of_any_length(op_type):
    model = build(lambda x: x.builder.op[op_type](x * 2.0), floats(1, 1), symbolic=True)
    assert kernel_count(model) == 1
    session = open_session(model)
    for length in (*range(1, 70, 3), 4096, 1_000_003):
        x = floats(11 if length < 5000 else 1, length)
        shifted = 2.0 * x - (2.0 * x).max(-1, keepdims=True).astype(np.float64)
        want = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        got = run_session(session, [x])[0]
        np.testing.assert_allclose(np.log(got) if op_type == "Softmax" else got, want, atol=1e-5)
    assert_as_plain(model, [floats(0, 3)], [floats(3, 0)], **CLOSE)
    got = run_session(session, [awkward(40)])[0]
    assert np.isnan(got).all(-1).tolist() == [True, True, False, True, False]
    assert got[2, 1] == (0 if op_type == "Softmax" else -np.inf)


def test_rms_normalization():
    model = onnx.parser.parse_model("""
        <ir_version: 11, opset_import: ["": 23]>
        rms (float[n, 45] x, float[45] scale) => (float[n, 45] y) {
            y = RMSNormalization <epsilon = 0.5> (x, scale)
        }
    """)
    assert kernel_count(model) == 1
    assert_as_plain(model, [awkward(WIDTH), SCALE], **CLOSE)


def test_a_mask_that_is_one_along_a_row_only_as_it_runs():
    model = build(lambda x, y: x.builder.op.Softmax(x + y), *[floats(1, 1)] * 2, symbolic=True)
    pairs = ((3, 40), (3, 1)), ((3, 1), (1, 40))
    assert_as_plain(model, *([floats(*shape) for shape in pair] for pair in pairs), **CLOSE)


def test_what_others_read_midway_is_kept():
    def function(x):
        op = x.builder.op
        peak, shifted = op.ReduceMax(x, [-1]), x - op.ReduceMin(x, [-1])
        return [peak, x - peak, shifted * op.CumSum(shifted, 0)]

    x = floats(6, WIDTH)
    assert_as_plain(build(function, x), [x])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_graphs(seed):
    """Maxima and minima round nothing. Of two zeros, they may give either."""
    random = np.random.default_rng(seed)

    def function(*inputs):
        op, values = inputs[0].builder.op, [*inputs]
        for _ in range(12):
            a, b = values[-random.integers(1, 4)], values[random.integers(len(values))]
            name = random.choice("Add Sub Mul ReduceMax ReduceMin ReduceMax CumSum".split())
            other = [-1] if name.startswith("Reduce") else 0 if name == "CumSum" else b
            values.append(op[name](a, other))
        return [values[-1], values[random.integers(3, 14)]]

    arrays = floats(3, 1), floats(WIDTH), floats(2, 3, WIDTH)
    assert_as_plain(build(function, *arrays), arrays, atol=1e-40)
