"""Where TOSA's operator is unpredictable or too narrow, the file still gives NumPy's answer."""

import itertools

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.rescale import Rescale
from tests.support.running import assert_identical, build
from tests.support.tosa_files import integers
from tests.support.tosa_target import model_of, normal, operators, run_file, written

SIZES = [0, 1e-45, 1e-39, 1e-30, 0.1, 1, 3, 41, 1e10, 1e30, 3e38, np.inf]
FLOATS = np.float32([*SIZES, *np.negative(SIZES), np.nan])


def result(nodes, constants=None, **inputs):
    return run_file(written(model_of(nodes, inputs, constants))[0], *inputs.values())[0]


def pairs(numbers):
    return np.array([*itertools.product(numbers, repeat=2)], numbers.dtype).T.copy()


def edges(dtype):
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max // 2, limits.max // 2 + 1, limits.max, 0, 1, 7]
    return np.concatenate([np.array(ends, dtype), ~np.array(ends, dtype), integers(dtype, 4)])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize(
    ("name", "function"),
    [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum)],
)
def test_words_wrap_around(dtype, name, function):
    a, b = pairs(edges(dtype))
    assert_identical(result(f"y = {name}(a, b)", a=a, b=b).view(dtype), function(a, b))


def test_a_range_spares_the_wrapping():
    model = model_of("y = Add(a, a)", {"a": edges(np.int32)})
    assert operators(written(model, a=(-(2**30), 2**30 - 1))[0]) == {"ADD": 1}
    assert operators(written(model, a=(0, 2**30))[0]) != {"ADD": 1}


def test_the_lowest_int32():
    x = edges(np.int32)
    assert_identical(result("y = Neg(x)", x=x), -x)
    assert_identical(result("y = Abs(x)", x=x), abs(x))
    assert_identical(result("y = Div(x, b)", x=x, b=x * 0 - 1), -x)


@pytest.mark.parametrize("count", [2, 3, 70_000])
def test_a_sum_of_int32_is_exact_and_then_saturates(count):
    x = np.random.default_rng(0).choice(edges(np.int32), (12, count))
    x[0] = np.resize([2**31 - 1, 1 - 2**31], count)
    want = x.sum(1, np.int64, keepdims=True).clip(-(2**31), 2**31 - 1)
    assert_identical(result("y = ReduceSum(x, axes)", {"axes": [1]}, x=x), want.astype(np.int32))


def test_a_product_of_int32_matrices_wraps():
    a, b = integers(np.int32, 4, 5), integers(np.int32, 5, 3)
    assert_identical(result("y = MatMul(a, b)", a=a, b=b), a @ b)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize(
    ("direction", "function"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)]
)
def test_shifts_by_the_width_or_more(dtype, direction, function):
    a, b = pairs(np.concatenate([edges(dtype), np.array([8, 15, 16, 31, 32, 33], dtype)]))
    got = result(f'y = BitShift<direction="{direction}">(a, b)', a=a, b=b)
    assert_identical(got.view(dtype), function(a, b))


@pytest.mark.parametrize("nodes", ["y = ReduceSum(a)", "b = Transpose(a) y = MatMul(a, b)"])
def test_float16_is_added_in_float32(nodes):
    a = np.ones((1, 5000), np.float16)
    data, _ = written(model_of(nodes, {"a": a}))
    assert operators(data)["CAST"]
    assert_identical(run_file(data, a), [np.float16([[5000]])])


@pytest.mark.parametrize(
    ("head", "function", "tolerance"), [("Div", np.divide, 1e-6), ("Mod<fmod=1>", np.fmod, 0)]
)
def test_any_divisor(head, function, tolerance):
    a, b = pairs(FLOATS)
    with np.errstate(all="ignore"):
        got, want = result(f"y = {head}(a, b)", a=a, b=b), function(a, b)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * 1e-37)
        got = result(f"y = {head}(a, b)", {"b": FLOATS[2]}, a=FLOATS)
        np.testing.assert_allclose(got, function(FLOATS, FLOATS[2]), rtol=tolerance)


