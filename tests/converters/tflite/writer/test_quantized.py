"""QDQ graphs become quantized operators, with the model's own scales."""

import ml_dtypes
import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.tflite import schema
from tests.converters.tflite.writer.test_structure import symbolic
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


def between(nodes, x, scale, result_scale, dtype=None, **constants):
    """`nodes` make `r` of `a`."""
    text = f"a = DequantizeLinear(x, s) {nodes} y = QuantizeLinear(r, t, z)"
    scales = {"s": np.float32(scale), "t": np.float32(result_scale)}
    return model_of(text, {"x": x}, {**scales, "z": np.zeros((), dtype or x.dtype), **constants})


@pytest.mark.parametrize(("head", "scale"), [("ReduceMean", 1), ("ReduceSum<keepdims=0>", 12544)])
@pytest.mark.parametrize("free", [(), (0, 2, 3)])
def test_a_long_row_of_int8_is_summed_as_a_column(head, scale, free):
    x = np.int8([-120, 100]).reshape(1, 2, 1, 1) + integers(np.int8, 1, 2, 112, 112) // 16
    model = between(f"r = {head}(a, image)", x, 1, scale, image=[2, 3])
    data = assert_computes_alike(symbolic(model, *free), x, steps=1)
    assert "EXPAND_DIMS" in operators(data)
    assert "float32" not in elements(data)


@pytest.mark.parametrize(
    ("node", "free"),
    [
        ("GlobalAveragePool", ()),
        ("GlobalAveragePool", (2, 3)),
        ("AveragePool<kernel_shape=[300,300]>", ()),
    ],
)
def test_a_sum_that_could_overflow_stays_float(node, free):
    x = np.full((1, 1, 300, 300), 2**15 - 2**10, np.int16)
    data, (warning,) = written(symbolic(between(f"r = {node}(a)", x, 1, 1), *free))
    assert "overflow" in warning
    assert_gives(data, [x], [x[..., :1, :1]], steps=16)  # Floats round such a sum.


@pytest.mark.parametrize(
    ("nodes", "stays_float"),
    [
        ("r = Add(a, a)", False),
        ("p = Relu(a) r = Sub(a, p)", False),
        ("r = Clip(a, low, high)", False),
        ("r = DepthToSpace<blocksize=2>(a)", True),
        ("r = SpaceToDepth<blocksize=2>(a)", True),
        ('r = Resize<mode="linear">(a, "", thrice)', True),
    ],
)
def test_16_bits_whose_scales_are_powers_of_two(nodes, stays_float):
    x, numbers = integers(np.int16, 1, 4, 4, 12), {"low": np.float32(-1), "high": np.float32(1)}
    model = between(nodes, x, 2**-13, 2**-12, thrice=np.float32([1, 1, 3, 3]), **numbers)
    data = assert_computes_alike(model, x, steps=1)
    assert ("float32" in elements(data)) == stays_float
    assert "RELU_N1_TO_1" not in operators(data)


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Add(a, a) q = Abs(p) r = Clip(q, low, high)",
        "p = Softmax(a) r = Add(p, p)",
        "p = Add(a, a) q = DepthToSpace<blocksize=2>(p) r = Abs(q)",
    ],
)
def test_a_tensor_without_a_scale_meets_only_kernels_of_16_bits(nodes):
    x, numbers = integers(np.int8, 1, 4, 2, 6), {"low": np.float32(-1), "high": np.float32(1)}
    data = assert_computes_alike(between(nodes, x, 0.01, 0.02, **numbers), x, steps=1)
    for tensor in tensors(data):
        if schema.ELEMENTS[tensor["type"]] == "int16":
            assert tensor["quantization"].record(schema.QUANTIZATION)["zeros"] == [0]


def test_an_exponential_of_a_wide_range_stays_float():
    x = np.arange(-900, 100, 3, dtype=np.int16)
    assert_computes_alike(between("r = Exp(a)", x, 0.007, 1e-4), x, steps=1)


def test_an_interpolation_keeps_shares_that_are_simple_fractions():
    x = integers(np.int8, 1, 2, 6, 6)
    nodes = 'r = Resize<mode="linear",coordinate_transformation_mode="align_corners">(a, "", twice)'
    model = between(nodes, x, 0.1, 0.01, twice=CONSTANTS["twice"])
    assert "float32" not in elements(assert_computes_alike(model, x, steps=1))


def test_an_interpolation_too_long_for_a_matrix_stays_float():
    x, nodes = integers(np.int8, 1, 1, 3000), 'r = Resize<mode="linear">(a, "", thrice)'
    assert_computes_alike(between(nodes, x, 1, 1, thrice=np.float32([1, 1, 3])), x, steps=1)


