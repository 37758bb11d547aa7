"""Kernel arithmetic on values from the whole of each type."""

import ctypes

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.ops.base import SIGNED, UNSIGNED
from onnx_ferry.ops.kernels import arrays
from onnx_ferry.ops.kernels.abi import CALL
from onnx_ferry.ops.rescale import Rescale
from tests.support.running import assert_identical


def whole_range(seed, count, dtype):
    """Random bits, and each integer type's ends, in every magnitude."""
    rng, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    bits = np.frombuffer(rng.bytes(count * size), f"i{size}").copy()
    bits[::2] >>= rng.integers(0, 8 * size, len(bits[::2])).astype(bits.dtype)
    bits[:4] = np.iinfo(bits.dtype).min, np.iinfo(bits.dtype).max, 0, -1
    return rng.permutation(bits).view(dtype)


def test_sorted_floats_on_both_sides_of_zero():
    values, _ = ferry.unique(np.array([1.0, -1.0, 0.0, 2.0, -2.0]), sorted=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED, *FLOATS], ids=str)
def test_sorted_distinct(dtype):
    x = np.tile(whole_range(0, 20_000, dtype), 2)
    comparable = np.float64 if dtype in FLOATS else dtype
    values, inverse = ferry.unique(x, sorted=True)
    np.testing.assert_array_equal(values.astype(comparable), np.unique(x.astype(comparable)))
    np.testing.assert_array_equal(values[inverse].astype(comparable), x.astype(comparable))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
def test_sorted_rows(dtype):
    pool = whole_range(1, 40, dtype)
    x = np.random.default_rng(0).choice(pool[(pool == pool) & (pool != 0)], (3000, 2))
    assert_identical(ferry.unique(x, 0, sorted=True)[0], np.unique(x, axis=0))


@pytest.mark.parametrize("row", [1, 3])
@pytest.mark.parametrize("dtype", SIGNED, ids=str)
def test_gather(dtype, row):
    table, indices = np.arange(1, 1 + 100 * row).reshape(100, row), whole_range(2, 2000, dtype)
    want = [table[i] if -100 <= i < 100 else np.zeros_like(table[0]) for i in indices.tolist()]
    got = ferry.gather(table, indices, 0, 0, wrap_negative=True, out_of_range="zero")
    assert_identical(got, np.stack(want))


def wrapped(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


@pytest.mark.parametrize("shifts", [(-128, 128), (32, 64), (18, 64)], ids=str)
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_rescale(dtype, shifts):
    x, multiplier = whole_range(3, 2000, dtype), whole_range(4, 2000, np.int32)
    shift = np.random.default_rng(0).integers(*shifts, 2000).astype(np.int8)
    bias = whole_range(5, 2000, np.int32) >> (20 if shifts[0] == 18 else 0)
    multiplier = multiplier & 2**31 - 1 if shifts[0] > 0 else multiplier  # The narrow path's.
    want = []
    for element, m, s, b in zip(
        *(v.tolist() for v in (x, multiplier, shift.clip(0, 63), bias)), strict=True
    ):
        v = wrapped(element + b - 9, max(32, 8 * x.itemsize))
        half = (1 << s >> 1) + (0 if s <= 31 else 2**30 if v >= 0 else -(2**30))
        want.append(
            min(max(wrapped((wrapped(v * m + half, 64) >> s) - 5, 64), -(2**31)), 2**31 - 1)
        )
    operator = Rescale(input_zero_point=9, output_zero_point=-5, output_type=6, double_round=1)
    assert_identical(operator(x, multiplier, shift, bias)[0], np.int32(want))


@pytest.mark.parametrize("then", ["the same ids", "one id"])
def test_distincts_table_fits_the_ids_that_repeat_after_a_distinct_start(then, monkeypatch):

    ids, blocks, entry = np.arange(50_000, dtype=np.int32) * 40_001, [], arrays.Entry
    x = np.concatenate([ids, *[ids if then == "the same ids" else 0 * ids] * 19])

    @ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
    def reallocate(_, old, size):
        blocks.append(np.empty(size, np.uint8))
        return blocks[-1].ctypes.data

    def run(address, call):
        field = ctypes.c_int64.from_address(call + CALL.fields["reallocate"][1])
        field.value = ctypes.cast(reallocate, ctypes.c_void_p).value
        entry(address)(call)

    monkeypatch.setattr(arrays, "Entry", lambda address: lambda call: run(address, call))
    assert_identical(ferry.unique(x)[0], ids)
    # The largest blocks list first occurrences and what a round didn't find. Then comes the table,
    # of 16 bytes an id.
    assert sorted(block.size for block in blocks)[-3] < 2 * 16 * len(ids)
