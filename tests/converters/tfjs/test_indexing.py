import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_ferry import FerryError
from tests.support.tfjs_files import check, random, run_operator, tensor

X = random(3, 4, 5)


def test_unique():
    check("Unique", tensor([2, np.nan, 2, np.nan]), want=([2, np.nan], [0, 1, 0, 1]))
    check("Unique", tensor([[1, 2], [3, 4], [1, 2]]), want=([[1, 2], [3, 4]], [0, 1, 0]))
    x = tensor([["a", "b", "a"], ["c", "c", "c"]])
    check("UniqueV2", x, [1], out_idx=np.int64, want=(x[:, :2], np.int64([0, 1, 0])))


def test_gathers():
    indices = tensor([[2, 0], [1, 1], [0, 2]])
    check("Gather", X, indices, want=X[indices])
    check("GatherV2", X, indices, -1, want=X[..., indices])
    check("GatherV2", X, indices, 1, batch_dims=1, want=X[np.arange(3)[:, None], indices])
    check("GatherNd", X, indices, want=X[indices[:, 0], indices[:, 1]])


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3))))
def test_transpose_by_a_constant_or_an_input(perm):
    check("Transpose", X, perm, want=X.transpose(perm))
    check("Transpose", X, tensor(perm), want=X.transpose(perm))


def test_unpack_and_split():
    check("Unpack", X, axis=-2, num=4, want=tuple(X.swapaxes(0, 1)))
    check("Split", 1, X, num_split=2, want=(X[:, :2], X[:, 2:]))
    for sizes in ([1, -1, 2], tensor([1, -1, 2]), tensor([1, 2, 2])):
        check("SplitV", X, sizes, -1, want=tuple(np.split(X, [1, 3], -1)))


@pytest.mark.parametrize("operand", [tensor, list], ids=["input", "constant"])
def test_slice(operand):
    check("Slice", X, operand([1, 0, 2]), operand([2, -1, -1]), want=X[1:3, :, 2:])
    check("Slice", X, operand([3, 0, 0]), operand([0, 4, 1]), want=X[3:, :, :1])


bounds = st.none() | st.integers(-7, 7)
indices = st.one_of(
    st.none(),
    st.just(...),
    st.integers(-3, 2),
    st.builds(slice, bounds, bounds, st.sampled_from([1, 1, 2, -1, -2])),
    st.builds(slice, bounds, bounds, st.sampled_from([1, -1, -3])),
)


@given(
    st.lists(indices, min_size=1, max_size=5).filter(
        lambda key: key.count(...) < 2 and len(key) - key.count(None) - key.count(...) <= 3
    ),
    st.sampled_from([tensor, list]),
)
def test_strided_slice_is_numpy_indexing(key, operand):
    def mask(test):
        return sum(test(item) << i for i, item in enumerate(key))

    ranges = [
        item if isinstance(item, slice) else slice(item, item + 1, 1)
        for item in (0 if item in (None, ...) else item for item in key)
    ]
    check(
        "StridedSlice",
        X,
        operand([item.start or 0 for item in ranges]),
        operand([item.stop or 0 for item in ranges]),
        [item.step for item in ranges],
        begin_mask=mask(lambda item: isinstance(item, slice) and item.start is None),
        end_mask=mask(lambda item: isinstance(item, slice) and item.stop is None),
        ellipsis_mask=mask(lambda item: item is ...),
        new_axis_mask=mask(lambda item: item is None),
        shrink_axis_mask=mask(lambda item: isinstance(item, int)),
        want=X[tuple(key)],
    )


def test_reverse():
    check("ReverseV2", X, [0, -1], want=X[::-1, :, ::-1])
    check("ReverseV2", X[:0], [0], want=X[:0])


@pytest.mark.parametrize("x", [X > 1, X > 9, np.round(X), tensor(True)])
def test_where(x):
    check("Where", x, want=np.argwhere(x))


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("GatherV2", [X, tensor([-1]), 0], "out of range"),
        ("GatherNd", [X, tensor([[0, -1]])], "must not be negative"),
        ("Transpose", [X, tensor([0, 0, 1])], "each axis once"),
        ("Slice", [X, [2, 0, 0], [2, 1, 1]], "inside the tensor"),
        ("StridedSlice", [X, [3], [4], [1]], "out of"),
    ],
)
def test_a_bad_position_is_an_error_when_the_model_runs(op, operands, message):
    with pytest.raises(Exception, match=message) as error:
        run_operator(op, *operands, dynamic=True, shrink_axis_mask=1)
    assert not isinstance(error.value, FerryError)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Unique", [tensor(1)], {}, "scalar"),
        ("GatherV2", [X, [0], tensor(0)], {}, "axis must be constant"),
        ("Transpose", [X, [0, 1, -1]], {}, "negative"),
        ("Slice", [X, [2, 0, 0], [2, 1, 1]], {}, "inside the tensor"),
        ("StridedSlice", [X, [0], [1], [0]], {}, "stride must not be zero"),
        ("StridedSlice", [X, [0, 0], [1, 1], [1, 1]], {"ellipsis_mask": 3}, "one ellipsis"),
        ("Split", [0, X], {"num_split": 2}, "Split"),
        ("Split", [0, X], {"num_split": 10**9}, "at most 4096 outputs"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(FerryError, match=message):
        run_operator(op, *operands, **attributes)
