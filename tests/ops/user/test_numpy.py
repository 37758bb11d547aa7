"""A compiled function gives NumPy's answer where numba alone would not."""

import numpy as np
import pytest
from numba.extending import overload

import onnx_ferry as ferry
from onnx_ferry.ops.user.snapshot import identify
from tests.support.running import build, run

RANDOM = np.random.default_rng(0)


def define(function, results):
    shapes = [(x.dtype, [None] * x.ndim) for x in results]
    return ferry.operator(domain="test.numpy", shape=lambda *_: shapes)(function)


def assert_as_numpy(function, *arrays, rtol=0):
    want = function(*arrays)
    for got, expected in zip(define(function, want)(*arrays), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol, strict=True)


@np.errstate(all="ignore")
def test_elementary_functions_over_all_of_float32():
    def elementary(x):
        return np.exp(x), np.log(x), np.tanh(x), np.sin(x), np.cos(x)

    bits = RANDOM.integers(2**32, size=100_000, dtype=np.uint32)
    ends = np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan, 2.0**127, 7.729179e28])
    x = np.concatenate([ends, bits.view(np.float32), np.float32(np.pi / 2 * np.arange(999))])
    want = [y.astype(np.float32) for y in elementary(x.astype(np.float64))]
    for got, expected in zip(run(build(define(elementary, want), x), x), want, strict=True):
        np.testing.assert_array_max_ulp(*np.nan_to_num([got, expected], nan=7), 3)
        assert got[:2].tobytes() == expected[:2].tobytes()


def test_long_float32_reductions_keep_their_digits():
    def moments(x):
        return x.sum(), np.mean(x), x.std(), np.var(x), np.nansum(x), np.average(x)

    assert_as_numpy(moments, RANDOM.random(10**6, np.float32) + 100, rtol=1e-5)


def test_reductions_take_axes_and_keepdims():
    def reduced(x):
        return x.max(axis=-2, keepdims=True), np.mean(x, (2, 0)), x[0, 0].argmin(0)

    x = RANDOM.random((3, 4, 5), np.float32)
    assert_as_numpy(reduced, x, rtol=1e-6)


def test_numbers_adopt_a_type_in_calls_and_powers():
    def adopting(x, n):
        return np.maximum(x, 0.2) == 0.2, np.where(x > 0.2, x, 0.1) == 0.1, n**2 // 3

    assert_as_numpy(adopting, np.float32([0.1, 0.2, 0.3]), np.uint8([3, 17, 255]))


def test_an_update_reads_the_old_values_of_its_own_array():
    def shifted(x):
        y, z = x.copy(), x.copy()
        tail = y[1:]
        tail += y[:-1]
        np.subtract(z[1:], z[:-1], z[1:])
        return y, z

    assert_as_numpy(shifted, np.arange(1, 9))


def test_masks_and_indices_of_numpys_functions_are_checked():
    def picked(x, indices, mask):
        return np.take_along_axis(x, indices, axis=0), x[mask]

    x, mask = np.float32([1, 2, 3]), np.array([True, False, True])
    op = define(picked, [x, x])
    assert [y.tolist() for y in op(x, np.array([-3, 2]), mask)] == [[1, 3], [1, 3]]
    for indices, given in (([10**9], mask), ([-4], mask), ([0], mask[:2])):
        with pytest.raises(IndexError):
            op(x, np.array(indices), given)


def test_an_update_of_an_input_is_named():
    def doubled(signal):
        signal *= 2
        return signal

    with pytest.raises(ferry.FerryError, match="cannot change signal in place"):
        define(doubled, [np.ones(2)])(np.ones(2))


def test_a_plain_helper_is_compiled_too_and_an_overloaded_one_is_left_to_numba():
    gain = 0.1

    def scaled(x, offset=1):
        return x * gain + offset

    def negated(x):
        return np.array([-item for item in x.tolist()], x.dtype)

    overload(negated)(lambda x: lambda x: -x)

    def plain(x):
        return (scaled(x),)

    def mixed(x):
        return (negated(scaled(x)),)

    before, gain = identify(plain), 0.3
    assert before.lasting
    assert identify(plain) != before
    assert_as_numpy(mixed, RANDOM.random(50, np.float32))