@pytest.mark.parametrize(("dtype", "zero"), [(ml_dtypes.int4, 0), (ml_dtypes.uint4, 8)])
def test_weights_of_4_bits_become_bytes(dtype, zero):
    x, w = integers(np.int8, 2, 12), integers(np.int8, 12, 4) // 16 + zero
    weights = {"w": w.astype(dtype), "ws": CONSTANTS["ws"], "wz": np.full(4, zero, dtype)}
    nodes = "m = DequantizeLinear<axis=1>(w, ws, wz) r = MatMul(a, m)"
    assert_computes_alike(between(nodes, x, 1, 0.1, **weights), x, steps=1)


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(p, s) d = DequantizeLinear(q, s) r = Erf(d)",
        "q = QuantizeLinear(p, s) d = DequantizeLinear(q, s) r = Elu<alpha=0.5>(d)",
    ],
)
@pytest.mark.parametrize("turned", ["", "y"])
def test_an_unknown_operator_is_named_though_it_hides_a_rank(nodes, turned):
    model = between(f"[odd] p = other.Thing(a) {nodes}", integers(np.int8, 3), 1, 1)
    model.opset_import.add(domain="other", version=1)
    with pytest.raises(ferry.FerryError, match=r"node 'odd'.*Thing of other"):
        written(model, channels_last=[*turned])


def test_operators_of_uint8_by_int8_are_exact():
    """Without VNNI, onnxruntime saturates each pair of these products, so it is no oracle."""
    x, w = integers(np.uint8, 3, 64) | 128, integers(np.int8, 64, 4) | 1
    numbers = {"s": np.float32(1), "t": np.float32(4096), "z": np.uint8(128), "none": np.int8(0)}
    model = model_of("y = QLinearMatMul(x, s, z, w, s, none, t, z)", {"x": x}, {"w": w, **numbers})
    expected = np.rint((x.astype(int) - 128) @ w / 4096) + 128
    assert_gives(written(model)[0], [x], [expected.astype(np.uint8)], steps=1)


@pytest.mark.parametrize(
    ("size", "count", "operator"), [(2048, 14336, "RESIZE_NEAREST_NEIGHBOR"), (509, 1021, "GATHER")]
)
def test_a_long_resize_takes_the_right_pixels(size, count, operator):
    head = 'Resize<coordinate_transformation_mode="asymmetric",nearest_mode="floor">'
    x = integers(np.int8, 1, 2, size)
    data, _ = written(between(f'r = {head}(a, "", "", sizes)', x, 1, 1, sizes=[1, 2, count]))
    assert operator in operators(data)
    assert_gives(data, [x], [x[..., np.arange(count) * size // count]])


def test_each_new_axis_of_an_integer_port_keeps_its_scale():
    nodes = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Unsqueeze(d, axes)"
    q, numbers = integers(np.int8, 2, 3), {"s": np.float32(0.5), "z": np.int8(3), "axes": [2, 3]}
    model = symbolic(model_of(nodes, {"x": q.astype(np.float32)}, numbers), 0, 1)
    data, _ = written(model, integer_ports=True)
    assert all(x["quantization"] for x in tensors(data) if schema.ELEMENTS[x["type"]] == "int8")
    assert_gives(data, [q], [q[..., None, None]])


@pytest.mark.parametrize("zero", [np.int8(-5), np.int8(5), np.int16(0)])
@pytest.mark.parametrize(
    "nodes", ["r = Log(x)", "r = Div(one, x)", "r = Add(x, mask)", "p = Mul(x, x) r = Exp(p)"]
)
def test_a_huge_float_saturates(nodes, zero):
    x, numbers = np.float32([0, 1, 2, 9]), {"one": np.float32(1), "s": np.float32(0.05), "z": zero}
    numbers["mask"] = np.float32([0, np.finfo(np.float32).min, -np.inf, 0])
    model = model_of(f"{nodes} y = QuantizeLinear(r, s, z)", {"x": x}, numbers)
    assert "MINIMUM" in operators(assert_computes_alike(model, x, steps=1))


def test_a_normalization_needs_no_clamp():
    x, nodes = normal(2, 8), "r = LayerNormalization(x, g) y = QuantizeLinear(r, s)"
    model = model_of(nodes, {"x": x}, {"g": normal(8), "s": np.float32(0.05)})
    assert "MINIMUM" not in operators(assert_computes_alike(model, x, steps=1))
