"""No kernel touches a byte outside its tensors. One that does ends the process."""

import sys

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.rescale import Rescale
from tests.support import oracles
from tests.support.guard_pages import guard_kernels
from tests.support.running import assert_identical

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="calls mprotect")

WORDS = (np.uint8, np.uint16, np.uint32, np.uint64)
SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 130)


@pytest.fixture(params=[True, False], ids=["page after", "page before"])
def rng(request, monkeypatch):
    guard_kernels(monkeypatch, at_end=request.param)
    return np.random.default_rng(0)


def tensors(rng, dtypes, count=150, largest=200):
    for number in range(count):
        shape = rng.choice(SIZES, rng.integers(1, 4))
        yield rng.integers(0, largest, shape).astype(dtypes[number % len(dtypes)])


def test_permute(rng):
    for x in tensors(rng, WORDS, 400):
        perm = rng.permutation(x.ndim)
        assert_identical(ferry.permute(x, perm), x.transpose(perm))


def test_unstack(rng):
    for x in tensors(rng, WORDS):
        axis = int(rng.integers(x.ndim))
        assert_identical(ferry.unstack(x, axis), list(np.moveaxis(x, axis, 0)))


def test_gather(rng):
    for x in tensors(rng, WORDS):
        size, axis = x.shape[axis := int(rng.integers(x.ndim))], axis
        spread = size + 2 * int(rng.integers(2))
        indices = rng.integers(-spread * rng.integers(2), spread or 1, rng.choice(SIZES), np.int32)
        padded = np.concatenate(
            [x, np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)], axis
        )
        safe = np.where((-size <= indices) & (indices < size), indices % (size or 1), size)
        got = ferry.gather(x, indices, axis, 0, wrap_negative=True, out_of_range="zero")
        assert_identical(got, padded.take(safe, axis))


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_distinct(rng, axis):
    for x in tensors(rng, (np.int64, np.float32), 25, largest=3):
        x = x[:9, ..., :17] if x.ndim > 1 else x
        got = ferry.unique(x, axis, sorted=True, return_index=True, return_counts=True)
        assert_identical(got, oracles.unique(x, axis=axis, sorted=True, equal_nan=True))


@pytest.mark.parametrize("spacing", [1, 1001])
def test_distinct_on_many_ids(rng, spacing):
    x = rng.integers(0, 60_000, 100_001) * spacing
    values, inverse = ferry.unique(x, sorted=True)
    assert_identical([values, values[inverse]], [np.unique(x), x])


def test_rescale(rng):
    for x in tensors(rng, (np.int32, np.int64)):
        axis = int(rng.integers(x.ndim))
        length, shift = rng.choice([1, x.shape[axis]]), int(rng.choice([20, 33]))
        vectors = np.full(length, 2**30, np.int32), np.full(length, shift, np.int8)
        (got,) = Rescale(axis=axis)(x, *vectors, np.zeros(length, np.int32))
        want = (np.int64(x) * 2**30 + 2 ** (shift - 1)) >> shift
        assert_identical(got, np.int8(want.clip(-128, 127)))
