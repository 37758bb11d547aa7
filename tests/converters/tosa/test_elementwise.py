import math

import numpy as np
import pytest

from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support.running import run
from tests.support.tosa_files import (
    Block,
    Const,
    assert_same,
    check,
    convert,
    evaluate,
    floats,
    integers,
    one,
)

INTEGERS = [np.int8, np.int16, np.int32]
FLOATS = [np.float16, BFLOAT16, np.float32]
SPECIAL = np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, 1.5, -2, 60000], np.float32)
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6}

UNARY = {
    "ABS": np.abs,
    "CEIL": np.ceil,
    "COS": np.cos,
    "ERF": np.vectorize(math.erf),
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "RECIPROCAL": np.reciprocal,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "SIN": np.sin,
    "TANH": np.tanh,
}
BINARY = {
    "ADD": np.add,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "SUB": np.subtract,
}


@pytest.fixture(autouse=True)
def _special_values_are_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", UNARY)
def test_float_function(op, dtype):
    x = np.concatenate([SPECIAL, [-30, 0.001, 0.7, 9]]).astype(dtype)
    want = UNARY[op](x.astype(np.float64)).astype(dtype)
    check(op, x, out=want, tolerance=TOLERANCES[x.dtype.name])


@pytest.mark.parametrize("dtype", [np.int32, *FLOATS])
@pytest.mark.parametrize("op", BINARY)
def test_binary_operators_broadcast(op, dtype):
    x = np.arange(-3, 4, dtype=dtype) if dtype == np.int32 else np.delete(SPECIAL, 3).astype(dtype)
    check(op, x[:, None], x[None], out=BINARY[op](x[:, None], x[None]))


@pytest.mark.parametrize(("op", "oracle"), [("MAXIMUM", np.fmax), ("MINIMUM", np.fmin)])
def test_extrema_ignore_nan(op, oracle):
    x = np.delete(SPECIAL, 3)
    check(op, x[:, None], x[None], out=oracle(x[:, None], x[None]), nan_mode="IGNORE")


def test_pow():
    x, y = np.float32([0, 2, 9, -2]), np.float32([2, -1, 0.5, 3])
    check("POW", x, y, out=np.float32([0, 0.5, 3, -8]))


def test_logic():
    a, b = np.array([[False], [True]]), np.array([[False, True]])
    for op, want in {"AND": a & b, "OR": a | b, "XOR": a ^ b}.items():
        check(f"LOGICAL_{op}", a, b, out=want)
    check("LOGICAL_NOT", a, out=~a)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise(dtype):
    a, b = integers(dtype, 9, 1), integers(dtype, 1, 7, seed=1)
    for op, want in {"AND": a & b, "OR": a | b, "XOR": a ^ b}.items():
        check(f"BITWISE_{op}", a, b, out=want)
    check("BITWISE_NOT", a, out=~a)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts(dtype):
    x, by = integers(dtype, 40, 1), np.arange(np.iinfo(dtype).bits, dtype=dtype)[None]
    unsigned = f"u{x.itemsize}"
    rounded = ((x.astype(np.int64) + ((1 << by.astype(np.int64)) >> 1)) >> by).astype(dtype)
    check("LOGICAL_LEFT_SHIFT", x, by, out=x << by)
    check("LOGICAL_RIGHT_SHIFT", x, by, out=(x.view(unsigned) >> by.view(unsigned)).view(dtype))
    check("ARITHMETIC_RIGHT_SHIFT", x, by, out=x >> by, round=False)
    check("ARITHMETIC_RIGHT_SHIFT", x, by, out=rounded, round=True)
    for n in (0, 1, by.size - 1):
        check("ARITHMETIC_RIGHT_SHIFT", x, Const(by[:, [n]]), out=rounded[:, [n]], round=True)


def test_clz_around_every_power_of_two():
    numbers = [(2**n + step) % 2**32 for n in range(33) for step in (-1, 0, 1)]
    want = np.int32([32 - number.bit_length() for number in numbers])
    check("CLZ", np.uint32(numbers).view(np.int32), out=want)


