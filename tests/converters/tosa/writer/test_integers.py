"""Exact integer graphs give the same bits."""

import numpy as np
import pytest

from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.rescale import Rescale
from tests.support.running import assert_identical, build, run
from tests.support.tosa_files import Const, convert, integers, one, single
from tests.support.tosa_target import (
    assert_computes_alike,
    elements,
    model_of,
    operators,
    run_file,
    written,
)

CODES = {np.int8: 3, np.uint8: 2, np.int16: 5, np.uint16: 4, np.int32: 6}


def rescaled(x, multiplier, shift, twice, zeros, dtype):
    """In Python's integers."""
    v, multiplier, shift = (np.asarray(item).astype(object) for item in (x, multiplier, shift))
    v = v - zeros[0]
    half = (1 << shift >> 1) + np.where(v < 0, -(2**30), 2**30) * (twice & (shift > 31))
    y = ((v * multiplier + half) >> shift) + zeros[1]
    return y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("twice", [0, 1])
@pytest.mark.parametrize("is_fed", [False, True])
def test_any_multiplier_and_shift_saturate_in_int32(twice, is_fed):
    shift = np.arange(64, dtype=np.int8)
    multiplier = integers(np.int32, 64, seed=1)[::-1] >> shift % 3 * 11
    x = integers(np.int32, 96, 64) >> np.arange(96, dtype=np.int32)[:, None] // 3
    operator = Rescale(output_type=6, double_round=twice)
    fed, held = ([x, multiplier, shift], []) if is_fed else ([x], [multiplier, shift])
    model = build(lambda *inputs: operator(*inputs, *held, np.int32([0])), *fed)
    want = rescaled(x, multiplier, shift, bool(twice), (0, 0), np.int32)
    assert_identical(run_file(written(model)[0], *fed), [want])


@pytest.mark.parametrize("source", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("target", CODES)
@pytest.mark.parametrize(("multiplier", "shift"), [(1_500_000_000, 33), (-3, 1)])
def test_rescale_between_any_types(source, target, multiplier, shift):
    x = integers(source, 500)
    operator = Rescale(
        output_type=CODES[target], input_zero_point=100, output_zero_point=7, double_round=1
    )
    model = build(lambda x: operator(x, np.int32([multiplier]), np.int8([shift]), np.int32([0])), x)
    (got,) = run_file(written(model)[0], x)
    assert_identical(got.view(target), rescaled(x, multiplier, shift, True, (100, 7), target))


@pytest.mark.parametrize("scales", [[1 / 16], [2**-22 / 3.0000001, 2**-21 / 7.1, 0.3]])
def test_a_multiplier_in_doubles_is_exact(scales):
    ties = np.rint(np.arange(-130.5, 130)[:, None] / scales)
    x = np.concatenate([ties - 1, ties, ties + 1]).astype(np.int32)
    vectors = np.float64(scales), np.int8([0]), np.int32([0])
    data, warnings = written(build(lambda x: Rescale()(x, *vectors), x))
    want = (np.sign(x) * np.floor(abs(x * np.float64(scales)) + 0.5)).clip(-128, 127)
    assert_identical(run_file(data, x), [want.astype(np.int8)])
    assert not warnings


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
@pytest.mark.parametrize("rounds", [False, True])
def test_arithmetic_shifts_return_through_onnx(dtype, rounds):
    bits = np.arange(8 * np.dtype(dtype).itemsize, dtype=dtype)[None]
    x = integers(dtype, 50, 1)
    want = ((x.astype(np.int64) + rounds * (1 << bits.astype(np.int64) >> 1)) >> bits).astype(dtype)
    model = convert(single("ARITHMETIC_RIGHT_SHIFT", x, bits, out=want, round=rounds))
    data, _ = written(model)
    assert_identical(run_file(data, x, bits), [want])
    assert dtype == np.int8 or "ARITHMETIC_RIGHT_SHIFT" in operators(data)  # Bytes get a table.


def test_int48_sums_along_one_axis_are_rescaled_before_they_move():
    def layer(x):
        (sums,) = IntegerConv()(x, integers(np.int8, 2, 300, 4), np.int16(0), np.int8(0))
        return Rescale()(sums, np.int32([2**30]), np.int8([50]), np.int32([0]))[0]

    x = integers(np.int16, 1, 303, 4)
    model = build(layer, x)
    assert_identical(run_file(written(model)[0], x), run(model, x, route="portable"))


def test_operators_that_onnx_spells_out_return_as_one():
    x = integers(np.int32, 40) >> np.arange(40, dtype=np.int32) % 32
    zeros = np.int32([32 - (int(n) % 2**32).bit_length() for n in x])
    product = ((x.astype(np.int64) * x[::-1] + 2**32) >> 33).astype(np.int32)
    for op, operands, want in (
        ("CLZ", [x], zeros),
        ("MUL", [x, x[::-1], one(33, np.int8)], product),
        ("CAST", [np.float32([-1e9, 0.5, 1.5, 1e9])], np.int8([-128, 0, 2, 127])),
    ):
        data, _ = written(convert(single(op, *operands, out=want)))
        assert operators(data) == {op: 1}
        fed = [item for item in operands if not isinstance(item, Const)]
        assert_identical(run_file(data, *fed), [want])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(a, b)",
        "y = Max(a, b)",
        "y = Less(a, b)",
        "y = Cast<to=1>(a)",
        "y = ArgMax<axis=2>(a)",
        "c = MaxPool<kernel_shape=[2]>(a) y = Pad(c, pads)",
        "c = Transpose<perm=[0,2,1]>(b) y = MatMulInteger(a, c, zero)",
        "y = ConvInteger<pads=[1,2]>(a, b, zero, zero)",
    ],
)
def test_unsigned_bytes(nodes):
    inputs = {"a": integers(np.uint8, 2, 3, 8), "b": integers(np.uint8, 2, 3, 8, seed=1)}
    constants = {"pads": [0, 0, 1, 0, 0, 1], "zero": np.uint8(200)}
    assert_computes_alike(model_of(nodes, inputs, constants), *inputs.values())


def test_integer_products_with_several_zero_points_or_a_vector():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (2, 4), "u1"), random.integers(-128, 128, (4, 3), "i1")
    p, q = np.uint8([0, 201]), np.int8([-128, 127, 5])
    nodes = """
        y = MatMulInteger(a, b, p, q) v = MatMulInteger(a, column)
        x = Unsqueeze(a, last) z = ConvInteger(x, w, , q)
    """
    constants = {"b": b, "p": p, "q": q, "column": b[:, 0], "w": b.T[..., None], "last": [2]}
    data, _ = written(model_of(nodes, {"a": a}, constants, "yvz"))
    y, v, z = run_file(data, a)
    wide, weights = a.astype(int), b.astype(int) - q
    np.testing.assert_array_equal(y, (wide - p[:, None]) @ weights)
    np.testing.assert_array_equal(v, wide @ b[:, 0])
    np.testing.assert_array_equal(z[..., 0], wide @ weights)
    assert "FP32" not in elements(data)
