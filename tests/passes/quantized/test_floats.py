"""What stays float in a quantized model is named, wherever it lies."""

import numpy as np
import pytest

from tests.converters.tflite.cases import drawn
from tests.support.tflite_files import Graph, Tensor, fed
from tests.support.tosa_target import model_of, normal, written

X = normal(2, 3)
GRID = {"s": np.float32(0.02), "z": np.int8(-3), "w": np.int8([1, 2, 3])}
PAIR = "q = QuantizeLinear(a, s, z) b = DequantizeLinear(q, s, z)"


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        (f"a = Transpose(x) {PAIR} y = Flatten(b)", ""),
        ("a = Exp(x) y = Tanh(a)", ""),
        (f"[head] a = Exp(x) {PAIR} [tail] y = Tanh(b)", "nodes 'head' (Exp), 'tail' (Tanh): each"),
        ("k = DequantizeLinear(w, s, z) l = Neg(k) [m] y = MatMul(x, l)", "node 'm' (MatMul): it"),
    ],
)
def test_the_ends_of_a_model(nodes, named):
    _, warnings = written(model_of(nodes, {"x": X}, GRID))
    assert [text.partition(" stays float")[0] for text in warnings] == [named] * bool(named)


def test_a_float_layer_in_a_tflite_file(tmp_path):
    def quantized(x):
        return graph.add("QUANTIZE", x, out=Tensor(np.int8, X.shape, 0.02, -3))

    def real(q):
        return graph.add("DEQUANTIZE", q, out=Tensor(np.float32, X.shape))

    graph = Graph()
    x = real(quantized(fed(X)))
    assert not written(graph.save(tmp_path / "m.tflite"))[1]
    graph.returning(real(quantized(graph.add("EXP", x))))
    (text,) = written(graph.save(tmp_path / "m.tflite"))[1]
    assert "(Exp)" in text


@pytest.mark.parametrize("name", ["depthwise-hybrid", "svdf-hybrid", "rnn-RNN-hybrid"])
def test_a_hybrid_layer(name, tmp_path):
    _, warnings = written(drawn(name)[0].save(tmp_path / "m.tflite"))
    assert any("'g0t1'" in text and "stays float" in text for text in warnings)