def test_intdiv_truncates():
    check(
        "INTDIV", np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2]), out=np.int32([3, -3, -3, 3])
    )


@pytest.mark.parametrize("hold", [np.asarray, Const])
def test_intdiv_survives_what_tosa_leaves_undefined(hold):
    lowest = np.int32([-(2**31)])
    check("INTDIV", hold(lowest), hold(np.int32([-1])), out=lowest)
    with pytest.raises(Exception, match="zero"):
        evaluate("INTDIV", hold(lowest), hold(np.int32([0])), out=lowest)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_product_wraps_in_int32(dtype):
    a, b = integers(dtype, 9, 1), integers(dtype, 1, 9, seed=1)
    check("MUL", a, b, one(0, np.int8), out=a.astype(np.int32) * b)


@pytest.mark.parametrize("hold", [np.asarray, Const])
@pytest.mark.parametrize("columns", [1, 9])
@pytest.mark.parametrize("shift", [0, 32, 45])
def test_shifted_product_rounds_half_up(shift, columns, hold):
    a, b = integers(np.int32, 9, 1), integers(np.int32, 1, columns, seed=1)
    want = (a.astype(np.int64) * b + 2**shift // 2) >> shift
    check("MUL", a, b, hold(np.int8([shift])), out=want.astype(np.int32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_product_and_negation(dtype):
    x = SPECIAL.astype(dtype)
    check("MUL", x[:, None], x[None], one(0, np.int8), out=x[:, None] * x[None])
    check("NEGATE", x, one(0, dtype), one(0, dtype), out=-x)


@pytest.mark.parametrize("hold", [np.asarray, Const])
def test_negate_saturates_around_zero_points(hold):
    x = np.arange(-128, 128, dtype=np.int8)
    want = np.clip(-(x.astype(int) - 100) - 7, -128, 127).astype(np.int8)
    check("NEGATE", x, hold(np.int8([100])), hold(np.int8([-7])), out=want)


def test_negate_saturates_int16():
    zero = one(0, np.int16)
    check("NEGATE", np.int16([-32768, 5]), zero, zero, out=np.int16([32767, -5]))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, *FLOATS])
def test_clamp(dtype):
    x = integers(dtype, 50) if dtype in INTEGERS else np.delete(SPECIAL, 3).astype(dtype)
    low, high = np.array([-1, 90]).astype(dtype)
    bounds = {"min_val": low.tobytes().ljust(8, b"\0"), "max_val": high.tobytes()}
    check("CLAMP", x, out=np.minimum(np.maximum(x, low), high), **bounds)
    check("CLAMP", x, out=np.fmin(np.fmax(x, low), high), **bounds, nan_mode="IGNORE")


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS, *FLOATS])
def test_select(dtype):
    mask, a, b = floats(np.float32, 4, 1) > 0, floats(dtype, 1, 5), floats(dtype, 4, 5, seed=1)
    check("SELECT", mask, a, b, out=np.where(mask, a, b))


@pytest.mark.parametrize(
    ("first", "second"),
    [(SPECIAL, SPECIAL), (Const(SPECIAL[4:5]), SPECIAL), (SPECIAL, Const(SPECIAL[4:5]))],
)
@pytest.mark.parametrize("choice", [False, True])
def test_select_keeps_the_sign_of_zero(first, second, choice):
    mask = np.full(SPECIAL.shape, choice)
    want = np.where(mask, *(getattr(x, "array", x) for x in (first, second)))
    check("SELECT", mask, first, second, out=want)


def test_a_maximum_and_a_minimum_in_a_row():
    x, block = np.float32([np.nan, -np.inf, 3, np.inf]), Block()
    y = block.add("MAXIMUM", x, one(-1, np.float32), out=x)
    model = convert(block.returning(block.add("MINIMUM", y, one(6, np.float32), out=x)))
    assert [node.op_type for node in model.graph.node] == ["Clip"]
    assert_same(run(model, x, route="portable")[0], np.float32([np.nan, -1, 3, 6]))
