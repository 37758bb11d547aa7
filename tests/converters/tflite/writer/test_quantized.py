"""QDQ graphs become quantized operators, with the model's own scales."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.tflite import schema
from tests.support.qdq_cases import CASES, CONSTANTS, quantized
from tests.support.tflite_target import (
    assert_computes_alike,
    assert_gives,
    elements,
    operators,
    tensors,
    written,
)
from tests.support.tosa_files import integers
from tests.support.tosa_target import model_of, normal, unoptimized

WITHOUT_KERNELS = """
    Conv(a,u) level Div(a IsNaN InstanceNorm
    GroupNorm Gelu(a) Flatten(q)r=Softmax
""".split()


@pytest.mark.parametrize("nodes", CASES)
def test_is_within_a_step_and_has_no_floats_unless_it_says_so(nodes):
    model, arrays = quantized(nodes, (np.int8, np.uint8)[CASES.index(nodes) % 2])
    data, warnings = written(model)
    assert_gives(data, arrays, unoptimized(model, *arrays), steps=1)
    stays_float = any(word in nodes.replace(" ", "") for word in WITHOUT_KERNELS)
    assert ("float32" in elements(data), bool(warnings)) == (stays_float, stays_float)


def test_a_layer_keeps_its_scales_and_takes_its_activation():
    model, _ = quantized("p = Conv(a, w, c) r = Relu(p)")
    data, _ = written(model, channels_last=["qa", "y"])
    assert operators(data) == {"CONV_2D": 1}
    records = [
        x["quantization"].record(schema.QUANTIZATION) for x in tensors(data) if x["quantization"]
    ]
    assert (records[0]["scales"], records[0]["zeros"]) == ([np.float32(0.0213)], [-8])
    assert CONSTANTS["ws"].tolist() in [record["scales"] for record in records]


def test_weights_with_a_zero_point_take_the_kernel_for_uint8():
    model, arrays = quantized(
        "z = Constant<value=uint8{100}>() v = DequantizeLinear(u8, one, z) r = Conv(a, v, c)"
    )
    assert elements(assert_computes_alike(model, *arrays, steps=1)) == {"int8", "uint8", "int32"}


@pytest.mark.parametrize(
    "nodes", ["p = Conv<pads=[1,1,1,1]>(a, w) r = Add(p, b)", "r = HardSigmoid(a)"]
)
def test_a_tensor_without_a_scale_gets_one(nodes):
    model, arrays = quantized(nodes)
    assert "float32" not in elements(assert_computes_alike(model, *arrays, steps=1))


def test_a_last_layer_with_a_float_result_is_named():
    model, arrays = quantized("[last] r = MatMul(a, m)", output="r")
    assert "'last'" in written(model)[1][0]
    assert_computes_alike(model, *arrays)


@pytest.mark.parametrize("count", [3, 64, 1024])
@pytest.mark.parametrize("scale", [1e-4, 0.02, 3])
def test_layer_normalization_holds_for_rows_of_any_spread(count, scale):
    random = np.random.default_rng(count)
    spreads = np.array([0, 1.5, 3, 10, 40, 200])[:, None]
    q = np.rint(random.normal(size=(2, 6, count)) * spreads + 20).clip(-128, 127).astype(np.int8)
    q[1, :, 0] = -128
    nodes = "x = DequantizeLinear(q, s) n = LayerNormalization(x, g, b) y = QuantizeLinear(n, t, z)"
    constants = {"s": np.float32(scale), "g": normal(count) / 4 + 1, "b": normal(count, seed=1)}
    constants |= {"t": np.float32(0.05), "z": np.int8(0)}
    data = assert_computes_alike(model_of(nodes, {"q": q}, constants), q, steps=1)
    assert "float32" not in elements(data)


def test_integer_ports_are_reported():
    nodes = """
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) w = DequantizeLinear(w8, one)
        o = Conv(a, w) p = QuantizeLinear(o, t, z) d = DequantizeLinear(p, t, z) y = Flatten(d)
    """
    numbers = {"s": np.float32(0.5), "t": np.float32(0.25), "z": np.int8(3)}
    q = integers(np.int8, 1, 4, 5, 5) // 8
    model = model_of(nodes, {"x": q.astype(np.float32)}, CONSTANTS | numbers)
    data, warnings = written(model, integer_ports=True)
    assert warnings == [
        "input 'x' is int8, with scale 0.5 and zero point 3",
        "output 'y' is int8, with scale 0.25 and zero point 3",
    ]
    (real,) = unoptimized(model, (q - 3) * np.float32(0.5))
    assert_gives(data, [q], [(real * 4 + 3).astype(np.int8)], steps=1)
    assert "float32" not in elements(data)


def test_weights_alone_stay_as_small_as_they_are():
    x, w = normal(2, 64), integers(np.int8, 64, 64)
    nodes = "w = DequantizeLinear(q, s) y = MatMul(x, w)"
    model = model_of(nodes, {"x": x}, {"q": w, "s": abs(normal(64)) / 100})
    assert len(assert_computes_alike(model, x)) < 2 * w.nbytes


def test_an_infinite_scale_is_refused():
    nodes = "q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale)"
    with pytest.raises(ferry.FerryError, match=r"node 'q'.*scale is not finite"):
        written(model_of(nodes, {"x": normal(3)}, {"scale": np.float32(np.inf)}))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_function_without_a_kernel_is_one_table(dtype):
    model, arrays = quantized("p = Div(a, six) q = Erf(p) r = Mul(a, q)", dtype)
    data = assert_computes_alike(model, *arrays)
    assert operators(data)["GATHER"] == 1
    assert "float32" not in elements(data)


@pytest.mark.parametrize("node", ["Add(a, a)", "HardSwish(a)", "Conv(a, v)", "Abs(a)"])
def test_a_result_of_a_far_finer_scale_stays_float(node):
    """As an observer gives to a layer that was dead while it watched."""
    nodes = f"""a = DequantizeLinear(x, scale) v = DequantizeLinear(w, scale) r = {node}
        y = QuantizeLinear(r, fine)"""
    x, w = integers(np.int8, 1, 2, 3, 3), integers(np.int8, 2, 2, 1, 1)
    model = model_of(nodes, {"x": x}, {"w": w, "scale": np.float32(0.03), "fine": np.float32(1e-6)})
    data, (warning,) = written(model)
    assert "too far apart" in warning
    assert_gives(data, [x], unoptimized(model, x), steps=1)
