import numpy as np
import pytest

from onnx_ferry import FerryError
from tests.support.tfjs_files import (
    GraphModel,
    assert_close,
    check,
    random,
    run_file,
    run_operator,
    tensor,
)

X = random(2, 3, 4)


@pytest.mark.parametrize("op", ["FakeQuantWithMinMaxVars", "Identity", "Snapshot", "StopGradient"])
def test_identities(op):
    check(op, X, *([-1.0, 1.0] if op.startswith("Fake") else []), want=X)


def test_descriptions_of_a_tensor():
    check("IdentityN", X, [1, 2], want=(X, [1, 2]))
    check("Shape", X, want=[2, 3, 4])
    check("Shape", X, out_type=np.int64, want=np.int64([2, 3, 4]))
    check("ShapeN", X, X[0], want=([2, 3, 4], [3, 4]))
    check("Size", X, want=24)
    check("Rank", X, want=3)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_zeros_and_ones(dtype):
    check("ZerosLike", X.astype(dtype), want=np.zeros(X.shape, dtype))
    check("OnesLike", X.astype(dtype), want=np.ones(X.shape, dtype))


def test_a_cast_converts_as_javascript_does():
    x = tensor([1.9, -1.9, 0, np.nan, np.inf, 3e9, 1e30])
    check("Cast", x, DstT=np.int32, want=[1, -1, 0, 0, 0, 3_000_000_000 - 2**32, 0])
    check("Cast", x, DstT=bool, want=x != 0)
    check("Cast", tensor([True, False]), DstT=np.float32, want=[1.0, 0.0])


@pytest.mark.parametrize("narrow", [np.int32, np.int64, bool])
@pytest.mark.parametrize("x", [3 * X, (3 * X).astype(np.int32)], ids=["floats", "integers"])
def test_a_cast_there_and_back_is_not_optimized_away(tmp_path, x, narrow):
    g = GraphModel()
    there = g.node("Cast", g.placeholder(x.dtype, x.shape), DstT=narrow)
    (got,) = run_file(g.write(tmp_path, g.node("Cast", there, DstT=x.dtype)), x)
    assert_close(got, x.astype(narrow).astype(x.dtype))


def test_narrow_types_are_computed_as_wide_ones():
    check("Cast", tensor([300.5, -1]), DstT=np.uint8, want=[300, -1])
    check("Cast", tensor([1e-9, 1e9]), DstT=np.float16, want=[1e-9, 1e9], tolerance=0)
    check("AddV2", np.uint8([200]), np.uint8([100]), want=[300])


def test_fill():
    check("Fill", tensor([2, 3]), tensor(1.5), T=np.float32, want=np.full((2, 3), 1.5))
    check("Fill", [2, 0], 7, T=np.int32, want=np.zeros((2, 0), np.int32))
    check("Fill", [], True, T=bool, want=True)


@pytest.mark.parametrize("operand", [tensor, lambda number: number], ids=["input", "constant"])
@pytest.mark.parametrize(
    ("bounds", "want"),
    [
        ((1, 8, 3), [1, 4, 7]),
        ((5, 0, -2), [5, 3, 1]),
        ((3, 3, 1), []),
        ((0, 3, -1), []),
        ((3, 0, 1), [3, 2, 1]),
        ((0.0, 1.0, 0.25), [0, 0.25, 0.5, 0.75]),
        ((0.0, 0.3, 0.1), [0, 0.1, 0.2, 0.3]),
    ],
)
def test_range(operand, bounds, want):
    check("Range", *map(operand, bounds), Tidx=tensor(want).dtype, want=want, sizes=["fixed"])


def test_one_hot_marks_no_class_for_a_bad_index():
    indices = tensor([[0, 2], [-1, 3]])
    hot = indices[..., None] == np.arange(3)
    check("OneHot", indices, 3, 5.0, -1.0, T=np.float32, axis=-1, want=np.where(hot, 5.0, -1.0))
    check("OneHot", indices, tensor(3), 1, 0, T=np.int32, want=hot.astype(np.int32))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("OneHot", [tensor([1]), 3, 1, 0], {"axis": 0}, "takes every axis for the last"),
        ("Range", [0, 3, 0], {}, "step must not be zero"),
        ("Fill", [[-2], 1.0], {}, "must not be negative"),
        ("Cast", [tensor(["1"])], {"DstT": np.int32}, "strings and numbers"),
        ("Cast", [X], {"DstT": np.uint64}, "unsupported element type DT_UINT64"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(FerryError, match=message):
        run_operator(op, *operands, **attributes)


@pytest.mark.parametrize("given", [float, tensor])
def test_a_float_range_adds_up_its_rounding_errors(given):
    want = np.cumsum(np.float32([1000, *[0.01] * 9999]), dtype=np.float32)
    (got,) = run_operator("Range", given(1000.0), 1099.995, 0.01, Tidx=np.float32)
    np.testing.assert_array_equal(got, want)
