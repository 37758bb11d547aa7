"""The Python functions on NumPy arrays."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical

MATRIX = np.arange(12, dtype=np.int32).reshape(3, 4)


@pytest.mark.parametrize(
    "x",
    [
        MATRIX[::-1, ::2],
        np.asfortranarray(MATRIX),
        MATRIX.astype(">i4"),
        np.broadcast_to(MATRIX[0], (3, 4)),
    ],
    ids=["strided", "fortran", "big-endian", "read-only"],
)
def test_any_memory_layout(x):
    y = ferry.permute(x)
    assert_identical(y, x.T.astype(np.int32))
    assert y.flags.c_contiguous
    assert not np.shares_memory(x, y)


def test_lists_and_string_arrays():
    assert ferry.gather([5, 6, 7], [2, -1], 0, 0, wrap_negative=True).tolist() == [7, 7]
    assert ferry.gather([5, 6, 7], [], 0, 0).shape == (0,)
    assert ferry.unique(np.array(["b", "a", "b"]))[0].tolist() == ["b", "a"]
    assert ferry.unique(np.array([b"b", b"a"]), sorted=True)[0].tolist() == [b"a", b"b"]


def test_nothing_to_unstack():
    assert ferry.unstack(np.zeros((0, 3))) == ()
    assert ferry.unstack(ferry.Graph().input("x", np.int8, [0, 3])) == ()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ferry.gather(MATRIX, [3], 0, 0), r"index 3 is out of range 0\.\.2"),
        (lambda: ferry.gather(MATRIX, [0.5], 0, 0), "indices must be one of int8"),
        (lambda: ferry.permute(MATRIX, [0, 0.5]), "must be an integer"),
        (lambda: ferry.unique(np.zeros(2, complex)), "x must be one of"),
        (lambda: ferry.unique(np.array([1, "a"], object)), "must hold strings"),
        (lambda: ferry.unique(MATRIX, index_type=np.int16), "index_type"),
        (lambda: ferry.unique(np.zeros((2**31, 0), np.int8), axis=0), "at most 2147483647"),
        (lambda: ferry.unstack(MATRIX, count=2), "has 3 slices"),
        (lambda: ferry.unstack(ferry.Graph().input("x", np.int8, ["n"])), "pass count"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ferry.FerryError, match=words):
        call()
