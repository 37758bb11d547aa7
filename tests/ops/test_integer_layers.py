"""The integer layers against NumPy in int64, over their types' whole ranges."""

import numpy as np
import pytest

from onnx_ferry import FerryError
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.table_lookup import TableLookup
from tests.ops.routes import ROUTES, check, check_inference
from tests.support import layers
from tests.support.running import assert_identical, build, run

ACTIVATIONS = [np.int8, np.uint8, np.int16]
each_type = pytest.mark.parametrize("dtype", ACTIVATIONS)
each_seed = pytest.mark.parametrize("seed", range(6))


def integers(rng, dtype, *shape):
    """A third of them are the type's limits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    spread = (high - low) // 4
    return np.asarray(rng.integers(low - spread, high + spread, shape).clip(low, high), dtype)


def sizes(rng, low, high, count):
    return tuple(rng.integers(low, high, count, endpoint=True).tolist())


def centred(x, zero):
    return x.astype(np.int64) - zero


def as_sums(sums, *factors):
    return sums.astype(np.int32 if all(x.itemsize == 1 for x in factors) else np.int64)


def window(rng, spans, most_pad):
    """An image, the attributes that place windows on it, and the padding as the oracle takes it."""
    rank = len(spans)
    image, strides = np.add(spans, sizes(rng, 0, 4, rank)), sizes(rng, 1, 3, rank)
    if rng.random() < 0.3:
        return sizes(rng, 1, 7, rank), {"strides": strides, "same_padding": 1}, "same"
    before, after = (sizes(rng, 0, most_pad, rank) for _ in range(2))
    padding = list(zip(before, after, strict=True))
    return image, {"strides": strides, "pads": before + after}, padding


def check_layer(operator, arrays, want):
    """With sizes that are fixed and operands that are fed, and the other way round."""
    check("portable", operator, arrays, [want])
    check_inference(operator, arrays, [want])
    x, *constants = arrays
    check("portable", lambda x: operator(x, *constants), [x], [want], symbolic=True)


@each_type
@pytest.mark.parametrize("seed", range(14))
def test_convolution(seed, dtype):
    rng = np.random.default_rng([seed, ACTIVATIONS.index(dtype)])
    rank, (groups, inputs, outputs) = rng.choice([1, 2, 2, 3]), sizes(rng, 1, 3, 3)
    kernel, dilations = sizes(rng, 1, 3, rank), sizes(rng, 1, 2, rank)
    image, place, padding = window(rng, (np.array(kernel) - 1) * dilations + 1, 3)
    if seed % 8 == 0:
        kernel, groups, padding, place = (1,) * rank, 1, "valid", {"strides": (1,) * rank}
    if seed % 4 == 1:
        inputs, groups = 300, groups if seed == 1 else 1
    x = integers(rng, dtype, 2, *image, groups * inputs)
    w = integers(rng, rng.choice([np.int8, np.uint8]), groups * outputs, *kernel, inputs)
    zeros = integers(rng, dtype), integers(rng, w.dtype)
    operands = centred(x, zeros[0]), centred(w, zeros[1])
    want = as_sums(layers.convolution(*operands, place["strides"], dilations, padding), x)
    check_layer(IntegerConv(dilations=dilations, groups=groups, **place), [x, w, *zeros], want)


@each_type
@pytest.mark.parametrize(
    ("groups", "kernel", "inputs"),
    [(2, 258, 1), (2, 259, 1), (1, 1, 33025), (1, 1, 33027), (1, 3, 23001)],
)
def test_the_largest_sums_neither_saturate_nor_round(groups, kernel, inputs, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.full((1, kernel, groups * inputs), high, dtype)
    w = np.full((groups, kernel, inputs), 127, np.int8)
    zeros = np.array(low, dtype), np.array(-128, np.int8)
    want = as_sums(np.full((1, 1, groups), (high - low) * 255 * kernel * inputs), x)
    check("portable", IntegerConv(groups=groups), [x, w, *zeros], [want])
    if groups == 1:
        check("portable", IntegerMatMul(), [x.reshape(1, 1, -1), w.reshape(-1, 1), *zeros], [want])


@each_type
@each_seed
def test_transposed_convolution(seed, dtype):
    rng = np.random.default_rng([seed, ACTIVATIONS.index(dtype)])
    x = integers(rng, dtype, 2, *sizes(rng, 3, 5, 2), 3)
    w = integers(rng, rng.choice([np.int8, np.uint8]), 2, *sizes(rng, 3 - seed % 3, 5, 2), 3)
    zeros = integers(rng, dtype), integers(rng, w.dtype)
    strides, pads = sizes(rng, 1, 3, 2), sizes(rng, -2, 1, 4)
    operands = centred(x, zeros[0]), centred(w, zeros[1]).swapaxes(0, 3)
    want = layers.transposed_convolution(*operands, strides, (1, 1), [pads[::2], pads[1::2]])
    check_layer(IntegerConvTranspose(strides=strides, pads=pads), [x, w, *zeros], as_sums(want, x))


def test_a_stride_longer_than_the_kernel_leaves_zeros():
    x, w, zero = np.int8([[[2], [-3]]]), np.int8([[[5], [7]]]), np.zeros((), np.int8)
    want = np.int32([10, 14, 0, 0, 0, -15, -21]).reshape(1, -1, 1)
    check_layer(IntegerConvTranspose(strides=(5,)), [x, w, zero, zero], want)


@each_type
@pytest.mark.parametrize("b_type", ACTIVATIONS)
@pytest.mark.parametrize("batches", [((), ()), ((2, 3), ()), ((2, 1), (3,))])
def test_matrix_product(batches, b_type, dtype):
    rng = np.random.default_rng(0)
    a, b = integers(rng, dtype, *batches[0], 3, 70), integers(rng, b_type, *batches[1], 70, 19)
    arrays = [a, b, integers(rng, dtype), integers(rng, b_type)]
    want = as_sums(centred(a, arrays[2]) @ centred(b, arrays[3]), a, b)
    check_layer(IntegerMatMul(), arrays, want)
    check("portable", IntegerMatMul(), arrays, [want], symbolic=True)


def pool_case(seed, dtype):
    """An input, a pool's attributes, and each window's elements in a row, with NaN for padding."""
    rng = np.random.default_rng([seed, ACTIVATIONS.index(dtype)])
    rank = rng.choice([1, 2, 2, 3])
    kernel = sizes(rng, 1, 4, rank)
    image, place, padding = window(rng, kernel, np.array(kernel) - 1)
    strides, attributes = place["strides"], {"kernel_shape": kernel, **place}
    if seed == 0:
        kernel, padding, attributes = tuple(image), "valid", {}
    x = integers(rng, dtype, 2, *image, 16 if seed % 2 else 3)
    windows = layers.windows(np.float64(x), kernel, strides, (1,) * rank, padding, np.nan)
    return x, attributes, windows.reshape(*windows.shape[: x.ndim], -1)


@each_type
@each_seed
def test_max_pool(seed, dtype):
    x, attributes, windows = pool_case(seed, dtype)
    check_layer(IntegerMaxPool(**attributes), [x], np.nanmax(windows, -1).astype(dtype))


@each_type
@each_seed
def test_average_pool(seed, dtype):
    x, attributes, windows = pool_case(seed, dtype)
    before, after = integers(np.random.default_rng(seed), dtype, 2, 1) // (1 + seed)
    mean, limits = np.nanmean(windows - before, -1), np.iinfo(dtype)
    want = (np.trunc(mean + np.sign(mean) / 2) + after).clip(limits.min, limits.max)
    operator = IntegerAveragePool(reciprocal=int(seed % 3 == 1), **attributes)
    check_layer(operator, [x, before.reshape(()), after.reshape(())], want.astype(dtype))


@pytest.mark.parametrize("attributes", [{}, {"kernel_shape": (363, 361)}])
@pytest.mark.parametrize(("reciprocal", "want"), [(0, 32000), (1, 32001)])
def test_a_reciprocal_rounds_a_huge_total_up_just_below_a_tie(reciprocal, want, attributes):
    x, zero = np.full((1, 363, 361, 2), [32000, -32000], np.int16), np.zeros((), np.int16)
    x.reshape(-1, 2)[: 363 * 361 // 2] += np.int16([1, -1])
    operator = IntegerAveragePool(reciprocal=reciprocal, **attributes)
    check("portable", operator, [x, zero, zero], [np.int16([[[[want, -want]]]])])


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype).reshape(2, -1)


@each_type
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("entry_type", [np.int8, np.float32])
def test_table_lookup(entry_type, route, dtype):
    x = every(dtype)
    table = integers(np.random.default_rng(0), np.int8, x.size).astype(entry_type)
    for part in (x, x[:0], x[0, 0, ...]):
        check(route, TableLookup(), [table, part], [table[part]])


@pytest.mark.parametrize("route", ROUTES)
def test_interpolated_lookup(route):
    x, table = every(np.int16), integers(np.random.default_rng(0), np.int16, 513)
    want = np.interp(x, np.linspace(-32768, 32768, 513), table) * 128
    check(route, InterpolatedLookup(), [table, x], [want.astype(np.int32)])


X, W, ZERO = np.ones((1, 4, 4, 2), np.int8), np.ones((3, 2, 2, 2), np.int8), np.zeros((), np.int8)


@pytest.mark.parametrize("route", ROUTES)
def test_a_layer_without_a_kernel_keeps_its_body(route):
    check(route, IntegerConv(), [X, W, ZERO, ZERO], [np.full((1, 3, 3, 3), 8, np.int32)])


@pytest.mark.parametrize(
    ("operator", "constants"),
    [
        (IntegerConv(), [W, ZERO, ZERO]),
        (IntegerConv(groups=2), [W[:2, ..., :1], ZERO, ZERO]),
        (IntegerConvTranspose(strides=(2, 2)), [W, ZERO, ZERO]),
        (IntegerMatMul(), [W[0, 0], ZERO, ZERO]),
        (IntegerAveragePool(), [ZERO, ZERO]),
        (IntegerAveragePool(kernel_shape=(2, 2)), [ZERO, ZERO]),
        (IntegerMaxPool(), []),
        (IntegerMaxPool(kernel_shape=(2, 2)), []),
    ],
)
def test_an_empty_batch(operator, constants):
    model = build(lambda x: operator(x, *constants), X, symbolic=True)
    assert_identical(run(model, X[:0])[0], run(model, X)[0][:0])


def test_gathered_windows_follow_sizes_that_are_known_only_at_run_time():
    x, w = np.tile(X, 32), np.tile(W, 32)
    model = build(lambda x: IntegerConv()(x, w, ZERO, ZERO), x, symbolic=True)
    assert_identical(run(model, x[:0]), [np.zeros((0, 3, 3, 3), np.int32)])
    assert_identical(run(model, x[:, :2]), [np.full((1, 1, 3, 3), 256, np.int32)])


@pytest.mark.parametrize(
    ("operator", "arrays", "words"),
    [
        (IntegerConv(groups=2), [X, W, ZERO, ZERO], "in 2 groups do not fit"),
        (IntegerConv(), [X, W, np.uint8(0), ZERO], "x_zero_point must have the element type of x"),
        (IntegerConv(), [X, W, ZERO, np.int8([0])], "w_zero_point must be a scalar"),
        (IntegerConv(), [X[0], W, ZERO, ZERO], "with 2 image axes"),
        (IntegerConv(strides=(1, 0)), [X, W, ZERO, ZERO], r"strides must be .* got \[1, 0\]"),
        (IntegerConv(dilations=(1, 4)), [X, W, ZERO, ZERO], r"window of \[2, 5\] does not fit"),
        (IntegerConvTranspose(pads=(3, 0, 2, 0)), [X, W, ZERO, ZERO], "leave nothing"),
        (IntegerMatMul(), [X, X, ZERO, ZERO], r"shapes \[2\] and \[4\] differ"),
        (IntegerMatMul(), [X, W, ZERO, ZERO], "4 and 2 don't broadcast"),
        (IntegerMaxPool(kernel_shape=(2, 2), pads=(0, 0, 0, 2)), [X], "less than the kernel"),
        (IntegerMaxPool(strides=(1, 1)), [X], "need a kernel_shape"),
        (TableLookup(), [X.ravel(), X], "must have 256 entries"),
    ],
)
def test_refusals(operator, arrays, words):
    with pytest.raises(FerryError, match=words):
        operator(*arrays)
