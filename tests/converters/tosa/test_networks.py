"""Operators in a row, where our fusions and onnxruntime's could change a result."""

import tracemalloc

import numpy as np
import pytest

from onnx_ferry.converters.formats import convert_file
from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support import layers
from tests.support.running import SESSION_ROUTES, assert_identical, run
from tests.support.standard_models import op_types
from tests.support.tosa_files import (
    Block,
    Const,
    assert_same,
    convert,
    floats,
    integers,
    one,
    serialize,
    shape,
)

SAME = {"pad": [1] * 4, "stride": [1, 1], "dilation": [1, 1]}
POINTWISE = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "FP32"}
ZERO = one(0, np.float32)


def bounds(low, high, dtype):
    return {"min_val": dtype(low).tobytes(), "max_val": dtype(high).tobytes()}


def quantized_layer(block, name, x, seed):
    """CONV2D, RESCALE and CLAMP: the last tensor's name and contents."""
    w, bias = integers(np.int8, 4, 3, 3, 4, seed=seed), np.int32([900, -50, 7, -3000])
    multiplier, zero = np.int32([2**30, 2**30 + 5, 2**31 - 1, 1234567890]), one(-3, np.int8)
    sums = layers.convolution(np.int64(x) + 3, np.int64(w), (1, 1), (1, 1), "same") + bias
    y = (((sums * multiplier + 2**38) >> 39) - 3).clip(-3, 100).astype(np.int8)
    operands = [name, Const(w), Const(bias), zero, one(0, np.int8)]
    name = block.add("CONV2D", *operands, out=np.int32(sums), acc_type="INT32", **SAME)
    operands = [name, Const(multiplier), Const(np.int8([39] * 4)), one(0, np.int32), zero]
    name = block.add("RESCALE", *operands, out=y, scale32=True, per_channel=True)
    return block.add("CLAMP", name, out=y, **bounds(-3, 100, np.int8)), y


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_a_quantized_layer_is_a_convolution_and_one_rescale(route):
    block, x = Block(), integers(np.int8, 1, 6, 5, 4)
    name, y = block.input(x), x
    for seed in range(3):
        name, y = quantized_layer(block, name, y, seed)
    model = convert(block.returning(name))
    assert list(op_types(model.graph)) == ["IntegerConv", "Rescale"] * 3
    assert_identical(run(model, x, route=route), [y])


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("largest", [2**31 - 1, 2**31])
def test_an_int48_bias_joins_the_rescale_if_it_fits(largest, route):
    block, x, w = Block(), integers(np.int16, 1, 2, 2, 3), integers(np.int8, 2, 1, 1, 3)
    bias, attributes = np.int64([largest, -5]), POINTWISE | {"acc_type": "INT48"}
    sums = np.int64(x) @ w[:, 0, 0].T + bias
    y = ((sums * 3 + 2**19) >> 20).astype(np.int16)
    operands = [x, Const(w), Const(bias), one(0, np.int16), one(0, np.int8)]
    name = block.add("CONV2D", *operands, out=sums, **attributes)
    operands = [name, one(3, np.int16), one(20, np.int8), one(0, np.int64), one(0, np.int16)]
    model = convert(block.returning(block.add("RESCALE", *operands, out=y)))
    assert ("Add" in [node.op_type for node in model.graph.node]) == (largest == 2**31)
    assert_identical(run(model, x, route=route), [y])


def test_a_fused_clamp_leaves_other_readers_alone():
    block, x = Block(), np.int8([-100, 0, 100])
    negated = block.add("NEGATE", x, one(0, np.int8), one(0, np.int8), out=x)
    first = block.add("CLAMP", negated, out=x, **bounds(-5, 5, np.int8))
    second = block.add("CLAMP", first, out=x, **bounds(20, 30, np.int8))
    got = run(convert(block.returning(negated, first, second)), x)
    assert_identical(got, [-x, np.int8([5, 0, -5]), np.int8([20, 20, 20])])


@pytest.mark.parametrize("narrow", [np.float16, BFLOAT16, np.int8])
def test_a_cast_there_and_back_rounds(narrow):
    block, x = Block(), np.float32([1.00001, -2.0003])
    back = block.add("CAST", block.add("CAST", x, out=x.astype(narrow)), out=x)
    assert_identical(
        run(convert(block.returning(block.add("ABS", back, out=x))), x), [np.float32([1, 2])]
    )


def test_each_float16_result_is_rounded():
    block, x = Block(), np.float16([2048])
    total = block.add("ADD", x, one(1, np.float16), out=x)
    block.returning(block.add("SUB", total, one(2048, np.float16), out=x))
    assert_identical(run(convert(block), x), [np.float16([0])])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32])
def test_padding_with_zeros_counts_in_a_pool(dtype):
    block, x = Block(), np.full((1, 1, 1, 8), -4, dtype)
    padded = block.add(
        "PAD", x, shape(0, 0, 1, 0, 1, 0, 0, 0), one(0, dtype), out=np.tile(x, (2, 2, 1))
    )
    block.returning(
        block.add("MAX_POOL2D", padded, out=x, kernel=[2, 2], stride=[1, 1], pad=[0] * 4)
    )
    assert_same(run(convert(block), x)[0], np.zeros_like(x))


def test_padding_with_zeros_counts_in_an_average():
    block, x = Block(), np.full((1, 1, 1, 8), -4, np.float32)
    padded = block.add("PAD", x, shape(0, 0, 1, 0, 0, 0, 0, 0), ZERO, out=np.tile(x, (2, 1, 1)))
    window = {"kernel": [2, 2], "stride": [1, 1], "pad": [0, 0, 1, 0], "acc_type": "FP32"}
    block.returning(block.add("AVG_POOL2D", padded, ZERO, ZERO, out=x, **window))
    assert_same(run(convert(block), x)[0], x / 2)


@pytest.mark.parametrize("nan_mode", ["PROPAGATE", "IGNORE"])
@pytest.mark.parametrize("channels", [3, 16])
def test_a_clamp_after_a_convolution_honours_nan_mode(channels, nan_mode):
    block, x, w = (
        Block(),
        floats(np.float32, 1, 3, 3, channels),
        floats(np.float32, channels, 1, 1, channels),
    )
    x[0, 1, 1, 0] = np.nan
    y = np.clip(x @ w[:, 0, 0].T, 1, 6)
    sums = block.add("CONV2D", x, Const(w), ZERO, ZERO, ZERO, out=y, **POINTWISE)
    block.returning(block.add("CLAMP", sums, out=y, nan_mode=nan_mode, **bounds(1, 6, np.float32)))
    assert_same(run(convert(block), x)[0], np.nan_to_num(y, nan=1) if nan_mode == "IGNORE" else y)


def test_int8_weights_are_held_once_after_conversion(tmp_path):
    """Serializing adds a copy, so one more would take the peak past three times the file."""
    block, x = Block(), integers(np.int8, 1, 1, 1, 2048)
    weights, zero = Const(integers(np.int8, 2048, 1, 1, 2048)), one(0, np.int8)
    attributes = POINTWISE | {"acc_type": "INT32"}
    sums = block.add(
        "CONV2D", x, weights, one(0, np.int32), zero, zero, out=np.int32(x), **attributes
    )
    size = (tmp_path / "m.tosa").write_bytes(serialize(block.returning(sums)))
    convert_file(tmp_path / "m.tosa")  # So that imports don't count.
    tracemalloc.start()
    model, _ = convert_file(tmp_path / "m.tosa")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model.graph.initializers
    assert size < held < 1.2 * size
