"""The evaluator against onnxruntime, on values from each type's whole range."""

import numpy as np
import pytest

from onnx_ferry.graphs.building.folding import FoldingBuilder
from tests.support.running import build, run

UNARY = "Abs Neg Sign Identity"
FLOAT_UNARY = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub"


def values(dtype, seed):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        edges = [0.5, -2.5, np.inf, -np.inf, 1e-30, -0.0]
        return rng.permutation([*edges, *rng.normal(0, 2, 18)]).astype(dtype).reshape(2, 3, 4)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    drawn = rng.integers(low, high, 20, dtype, endpoint=True) >> rng.integers(0, 7, 20, dtype)
    return rng.permutation(np.array([low or 1, high, 2, 7, *drawn | 2], dtype)).reshape(2, 3, 4)


def named(text, arity):
    return [lambda op, *xs, name=name: op[name](*xs[:arity]) for name in text.split()]


ANY_TYPE = [
    *named(BINARY, 2),
    lambda op, x, y: op.Clip(x, 3, 50),
    lambda op, x, y: op.Where(x < y, x + 1, y),
    lambda op, x, y: op.Concat(x, y, axis=-2),
    lambda op, x, y: op.Expand(x, [2, 1, 1, 4]),
    lambda op, x, y: op.Tile(x, [1, 2, 1]),
    lambda op, x, y: op.Gather(x, [[-1, 0]], axis=1),
    lambda op, x, y: op.GatherElements(x, [[[-1, 0], [3, 1]]], axis=2),
    lambda op, x, y: op.GatherND(x, [[1, -1], [0, 1]]),
    lambda op, x, y: op.Slice(x, [-9, 9], [-99, 0], [1, -1], [-1, -2]),
    lambda op, x, y: op.Split(x, axis=1, num_outputs=2),
    lambda op, x, y: op.Split(x, [1, 0, 3], axis=2),
    lambda op, x, y: op.Pad(x, [1, 2], 5, [-2]),
    lambda op, x, y: op.Pad(x, [0, 1, 2, 1, 0, 3], mode="reflect"),
    lambda op, x, y: op.ReduceMax(x, [0, -1], keepdims=0),
    lambda op, x, y: op.ReduceMin(x),
    lambda op, x, y: op.ArgMax(x, axis=1),
    lambda op, x, y: op.ArgMin(x, axis=-1, keepdims=0),
    lambda op, x, y: op.TopK(x, [2], axis=1, outputs=2),
    lambda op, x, y: op.TopK(x, [3], largest=0, outputs=2),
    lambda op, x, y: op.CumSum(x, 1, exclusive=1, reverse=1),
    lambda op, x, y: op.NonZero(x > y),
    lambda op, x, y: op.Xor(x < y, ~(x > 0) | (y > 0)),
    lambda op, x, y: [x.astype(dtype) for dtype in (bool, np.float16, np.float64)],
]
FLOATS = [
    *named(f"{UNARY} {FLOAT_UNARY}", 1),
    *named("Pow Sum", 2),
    lambda op, x, y: op.Mod(x, y, fmod=1),
    lambda op, x, y: op.Det(op.Clip(x, -2, 2)[:, :2, :2].astype(np.float32)),
    lambda op, x, y: op.PRelu(op.Clip(x, -9, 9), op.Clip(y, -9, 9)),
    lambda op, x, y: op.Clip(x, -9, 9).astype(np.int8),
    lambda op, x, y: [op[f"Reduce{name}"](x, [1]) for name in ("Mean", "Prod", "Sum")],
]
INTEGERS = [
    *named("Abs BitwiseNot", 1),
    *named("Add BitwiseAnd BitwiseOr BitwiseXor Div Less Mod Mul Sub", 2),
    lambda op, x, y: [x.astype(dtype) for dtype in (np.int8, np.uint16, np.int64, np.float32)],
]
SHIFTS = [
    lambda op, x, y: op.BitShift(x, op.Mod(y, 8), direction="LEFT"),
    lambda op, x, y: op.BitShift(x, op.Mod(y, 8), direction="RIGHT"),
]


@pytest.mark.parametrize(
    ("dtype", "functions"),
    [
        (np.float32, ANY_TYPE + FLOATS),
        (np.int32, ANY_TYPE + INTEGERS),
        (np.int8, INTEGERS),
        (np.int64, INTEGERS),
        (np.uint8, INTEGERS + SHIFTS),
        (np.uint64, INTEGERS + SHIFTS),
    ],
)
def test_folding_gives_what_the_nodes_would(dtype, functions):
    def everything(x, y):
        results = [function(x.builder.op, x, y) for function in functions]
        return [
            y for item in results for y in (item if isinstance(item, (list, tuple)) else [item])
        ]

    arrays = values(dtype, 0), values(dtype, 1)
    folded = everything(*map(FoldingBuilder("g").constant, arrays))
    expected = run(build(everything, *arrays), *arrays, route="portable")
    for index, (value, want) in enumerate(zip(folded, expected, strict=True)):
        assert value.constant is not None, value
        if want.dtype.kind == "f":
            np.testing.assert_allclose(value.constant, want, 1e-5, 1e-6, err_msg=index, strict=True)
        else:
            np.testing.assert_array_equal(value.constant, want, err_msg=index, strict=True)


@pytest.mark.parametrize(
    "undefined",
    [
        lambda op: op.Cast(np.float32([np.nan]), to=np.int32),
        lambda op: op.Cast(np.float32([128]), to=np.int8),
        lambda op: op.BitShift(np.uint8([1]), np.uint8([8]), direction="LEFT"),
        lambda op: op.Gather(np.int8([1]), [1]),
        lambda op: op.ReduceMax(np.float32([1, np.nan])),
    ],
)
def test_what_onnx_leaves_open_is_left_to_the_runtime(undefined):
    assert undefined(FoldingBuilder("g").op).constant is None
