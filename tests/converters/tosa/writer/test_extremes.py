"""Numbers at which TOSA's operator means something else than ONNX's, against NumPy."""

import itertools

import numpy as np
import pytest

from tests.support.tosa_target import model_of, run_file, written

WORDS = np.random.default_rng(0).integers(0, 2**32, (8, 5)).astype(np.uint32)


def results(nodes, constants=None, **inputs):
    return run_file(written(model_of(nodes, inputs, constants))[0], *inputs.values())[0]


def test_uint32_and_floats_are_cast_over_the_whole_range():
    floats = WORDS.astype(np.float32)
    np.testing.assert_array_equal(results("y = Cast<to=1>(x)", x=WORDS), floats)
    got = results("y = Cast<to=12>(x)", x=floats)
    np.testing.assert_array_equal(got.view(np.uint32), floats.astype(np.uint32))


@pytest.mark.parametrize(
    ("head", "function"),
    [("ReduceMax", np.max), ("ReduceMin", np.min), ("ArgMax", np.argmax), ("ArgMin", np.argmin)],
)
def test_uint32_keeps_its_order(head, function):
    nodes = f"y = {head}<axis=1>(x)" if "Arg" in head else f"y = {head}(x, axes)"
    got = results(nodes, {"axes": [1]}, x=WORDS)
    np.testing.assert_array_equal(got.view(np.uint32), function(WORDS, 1, keepdims=True))


def test_the_remainder_of_floats_keeps_its_bits():
    random = np.random.default_rng(0)
    a, b = np.float32(random.normal(size=(2, 2000)) * 10 ** random.uniform(-4, 4, (2, 2000)))
    a[:5], b[:5] = [1, 1e8, 5, -6, 0.3], [0.1, 3, np.inf, 3, 0.1]
    np.testing.assert_allclose(results("y = Mod<fmod=1>(a, b)", a=a, b=b), np.fmod(a, b), rtol=1e-6)


def test_powers_of_zero_and_of_infinity():
    numbers = [0, 1, -1, 0.5, 2, -2, np.inf, np.nan]
    a, b = np.float32([*itertools.product(numbers, repeat=2)]).T.copy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(results("y = Pow(a, b)", a=a, b=b), a**b, rtol=1e-6)


@pytest.mark.parametrize("name", ["Acosh", "Asinh", "Atanh"])
def test_inverse_hyperbolic_functions(name):
    x = np.float32([0, 1e-9, 1e-4, 0.3, 0.999, 1, 1.001, 7, 1e10, 1e30, np.inf])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        want = getattr(np, f"arc{name[1:]}")(x)
    np.testing.assert_allclose(results(f"y = {name}(x)", x=x), want, rtol=1e-5)
