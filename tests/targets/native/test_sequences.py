"""Kernels that run back to back in one node, with moves and loops among them."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.fusing import assert_as_plain, unfused_types, whole_range
from tests.support.running import build, open_session, run, run_session
from tests.support.standard_models import parse

X = whole_range(np.random.default_rng(0), np.int32, (4, 6, 5))
INDICES = np.int64([[3, -1], [0, 2]])
MOVES = {
    "slice": lambda op, x: op.Slice(x, [1, -4], [99, -1], [1, -1], [2, 1]),
    "concat": lambda op, x: op.Concat(x, X[:, :2], x, axis=-2),
    "split": lambda op, x: op.Split(x, [1, 4], axis=2, outputs=2)[1],
    "pad": lambda op, x: op.Pad(x, [1, 0, 2, 0, 3, 1], -1),
    "transpose": lambda op, x: op.Transpose(x, perm=[2, 0, 1]),
    "gather": lambda op, x: op.Gather(x, INDICES, axis=1),
    "scatter": lambda op, x: op.ScatterND(x, INDICES, X[0, :2]),
    "views": lambda op, x: op.Transpose(op.Squeeze(op.Unsqueeze(x, [0, -1]), [0])),
}
LOOP = """
    sums (int32[5] first, int32[7, 5] rows) => (int32[5] last, int32[7, 5] every)
    <int64 turns = {TURNS}, bool always = {1}> {
        last, every = Loop (turns, always, first) <body = turn (int64 i, bool go, int32[5] total)
            => (bool on, int32[5] next, int32[5] square)
            <int32[5] row, int32[5] twice, int32[5] steps = {1, 2, 3, 4, 5}> {
            row = Gather (rows, i)
            twice = Mul (total, steps)
            next = Add (twice, row)
            square = Mul (next, total)
            on = Identity (go)
        }>
    }
"""


def between_regions(move):
    return lambda x: move(x.builder.op, x * 3 + 1) * 3 + 1


@pytest.mark.parametrize("move", MOVES)
def test_a_move_keeps_a_sequence_whole(move):
    model = build(between_regions(MOVES[move]), X)
    assert [node.op_type for node in ferry.bind(model).graph.node] == ["OnnxFerrySequence"]
    assert_as_plain(model, [X])


def test_a_node_of_onnxruntime_between_two_sequences():
    def function(x):
        first = x.builder.op.Transpose(x * 3 + 1)
        return [first, x.builder.op.Transpose(x.builder.op.CumSum(first, 0) * first + 1)]

    model = build(function, X)
    assert unfused_types(model) == ["CumSum"]
    assert_as_plain(model, [X])


def test_an_error_names_the_node_inside():
    def function(x, places):
        return x.builder.op.Gather(x * 3 + 1, places, name="pick") * 3 + 1

    model = build(function, X, INDICES)
    assert unfused_types(model) == []
    session = open_session(model)
    with pytest.raises(Exception, match=r"node 'pick'.*index 4"):
        run_session(session, [X, INDICES + 1])
    assert run_session(session, [X, INDICES])[0].shape == (2, 2, 6, 5)


def test_a_bad_scatter_index_is_an_error():
    model = build(lambda x, at: x.builder.op.ScatterND(x * 3 + 1, at, X[0, :2]), X, INDICES)
    assert unfused_types(model) == []
    with pytest.raises(Exception, match="index -7 is out of range"):
        run_session(open_session(model), [X, np.int64([[0, 0], [1, -7]])])


def test_a_loop_is_one_node():
    model = parse(LOOP.replace("TURNS", "7"))
    assert unfused_types(model) == []
    assert_as_plain(model, [X[0, 0], X.reshape(-1, 5)[:7]])


def test_an_error_ends_a_loop():
    session = open_session(
        parse(LOOP.replace("TURNS", "8").replace("[7, 5] every", "[8, 5] every"))
    )
    with pytest.raises(Exception, match="index 7"):
        run_session(session, [X[0, 0], X.reshape(-1, 5)[:7]])


def test_a_loop_that_may_end_early_stays():
    text = LOOP.replace("TURNS", "7").replace("Identity (go)", "Not (go)")
    model = parse(text.replace("[7, 5] every", "[?, 5] every"))
    assert unfused_types(model) == ["Loop"]
    assert_as_plain(model, [X[0, 0], X.reshape(-1, 5)[:7]])


def test_a_move_relies_on_no_stated_shape():
    def function(x, shape):
        op = x.builder.op
        return op.Transpose(x.builder.refine(op.Reshape(x, shape), (4, 6, 5)) * 3 + 1)

    model = build(function, X, np.int64(X.shape))
    onnx.checker.check_model(model)
    (y,) = run_session(open_session(model), [X, np.int64([2, 12, 5])])
    np.testing.assert_array_equal(y, (X.reshape(2, 12, 5) * 3 + 1).T, strict=True)


def test_cuts_and_joins_of_symbolic_sizes():
    def function(x, other):
        op = x.builder.op
        left, right = op.Split(x * 2.0 + 1.0, [2, 4], axis=-1, outputs=2)
        bounds = (1, 2**63 - 1), (-(2**63), -2), (-3, 2), (50, 60)
        parts = [op.Slice(right, [start], [end], [1]) for start, end in bounds]
        return [op.Gather(left, -1, axis=2), op.Concat(other, *parts, axis=1) * 3.0 + 1.0]

    g = ferry.Graph()
    inputs = g.input("x", np.float32, ["a", "b", 6]), g.input("other", np.float32, ["c", "d", 4])
    for index, y in enumerate(function(*inputs)):
        g.output(f"y{index}", y)
    assert unfused_types(g.model()) == []
    sizes = (2, 5, 2, 3), (1, 1, 1, 1), (3, 4, 1, 0), (2, 0, 2, 1), (900, 30, 900, 2)
    draw = np.random.default_rng(0).standard_normal
    feeds = [[draw((a, b, 6), np.float32), draw((c, d, 4), np.float32)] for a, b, c, d in sizes]
    assert_as_plain(g.model(), *feeds, threads=2)
    with pytest.raises(Exception, match="can't join sizes"):
        run(g.model(), feeds[0][0], feeds[1][1])
