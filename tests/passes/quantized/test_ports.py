"""Integer inputs and outputs."""

import warnings

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.tflite_files import Graph, Tensor, fed
from tests.support.tosa_files import convert_bytes
from tests.support.tosa_target import elements, model_of, normal, run_file, unoptimized

X = normal(2, 3, 4)
GRIDS = {"s": np.float32(0.02), "z": np.int8(-3), "t": np.float32(0.5), "flat": [2, -1]}
LEVELS = (np.rint(X / GRIDS["s"]) - 3).clip(-128, 127).astype(np.int8)


def with_integer_ports(source, **ranges):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = ferry.to_tosa(source, integer_ports=True, input_ranges=ranges)
    return data, [str(item.message) for item in caught]


def test_ports_become_integers_through_moves_and_keep_their_names():
    nodes = """
        m = Transpose(x) a, b = Split<num_outputs=2>(m)
        p = QuantizeLinear(a, s, z) q = QuantizeLinear(b, s, z)
        c = DequantizeLinear(p, s, z) d = DequantizeLinear(q, s, z) e = Max(c, d)
        r = QuantizeLinear(e, s, z) first = DequantizeLinear(r, t, z)
        f = DequantizeLinear(r, s, z) g = Reshape(f, flat) _, y = Split<num_outputs=2>(g)
    """
    model = model_of(nodes, {"x": X}, GRIDS, ["y", "first"])
    data, report = with_integer_ports(model, x=(-9, 9))
    assert report == [
        "input 'x' is int8, with scale 0.02 and zero point -3",
        "output 'y' is int8, with scale 0.02 and zero point -3",
        "output 'first' is int8, with scale 0.5 and zero point -3",
    ]
    graph = convert_bytes(data).graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["x", "y", "first"]
    assert "FP32" not in elements(data)
    for got, want, scale in zip(run_file(data, LEVELS), unoptimized(model, X), "st", strict=True):
        np.testing.assert_array_equal((got + np.float32(3)) * GRIDS[scale], want)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[r] y = Relu(x)", "input 'x' stays float32: node 'r' (Relu) reads it as floats"),
        ("[r] y = Relu(d)", "output 'y' stays float32: node 'r' (Relu) computes it in floats"),
        ("y = QuantizeLinear(x, t, z)", "'x' stays float32: it is quantized in several ways"),
        ("y = Transpose(x)", "'x' stays float32: the output 'y' passes its floats on"),
        ("h = Mul(x, t) y = QuantizeLinear(h, s, z)", "(Mul) reads it as floats"),
    ],
)
def test_a_port_that_stays_float_is_named(nodes, words):
    nodes = f"q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {nodes}"
    model = model_of(nodes, {"x": X}, GRIDS, "qy")
    data, report = with_integer_ports(model)
    assert any(words in line for line in report)
    got = run_file(data, LEVELS if words.startswith("output") else X)
    np.testing.assert_array_equal(got[1], unoptimized(model, X)[1])


def test_state_is_no_port():
    nodes = "q = QuantizeLinear(v, s, z) v_next = DequantizeLinear(q, t, z) y = Identity(q)"
    _, report = with_integer_ports(model_of(nodes, {"v": X}, GRIDS | {"v": X}, ["y", "v_next"]))
    assert not any("'v" in line for line in report)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -3), (np.uint8, 128), (np.int16, 0)])
def test_the_edges_of_a_tflite_file(dtype, zero, tmp_path):
    graph = Graph()
    q = graph.add("QUANTIZE", fed(X), out=Tensor(dtype, X.shape, 0.02, zero))
    graph.add("DEQUANTIZE", q, out=Tensor(np.float32, X.shape))
    data, report = with_integer_ports(graph.save(tmp_path / "m.tflite"))
    assert all(f"scale 0.02 and zero point {zero}" in line for line in report[:2])
    assert "FP32" not in elements(data)
    np.testing.assert_array_equal(run_file(data, LEVELS)[0], LEVELS)
