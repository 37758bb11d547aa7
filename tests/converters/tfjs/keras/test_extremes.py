"""Activations and recurrent layers over float32's whole range, and inputs that are invalid."""

import math

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import run
from tests.support.tfjs_layers import layer, sequential, write

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = np.float32([1e-3, 1, 9, 17, 30, 87, 89, 100, 1e3, 1e7, 1e13, 1e20, 1e30, 3e38])
X = np.concatenate([SIZES, -SIZES])
GATES = {"GRU": 3, "LSTM": 4, "SimpleRNN": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FUNCTIONS = {
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "gelu_new": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "relu": lambda x: np.maximum(x, 0),
    "selu": lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "swish": lambda x: x * sigmoid(x),
    "tanh": np.tanh,
}


def predict(folder, entry, x, weights=None):
    model = ferry.convert(write(folder, sequential(entry, shape=[None, *x.shape[1:]]), weights))
    return run(model, x, route="portable")[0]


def cell_weights(kind, scope="r"):
    ones = np.ones((1, GATES[kind]))
    return {f"{scope}/kernel": ones, f"{scope}/recurrent_kernel": ones}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_activation_overflows(name, tmp_path):
    (got,) = predict(tmp_path, layer("Activation", "a", activation=name), X[None])
    np.testing.assert_allclose(got, FUNCTIONS[name](X.astype(float)), rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("kind", GATES)
def test_no_activation_overflows_in_a_cell(kind, name, tmp_path):
    x, f = X[abs(X) < 1e10], FUNCTIONS[name]
    entry = layer(kind, "r", units=1, activation=name, recurrent_activation=name, use_bias=False)
    got = predict(tmp_path, entry, x[:, None, None], cell_weights(kind))
    y = f(x.astype(float))
    want = {"GRU": (1 - y) * y, "LSTM": y * f(y * y), "SimpleRNN": y}[kind]
    np.testing.assert_allclose(got[:, 0], want, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("kind", GATES)
def test_a_nan_reaches_every_later_step(kind, sequences, tmp_path):
    inner = layer(kind, "r", units=1, use_bias=False, return_sequences=sequences)
    weights = cell_weights(kind, "both/forward_r") | cell_weights(kind, "both/backward_r")
    x = np.float32([[1, np.nan, 1], [1, np.inf, 1]])[..., None]
    spoilt, clean = predict(tmp_path, layer("Bidirectional", "both", layer=inner), x, weights)
    assert np.isnan(spoilt).tolist() == ([[0, 1], [1, 1], [1, 0]] if sequences else [1, 1])
    assert np.isfinite(clean).all()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kind", GATES)
def test_a_nan_passes_through_stacked_layers(kind, backwards, tmp_path):
    options = {"units": 1, "use_bias": False, "return_sequences": True}
    layers = [
        layer(kind, name, go_backwards=backwards and name == "b", **options) for name in "abc"
    ]
    weights = {key: x for name in "abc" for key, x in cell_weights(kind, name).items()}
    model = ferry.convert(write(tmp_path, sequential(*layers, shape=[None, 3, 1]), weights))
    spoilt, clean = run(model, np.float32([[1, np.nan, 1], [1, 1, 1]])[..., None])[0]
    assert np.isnan(spoilt).ravel().tolist() == [backwards, True, True]
    assert np.isfinite(clean).all()
    assert [node.op_type for node in model.graph.node].count("CumSum") == (3 if backwards else 1)


def test_a_threshold_keeps_a_nan(tmp_path):
    got = predict(tmp_path, layer("ThresholdedReLU", "t"), np.float32([[np.nan, 1, 2]]))
    np.testing.assert_array_equal(got, [[np.nan, 0, 2]])


@pytest.mark.parametrize("index", [-1, 2])
@pytest.mark.parametrize(
    ("entry", "weights"),
    [
        (layer("Embedding", "e", input_dim=2, output_dim=1), {"e/embeddings": [[1], [2]]}),
        (layer("CategoryEncoding", "e", num_tokens=2), None),
    ],
)
def test_an_index_out_of_range_fails_the_run(entry, weights, index, tmp_path):
    with pytest.raises(Exception, match="out of data bounds"):
        predict(tmp_path, entry, np.float32([[0, index]]), weights)
