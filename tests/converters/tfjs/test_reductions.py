import numpy as np
import pytest

from tests.support.tfjs_files import check, random, tensor

X = random(2, 3, 4)
INTEGERS = (3 * X).astype(np.int32)
nan, inf = np.nan, np.inf


@pytest.mark.parametrize(
    ("axes", "keep"), [(1, False), ([-1, 0], True), ([0, 1, 2], False), ([], False)]
)
@pytest.mark.parametrize("op", ["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"])
def test_reductions(op, axes, keep):
    for x in [X > 0] if op in ("All", "Any") else [X, INTEGERS]:
        want = getattr(np, op.lower())(x, tuple(tensor(axes).flat), keepdims=keep)
        want = want.astype(np.int32) if want.dtype.kind == "i" else want
        check(op, x, axes, keep_dims=keep, want=want)


@pytest.mark.parametrize(
    ("op", "want"), [("All", True), ("Any", False), ("Mean", 0.0), ("Prod", 1.0), ("Sum", 0.0)]
)
def test_reducing_nothing(op, want):
    check(op, np.zeros((2, 0), tensor(want).dtype), 1, want=[want, want])


def test_an_integer_sum_wraps():
    check("Sum", tensor([2**31 - 1, 2]), 0, want=-(2**31) + 1)
    check("Sum", tensor([True, True, False]), 0, want=2)


def test_extremes_keep_nan():
    x = tensor([[nan, 1, 2], [1, nan, 2], [1, 2, nan], [1, 2, 3]])
    check("Max", x, 1, want=[nan, nan, nan, 3])
    check("Min", x, 1, want=[nan, nan, nan, 1])


@pytest.mark.parametrize("x", [X, INTEGERS], ids=["floats", "ties"])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_positions(op, x):
    position = getattr(np, op.lower())
    check(op, x, -1, want=position(x, -1).astype(np.int32))
    check(op, x, 0, output_type=np.int64, want=position(x, 0))


def test_nan_has_the_extreme_position_only_if_it_is_first():
    x = tensor([[nan, 1, 2], [1, nan, 2], [2, 1, nan], [-inf, nan, -inf]])
    check("ArgMax", x, 1, want=[0, 2, 0, 0])
    check("ArgMin", x, 1, want=[0, 0, 1, 0])


@pytest.mark.parametrize("k", [0, 2, 4, tensor(3)])
@pytest.mark.parametrize("x", [X, INTEGERS], ids=["floats", "ties"])
def test_top_k(x, k):
    order = np.argsort(-x, kind="stable")[..., :k].astype(np.int32)
    check("TopKV2", x, k, sorted=True, want=(np.take_along_axis(x, order, -1), order))


def test_running_sums():
    check("Cumsum", X, 1, want=X.cumsum(1))
    check("Cumsum", X, -1, want=X.cumsum(-1))
    check("Cumsum", tensor([1, 2, 3]), 0, exclusive=True, reverse=True, want=[5, 3, 0])


def test_a_mean_divides_before_its_sum_can_overflow():
    check("Mean", tensor([[3e38, 3e38, 3e38], [1, 2, 6]]), [1], want=[3e38, 3.0])
