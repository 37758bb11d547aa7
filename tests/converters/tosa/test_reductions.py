import itertools

import numpy as np
import pytest

from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support.tosa_files import check, evaluate, floats, integers

LOWEST = np.finfo(np.float32).min
# Every order of special values, since onnxruntime's answer can depend on it.
TRIPLES = np.float32(list(itertools.product([np.nan, -np.inf, np.inf, LOWEST, 1], repeat=3)))
each_axis = pytest.mark.parametrize("axis", [0, 1])


@each_axis
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32])
def test_floats(dtype, axis):
    x = floats(dtype, 3, 4)
    oracles = {"SUM": np.sum, "PRODUCT": np.prod, "MAX": np.max, "MIN": np.min}
    for name, oracle in oracles.items():
        want = oracle(x.astype(np.float32), axis, keepdims=True).astype(dtype)
        check(f"REDUCE_{name}", x, out=want, axis=axis, tolerance=1e-9)


@each_axis
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_integer_extremes(dtype, axis):
    x = integers(dtype, 5, 40)
    check("REDUCE_MAX", x, out=x.max(axis, keepdims=True), axis=axis)
    check("REDUCE_MIN", x, out=x.min(axis, keepdims=True), axis=axis)
    if dtype != np.int32:
        check("ARGMAX", x // 64, out=(x // 64).argmax(axis).astype(np.int32), axis=axis)


@each_axis
def test_integer_sum_is_exact(axis):
    x = integers(np.int32, 7, 7) >> 3
    check("REDUCE_SUM", x, out=x.sum(axis, np.int32, keepdims=True), axis=axis)


@each_axis
def test_all_and_any(axis):
    x = np.array([[0, 0, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    check("REDUCE_ALL", x, out=x.all(axis, keepdims=True), axis=axis)
    check("REDUCE_ANY", x, out=x.any(axis, keepdims=True), axis=axis)


@each_axis
@pytest.mark.parametrize("repeats", [1, 11])
@pytest.mark.parametrize(
    ("op", "nan_mode", "oracle"),
    [
        ("REDUCE_MAX", "PROPAGATE", np.maximum),
        ("REDUCE_MAX", "IGNORE", np.fmax),
        ("REDUCE_MIN", "PROPAGATE", np.minimum),
        ("REDUCE_MIN", "IGNORE", np.fmin),
    ],
)
def test_extremes_of_special_values(op, nan_mode, oracle, repeats, axis):
    x = TRIPLES.repeat(repeats, 1).swapaxes(1, axis)
    check(op, x, out=oracle.reduce(x, axis, keepdims=True), axis=axis, nan_mode=nan_mode)


def test_argmax_of_special_values():
    check("ARGMAX", TRIPLES, out=TRIPLES.argmax(1).astype(np.int32), axis=1)
    numbers = [[i for i in range(3) if not np.isnan(row[i])] or [0] for row in TRIPLES]
    want = [max(places, key=row.__getitem__) for places, row in zip(numbers, TRIPLES, strict=True)]
    check("ARGMAX", TRIPLES, out=np.int32(want), axis=1, nan_mode="IGNORE")


@pytest.mark.parametrize("size", [(4, 8), (1, 4), (2, 1), (1, 1)])
def test_fourier(size):
    real, imaginary = floats(np.float32, 2, *size), floats(np.float32, 2, *size, seed=1)
    z = real + 1j * imaginary
    for op, operands, attributes, want in [
        ("FFT2D", [real, imaginary], {"inverse": False}, np.fft.fft2(z)),
        ("FFT2D", [real, imaginary], {"inverse": True}, np.fft.ifft2(z, norm="forward")),
        ("RFFT2D", [real], {}, np.fft.rfft2(real)),
    ]:
        got = evaluate(op, *operands, out=[np.float32(want.real)] * 2, **attributes)
        np.testing.assert_allclose(got[0] + 1j * got[1], want, atol=1e-4)
