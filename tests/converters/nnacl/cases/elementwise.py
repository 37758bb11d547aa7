"""Arithmetic, logic, activations and reductions."""

import math

import numpy as np

from tests.support.ms_cases import RELU, RELU6, case, floats, ints

x, y, row = floats(2, 3, 8), floats(2, 3, 8, seed=1), floats(8)
i, j = ints(2, 3, 8), ints(2, 3, 8, seed=1) | 1
positive, erf = np.abs(x) + 0.1, np.vectorize(math.erf)
FLOAT = np.finfo(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def unary():
    plain = {
        "Abs": np.abs,
        "Ceil": np.ceil,
        "Cos": np.cos,
        "Erf": erf,
        "Floor": np.floor,
        "Neg": np.negative,
        "Reciprocal": np.reciprocal,
        "Round": np.round,
        "Sin": np.sin,
        "Square": np.square,
        "ExpFusion": np.exp,
    }
    yield from (case(op, [x], function(x)) for op, function in plain.items())
    roots = {"Log": np.log, "Sqrt": np.sqrt, "Rsqrt": lambda x: x**-0.5}
    yield from (case(op, [positive], function(positive)) for op, function in roots.items())
    yield from (case(op, [i], function(i)) for op, function in (("Abs", abs), ("Neg", np.negative)))
    halves = np.arange(-8, 8, dtype=np.float32) + 0.5
    yield case("Round", [halves], np.round(halves))
    yield case("LogicalNot", [x > 0], x <= 0)
    yield case("LogicalNot", [np.trunc(x)], 1.0 * (np.trunc(x) == 0))
    yield case("ExpFusion", [x], 2 ** (0.5 * x), base=2, scale=0.5)
    yield case("ExpFusion", [x], np.exp(x), base=2)
    yield case("ExpFusion", [x], np.exp(x + 1), shift=1)
    yield case("ExpFusion", [x], 3 * np.exp(x), base=3, scale=0.5, shift=1)


def binary():
    fusions = {"AddFusion": np.add, "MulFusion": np.multiply}
    for op, function in (("SubFusion", np.subtract), ("DivFusion", np.divide)):
        yield case(op, [x, row], function(x, row), activation_type=RELU)
    for op, function in fusions.items():
        yield case(op, [x, row], function(x, row))
        yield case(op, [x, y], np.maximum(function(x, y), 0), 2, activation_type=RELU)
        yield case(op, [row, x], np.clip(function(row, x), 0, 6), 2, activation_type=RELU6)
    both = {
        "Equal": np.equal,
        "NotEqual": np.not_equal,
        "Greater": np.greater,
        "GreaterEqual": np.greater_equal,
        "Less": np.less,
        "LessEqual": np.less_equal,
        "Maximum": np.maximum,
        "Minimum": np.minimum,
        "FloorMod": np.mod,
        "Mod": np.fmod,
        "AddFusion": np.add,
        "MulFusion": np.multiply,
    }
    for op, function in both.items():
        yield case(op, [i, j], function(i, j), 2)
        yield case(op, [np.float32(i * 1.5), np.float32(j[0])], function(i * 1.5, j[0]))
    for mode, function in enumerate([np.multiply, np.add, np.maximum]):
        yield case("Eltwise", [x, y], function(x, y), 2, mode=mode)
    yield case("DivFusion", [i, 4], np.trunc(i / 4).astype(int))
    for op in ("DivFusion", "FloorDiv", "RealDiv"):  # A plain Div would kill the process.
        for fed in (0, 2):
            operands = [np.int32([-(2**31), 7, -7]), np.int32([-1, -1, 2])]
            yield case(op, operands, np.int32([-(2**31), -7, -3]), fed)
    yield case("FloorDiv", [x, y], np.floor(x / y), 2)
    yield case("FloorDiv", [i, j], np.trunc(i / j).astype(int), 2)
    yield case("FloorMod", [np.float32([1, 7]), [0.1, 4.0]], np.array([0.0, 3]))
    yield case("RealDiv", [x, row], x / row)
    yield case("BiasAdd", [x, row], x + row)
    yield case("SquaredDifference", [x, row], (x - row) ** 2)
    yield case("AddN", [x, y, positive], x + y + positive, 3)
    yield case("LogicalAnd", [x > 0, y > 0], (x > 0) & (y > 0), 2)
    yield case("LogicalAnd", [i, j], i & j, 2)
    yield case("LogicalAnd", [np.float32([0, 2, -3]), y[0, 0, :3]], np.array([0.0, 1, 1]), 2)
    yield case("LogicalOr", [x > 0, y > 0], (x > 0) | (y > 0), 2)
    yield case("PowFusion", [x, [3.0]], (2 * x + 1) ** 3, scale=2, shift=1)
    yield case("PowFusion", [positive, y], positive**y)


def activations():
    wide = x * 2
    kinds = [
        wide,
        np.maximum(wide, 0),
        sigmoid(wide),
        np.clip(wide, 0, 6),
        np.where(wide > 0, wide, 0.25 * np.expm1(wide)),
        np.where(wide > 0, wide, 0.25 * wide),
        np.abs(wide),
        np.clip(wide, -1, 1),
        wide / (1 + np.abs(wide)),
        np.log1p(np.exp(wide)),
        np.tanh(wide),
        1.05070098 * np.where(wide > 0, wide, 1.67326324 * np.expm1(wide)),
        wide * np.clip(wide + 3, 0, 6) / 6,
        np.clip(wide + 3, 0, 6) / 6,
        np.where(wide > 0.25, wide, 0),
        wide,
        np.clip(wide, -2, 3),
        np.sign(wide),
        wide * sigmoid(wide),
        wide * (1 + erf(wide / 2**0.5)) / 2,
        wide * sigmoid(1.702 * wide),
    ]
    for kind, want in enumerate(kinds):
        yield case(
            "Activation", [wide], want, activation_type=kind, alpha=0.25, min_val=-2, max_val=3
        )
    tanh_gelu = x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    yield case("Activation", [x], tanh_gelu, activation_type=19, approximate=True)
    yield case(
        "Activation", [x], np.minimum(x, 1), activation_type=16, min_val=FLOAT.tiny, max_val=1
    )
    yield case("Activation", [i], np.maximum(i, 0), activation_type=RELU)
    yield case("Clip", [x], np.clip(x, -1, 2), min=-1, max=2)
    yield case("Clip", [x, -1.0, [2.0]], np.clip(x, -1, 2), min=FLOAT.min, max=FLOAT.max)
    yield case("Clip", [x, -1.0], np.maximum(x, -1), min=FLOAT.min, max=FLOAT.max)
    yield case("Clip", [i], np.clip(i, -1, 2), min=-1, max=2)
    yield case("Clip", [i, -1], np.maximum(i, -1), min=FLOAT.min, max=FLOAT.max)
    for slope in (row, row.reshape(8, 1, 1), row[:1]):
        yield case("PReLUFusion", [x[None], slope], np.where(x > 0, x, x * slope.ravel())[None])
    for axis in (0, 1, -1):
        yield case("Softmax", [x], softmax(x, axis), axis=[axis])
        yield case("LogSoftmax", [x], np.log(softmax(x, axis)), axis=axis)


def reductions():
    modes = {
        0: np.mean,
        1: np.max,
        2: np.min,
        3: np.prod,
        4: np.sum,
        5: lambda x, *axes, **keep: np.sum(x**2, *axes, **keep),
        6: lambda x, *axes, **keep: np.sum(abs(x), *axes, **keep),
        8: lambda x, *axes, **keep: np.sum(x**2, *axes, **keep) ** 0.5,
    }
    for mode, function in modes.items():
        yield case("ReduceFusion", [x, [0, -1]], function(x, (0, -1)), mode=mode)
        yield case("ReduceFusion", [x, 1], function(x, 1, keepdims=True), mode=mode, keep_dims=True)
    yield from (
        case("ReduceFusion", [i, [1]], modes[mode](i, 1), mode=mode) for mode in (1, 2, 3, 4)
    )
    yield case("ReduceFusion", [i, [1, 2]], np.trunc(i.mean(1)).mean(1).astype(int), mode=0)
    yield case("ReduceFusion", [x > -2, [1]], np.all(x > -2, 1), mode=7)
    yield case("ReduceFusion", [x], x.sum(), mode=4)
    yield case("ReduceFusion", [x, []], x.sum(keepdims=True), mode=4, keep_dims=True)
    yield case("ReduceFusion", [x, [1]], x.sum((1, 2)) / 2, mode=4, reduce_to_end=True, coeff=0.5)
    yield case("ReduceFusion", [x, [1]], x.sum(1), mode=4, coeff=0.5)


def rankings():
    tied = np.float32(i // 3)
    for op, sign in (("ArgMaxFusion", -1), ("ArgMinFusion", 1)):
        order = np.argsort(sign * tied, 2, kind="stable")
        values = np.take_along_axis(tied, order, 2)
        yield case(op, [tied], order[..., 0], axis=-1, top_k=1)
        yield case(op, [tied], order[..., :1], axis=2, top_k=1, keep_dims=True)
        yield case(op, [tied], values[..., 0], axis=2, top_k=1, out_max_value=True)
        yield case(op, [tied], order[..., :3], axis=2, top_k=3, keep_dims=True)
        yield case(op, [tied], order[..., :3], axis=2, top_k=3)
        yield case(op, [tied], [order[..., 0], values[..., 0]], axis=2, top_k=1)
        yield case(op, [tied], [order[..., :2], values[..., :2]], axis=2, top_k=2, keep_dims=True)
    for axis, largest in ((-1, 1), (1, 0)):
        order = np.argsort(-tied, axis, kind="stable").take([0, 1], axis)
        for by_value, places in ((True, order), (False, np.sort(order, axis))):
            want = [np.take_along_axis(tied, places, axis), places]
            yield case("TopKFusion", [tied, 2], want, axis=axis, sorted=by_value, largest=largest)


CASES = [*unary(), *binary(), *activations(), *reductions(), *rankings()]
