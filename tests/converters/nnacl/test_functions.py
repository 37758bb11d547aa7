import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_ferry import FerryError
from onnx_ferry.converters import nnacl
from tests.support import oracles
from tests.support.running import assert_both_ways, assert_identical
from tests.support.strategies import shapes, tensors


@given(tensors(shapes(max_rank=3), st.sampled_from(["i4", "f4", "f2"])))
def test_unique_keeps_the_rank_and_every_nan(x):
    values, inverse, *_ = oracles.unique(x, equal_nan=False)
    assert_both_ways(nnacl.unique, [x], [values[(None,) * (x.ndim - 1)], inverse])


def test_unique_takes_either_byte_order():
    assert_identical(nnacl.unique(np.array([2, 1, 2], ">f4"))[0], np.float32([2, 1]))


def test_gather_wraps_once_and_then_gives_zeros():
    x, indices = np.float32([[1, 2, 3], [4, 5, 6]]), np.int32([-1, 3, -3, -4])
    want = np.float32([[3, 0, 1, 0], [6, 0, 4, 0]])
    assert_both_ways(lambda x, indices: nnacl.gather(x, indices, -1), [x, indices], [want])


@pytest.mark.parametrize("perm", [[], [1, 2, 0]])
def test_transpose(perm):
    x = np.arange(24, dtype="i4").reshape(2, 3, 4)
    assert_both_ways(lambda x: nnacl.transpose(x, perm), [x], [x.transpose(perm or None)])


def test_unstack_of_a_vector_gives_scalars():
    x = np.float32([1, 2, 3])
    assert_both_ways(lambda x: nnacl.unstack(x, -1), [x], list(x))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nnacl.unique(x.astype("i8")), "int32, float32 or float16, got int64"),
        (lambda x: nnacl.transpose(x, [-1, 0]), "negative entries"),
        (lambda x: nnacl.transpose(x, [0, 0]), "each of the axes"),
        (lambda x: nnacl.gather(x, [0], 2), "axis 2 is out of range"),
        (lambda x: nnacl.unstack(x, -3), "axis -3 is out of range"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(FerryError, match=words):
        call(np.zeros((2, 2), "f4"))
