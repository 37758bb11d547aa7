"""LSTM and GRU against plain onnxruntime."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.fusing import assert_as_plain, unfused_types
from tests.support.running import run

RANDOM = np.random.default_rng(8)
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def cell(kind, hidden, direction="forward", states=0, has_bias=True, extra=(), **settings):
    g, sides = ferry.Graph(), 1 + (direction == "bidirectional")
    rows, x = (3 + (kind == "LSTM")) * hidden, g.input("x", np.float32, ["t", "b", 7])
    firsts = [g.input(f"s{i}", np.float32, [sides, f"b{i}", hidden]) for i in range(states)]
    weights = floats(sides, rows, 7) / 2, floats(sides, rows, hidden) / hidden
    bias = floats(sides, 2 * rows) if has_bias else None
    settings = ({"linear_before_reset": 1} if kind == "GRU" else {}) | settings
    settings |= {"hidden_size": hidden, "direction": direction, "outputs": 2 + (kind == "LSTM")}
    for index, y in enumerate(g.op[kind](x, *weights, bias, None, *firsts, *extra, **settings)):
        g.output(f"y{index}", y)
    return g.model()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "hidden", "states"),
    [("LSTM", 1, 0), ("LSTM", 21, 1), ("LSTM", 64, 2), ("GRU", 32, 0), ("GRU", 45, 1)],
)
def test_cells(kind, hidden, states, direction):
    model = cell(kind, hidden, direction, states, has_bias=hidden != 32)
    assert kind not in unfused_types(model)
    sides = 1 + (direction == "bidirectional")
    feeds = [
        [floats(steps, batch, 7) * scale, *floats(states, sides, batch, hidden)]
        for steps, batch, scale in ((1, 1, 1), (9, 3, 1), (40, 17, 1), (3, 5, 1e4))
    ]
    assert_as_plain(model, *feeds[:3], threads=2, **CLOSE)
    assert_as_plain(model, feeds[3], atol=1e-2)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_nan_spoils_only_the_rest_of_its_own_sequence(kind):
    x = floats(4, 2, 7)
    x[2, 1, 0] = np.nan
    y = run(cell(kind, 5), x)[0]
    assert np.isnan(y).mean((1, 3)).tolist() == [[0, 0], [0, 0], [0, 1], [0, 1]]


def test_no_steps_leave_zeros():
    y, h, c = run(cell("LSTM", 5, states=2), floats(0, 2, 7), *floats(2, 1, 2, 5))
    assert (y.shape, h.shape, h.any(), c.any()) == ((0, 1, 2, 5), (1, 2, 5), False, False)


def test_a_state_of_another_batch_is_an_error():
    with pytest.raises(Exception, match=r"must have the shape \[1, 3, 5\]"):
        run(cell("GRU", 5, states=1), floats(2, 3, 7), floats(1, 2, 5))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh"]}),
        ("LSTM", {"extra": [None, None, floats(1, 15)]}),
        ("GRU", {"linear_before_reset": 0}),
    ],
)
def test_other_cells_stay(kind, settings):
    assert kind in unfused_types(cell(kind, 5, **settings))


@pytest.mark.usefixtures("other_vectors")
def test_other_vectors():
    assert_as_plain(cell("LSTM", 37), [floats(5, 10, 7)], **CLOSE)
