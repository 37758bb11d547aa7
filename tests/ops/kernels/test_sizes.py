"""Tensors large enough for vector tiles, several blocks and tasks, streaming and table growth."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_ferry as ferry
from tests.support import oracles
from tests.support.running import assert_identical, build, run

word_types = st.sampled_from([np.uint8, np.float16, np.int32, np.float64])
seeds = st.integers(0, 2**32)
many = settings(max_examples=4 * settings.default.max_examples)


def noise(seed, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(shape)


@st.composite
def large_shapes(draw, max_rank, limit=400_000):
    sizes = (
        st.integers(1, 9) | st.integers(10, 70) | st.sampled_from([128, 257, 1100, 5000, 70_001])
    )
    shape = []
    for size in draw(st.lists(sizes, min_size=1, max_size=max_rank)):
        shape.append(max(min(size, limit // int(np.prod(shape))), 1))
    return tuple(draw(st.permutations(shape)))


def on_two_threads(function, *arrays):
    return run(build(function, *arrays), *arrays, threads=2)


@many
@given(large_shapes(7), word_types, seeds, st.randoms())
def test_permute(shape, dtype, seed, random):
    x, perm = noise(seed, shape, dtype), random.sample(range(len(shape)), len(shape))
    assert_identical(ferry.permute(x, perm), x.transpose(perm))


@many
@given(
    large_shapes(2),
    st.integers(1, 20) | st.integers(250, 1100),
    word_types,
    seeds,
    st.integers(0, 2),
)
def test_unstack(shape, count, dtype, seed, axis):
    shape, axis = list(shape), min(axis, len(shape))
    if count > 20:
        shape = [min(size, 40) for size in shape]
    x = noise(seed, (*shape[:axis], count, *shape[axis:]), dtype)
    assert_identical(np.stack(ferry.unstack(x, axis), axis), x)


@pytest.mark.parametrize("unit", [np.uint8, np.float16, np.int32, np.float64])
@pytest.mark.parametrize("channels", range(2, 10))
def test_every_channel_count_both_ways(unit, channels):
    x = noise(channels, (2, 333, channels), unit)
    planes = ferry.permute(x, [0, 2, 1])
    assert_identical(planes, x.transpose(0, 2, 1))
    assert_identical(ferry.permute(planes, [0, 2, 1]), x)


@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((2048, 2048), (1, 0)),
        ((1801, 1803), (1, 0)),
        ((700, 70, 71), (1, 0, 2)),
        ((2, 2, 900_001), (1, 0, 2)),
        ((1100, 1000, 3), (1, 0, 2)),
    ],
)
def test_outputs_that_bypass_the_cache(shape, perm):
    x = noise(0, shape, np.float32)
    assert_identical(on_two_threads(partial(ferry.permute, perm=perm), x), [x.transpose(perm)])


@pytest.mark.parametrize("row", [1, 2, 3, 4, 5, 8, 12, 16, 31, 64, 65, 256, 1000, 150_000])
def test_gather_rows_of_every_length(row):
    values = noise(row, (3, 2, 11, row), np.uint8)
    indices = np.random.default_rng(row).integers(
        -13, 13, (3, min(30_000, 2_500_000 // row)), np.int32
    )
    padded = np.concatenate([values, np.zeros_like(values[:, :, :1])], axis=2)
    safe = np.where((indices >= -11) & (indices < 11), indices % 11, 11)
    expected = np.stack(
        [table.take(where, axis=1) for table, where in zip(padded, safe, strict=True)]
    )
    function = partial(ferry.gather, axis=2, wrap_negative=True, out_of_range="zero")
    assert_identical(on_two_threads(function, values, indices), [expected])


def numpy_unique(x, ascending):
    values, first, inverse, counts = np.unique(x, True, True, True)
    order = np.arange(len(first)) if ascending else np.argsort(first)
    return [values[order], np.argsort(order)[inverse], first[order], counts[order]]


KEY_PATTERNS = {
    "constant": lambda rng, n: np.full(n, 7),
    "few": lambda rng, n: rng.integers(-500, 500, n),
    "some": lambda rng, n: rng.integers(0, n // 4, n) << 20,
    "all": lambda rng, n: rng.integers(-(2**63), 2**63, n),
    "zipf": lambda rng, n: rng.zipf(1.1, n),
    "few, far apart": lambda rng, n: rng.choice(rng.integers(-(2**63), 2**63, 1000), n),
    "many, far apart": lambda rng, n: rng.choice(rng.integers(-(2**63), 2**63, n // 8), n),
    "dense but for the last": lambda rng, n: np.append(rng.integers(0, 99, n - 1), 2**50),
    "even but for the last": lambda rng, n: np.append(2 * rng.integers(0, 99, n - 1), 7),
    "both ends": lambda rng, n: rng.choice([-(2**63), 0], n),
    "late novelty": lambda rng, n: np.maximum(np.arange(n), n // 2),
    "early novelty": lambda rng, n: np.minimum(np.arange(n), n // 20),
}


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("pattern", KEY_PATTERNS)
def test_distinct_elements(pattern, dtype, ascending):
    x = KEY_PATTERNS[pattern](np.random.default_rng(0), 600_000).astype(dtype)
    function = partial(
        ferry.unique, sorted=ascending, index_type=np.int64, return_index=True, return_counts=True
    )
    assert_identical(on_two_threads(function, x), numpy_unique(x, ascending))


@settings(max_examples=settings.default.max_examples // 2)
@given(
    large_shapes(3, 60_000),
    st.integers(0, 2),
    st.integers(1, 40),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_distinct_slices(shape, axis, spread, ascending, equal_nan, seed):
    pool = np.float32([0.0, -0.0, 1, np.nan, *range(-20, 20)])[: spread + 1]
    x = np.random.default_rng(seed).choice(pool, shape)
    attributes = {"axis": axis % x.ndim, "sorted": ascending, "equal_nan": equal_nan}
    results = ferry.unique(x, **attributes, return_index=True, return_counts=True)
    assert_identical(results, oracles.unique(x, **attributes))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("outer", [1, 3])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 128, 129, 300])
def test_slices_that_differ_in_one_place(width, outer, dtype):
    one_hot = np.eye(outer * width, dtype=dtype).reshape(-1, outer, width).transpose(1, 0, 2)
    equal = np.where(one_hot, one_hot, -one_hot)  # Its zeros are negative, if floats.
    values, inverse = ferry.unique(np.concatenate([one_hot, equal], axis=1), axis=1)
    assert_identical(values, np.ascontiguousarray(one_hot))
    assert inverse.tolist() == [*range(outer * width)] * 2


@pytest.mark.parametrize("spread", [(2, 2, 10**6), (1, 50_000, 3), (300, 300, 300)], ids=str)
def test_sorting_many_rows_on_two_threads(spread):
    x = np.random.default_rng(0).integers(0, spread, (150_000, 3))
    values, inverse = np.unique(x, axis=0, return_inverse=True)
    got = on_two_threads(partial(ferry.unique, axis=0, sorted=True), x)
    assert_identical(got, [values, inverse.ravel().astype(np.int32)])


def test_a_million_unequal_nans():
    _, inverse = ferry.unique(np.full(1_000_000, np.nan, np.float32), equal_nan=False, sorted=True)
    assert_identical(inverse, np.arange(1_000_000, dtype=np.int32))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("rows", [255, 256, 257])
def test_wrapping_int8_indices_into_a_table_of_about_256(rows, dtype):
    table, indices = np.arange(2 * rows).astype(dtype).reshape(2, rows), np.arange(-128, 128)
    got = ferry.gather(table, np.int8([indices, indices[::-1]]), wrap_negative=True)
    assert_identical(got, np.stack([table[0, indices], table[1, indices[::-1]]]))