@pytest.mark.parametrize("exponent", [1.7, 0.5, -0.5, -3, 101, 0])
def test_a_constant_power_of_any_base(exponent):
    exponent = np.float32(exponent)
    with np.errstate(all="ignore"):
        want = np.power(FLOATS, np.full_like(FLOATS, exponent))
    got = result("y = Pow(x, e)", {"e": exponent}, x=FLOATS)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-37)


def test_quantizing_rounds_the_true_quotient():
    scale = np.float32(0.0213)
    ties = np.float32(np.arange(-128.5, 128) * scale)
    x = np.stack([np.nextafter(ties, -9), ties, np.nextafter(ties, 9)])
    got = result("y = QuantizeLinear(x, s, z)", {"s": scale, "z": np.int8(0)}, x=x)
    assert_identical(got, np.rint(x / scale).clip(-128, 127).astype(np.int8))


def test_a_rescale_saturates_from_any_int32():
    x, vectors = edges(np.int32), (np.int32([2**30]), np.int8([28]), np.int32([0]))
    data, _ = written(build(lambda x: Rescale()(x, *vectors), x))
    assert_identical(run_file(data, x), [(x.astype(int) * 4).clip(-128, 127).astype(np.int8)])


def test_a_steep_table():
    table, x = np.resize(np.int16([-30000, 30000]), 513), integers(np.int16, 200)
    piece, fraction = np.divmod(x.astype(np.int32) + 2**15, 128)
    want = np.int32(table[piece]) * (128 - fraction) + np.int32(table[piece + 1]) * fraction
    data, _ = written(build(lambda x: InterpolatedLookup()(table, x), x))
    assert "TABLE" not in operators(data)
    assert_identical(run_file(data, x), [want])


def test_an_integer_average_over_three_axes():
    x, zero = integers(np.int8, 1, 3, 3, 3, 200), np.int8(0)
    pool = IntegerAveragePool(kernel_shape=(3, 3, 3))
    data, warnings = written(build(lambda x: pool(x, zero, zero), x))
    assert_identical(run_file(data, x), [np.rint(x.mean((1, 2, 3), keepdims=True)).astype(np.int8)])
    assert not warnings


def test_a_layer_whose_sums_may_overflow_needs_a_range():
    x, zero = np.ones((1, 2**17 + 1), np.int8), np.int8(0)
    weights = np.full((x.size, 1), -128, np.int8)
    model = build(lambda x: IntegerMatMul()(x, weights, zero, zero), x)
    with pytest.raises(ferry.FerryError, match=r"sums may not fit 32 bits.*--range"):
        written(model)
    data, _ = written(model, **{model.graph.input[0].name: (0, 1)})
    assert run_file(data, x)[0].item() == -128 * x.size


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("s = Add(d, far) t = Sub(s, far) y = Cast<to=1>(t)", "terms may cancel"),
        ("s = Mul(d, d) t = Sqrt(s) y = Cast<to=1>(t)", "operand may overflow"),
        ("s = Mul(d, far) y = Cast<to=6>(s)", "too few digits"),
    ],
)
def test_float64_that_matters_is_refused(nodes, cause):
    model = model_of(f"d = Cast<to=11>(x) {nodes}", {"x": FLOATS}, {"far": 1e10})
    with pytest.raises(ferry.FerryError, match=cause):
        ferry.to_tosa(model)


def test_a_multiply_add_in_doubles_is_rounded_once():
    x = np.concatenate([normal(100_000), FLOATS])
    nodes = "d = Cast<to=11>(x) p = Mul(d, k) s = Add(p, z) y = Cast<to=1>(s)"
    factor = float(np.float32(1 / 0.0213))
    data, warnings = written(model_of(nodes, {"x": x}, {"k": factor, "z": -37.0}))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run_file(data, x)[0], np.float32(np.float64(x) * factor - 37))
    assert not warnings
