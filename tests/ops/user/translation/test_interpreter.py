"""Generated functions over every type, and loops whose variables change their types."""

import numpy as np
import pytest
from hypothesis import settings

from tests.support.numpy_functions import DTYPES, FAMILIES, compare, defined, generated, numbers

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_functions_give_numpys_bits(family):
    outcomes = []
    for dtype in DTYPES:
        for seed in range(settings().max_examples // 60):  # More under the thorough profile.
            text, inputs = generated(family, dtype, seed, count=2)
            print(text)
            outcomes.append(compare(defined(text), inputs))
    # Python would pass too, so most answers must be a kernel's.
    compiled = [x for x in outcomes if not x.refusal]
    assert len(compiled) > len(outcomes) / 2
    assert sum(x.stops for x in compiled) < len(compiled) * len(inputs) / 4


def fnv32(x):
    h = np.uint32(2166136261)
    for byte in x.view(np.uint8):
        h = (h ^ byte) * 16777619
    return (h,)


def xorshift32(x):
    y = np.empty(len(x), np.uint32)
    for i in range(len(x)):
        h = x[i]
        h ^= h << 13
        h ^= h >> 17
        y[i] = h * np.uint32(0x85EBCA6B) + i
    return (y,)


def splitmix64(x):
    y = np.empty_like(x)
    for i, z in enumerate(x):
        z += 0x9E3779B97F4A7C15
        z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        y[i] = z ^ (z >> np.uint64(31))
    return (y,)


def in_pythons_integers(x):
    h, rest = 0xCBF29CE484222325, 0
    for item in x:
        h = ((h ^ int(item)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
        h = (h << 13 | h >> 51) % 2**64
        rest = (rest * 1000003 - h) % (2**61 - 1)
    return np.uint64(h), rest, h / 2**64, (1 << 65) >> 60


def assigned_on_two_paths(x):
    total, y = 0.0, x.copy()
    for i in range(len(x)):
        gain = 0.1 if x[i] > 0 else 0.3
        y[i] = max(x[i] * gain, 0.0) + total
        total += y[i] * 1e-30
    return y, total


def swapping(x):
    a, b, y = x.copy(), x * 2, np.zeros_like(x)
    for _ in range(5):
        a, b = b, a + b
        y[:] += a
    return y, a, b


def chained(x):
    a = x[0]
    total = a + (a := x[1])
    for item in x:
        a = b = item * 3
        a, b = b + 1, a
    return total, a, b


def differences(x):
    return x[1] - x[0], x[0] + 200, -x[2] // 3


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (fnv32, "i1"),
        (xorshift32, "u4"),
        (splitmix64, "u8"),
        (in_pythons_integers, "u8"),
        (assigned_on_two_paths, "f4"),
        (swapping, "i2"),
        (chained, "i4"),
        (differences, "u1"),
    ],
)
def test_scalar_loops_are_compiled_and_exact(function, dtype):
    inputs = [[numbers(RANDOM, np.dtype(dtype), (size,), wild=True)] for size in (3, 9, 500)]
    assert compare(function, inputs) == (None, 0)


def test_python_takes_over_where_a_register_is_too_small():
    def shifted(x):
        if x[0] > 1:
            count = 1
        return ((count << int(x[0])) % 1009,)

    assert compare(shifted, [[np.int64([n])] for n in (65, 300, 0)]) == (None, 1)


def test_a_loop_uses_up_flat():
    def apart(x):
        y, total = x.copy(), 0
        places = y.flat
        for index, item in enumerate(x.flat):
            places[index] += item
        for item in y.flat:
            total += item
        return y, total

    def twice(x):
        items, total = x.flat, 0
        for _ in range(2):
            for item in items:
                total += item
        return (total,)

    inputs = [[np.arange(6).reshape(2, 3)]]
    assert compare(apart, inputs) == (None, 0)
    assert "kept in a variable" in compare(twice, inputs).refusal
