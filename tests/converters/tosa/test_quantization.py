import numpy as np
import pytest

from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support.tosa_files import Const, check, integers, one

INTEGERS = [np.int8, np.int16, np.int32]
FLOATS = [np.float16, BFLOAT16, np.float32]


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", INTEGERS)
def test_cast_rounds_to_even_and_saturates(source, target):
    with np.errstate(over="ignore"):
        x = np.array(
            [0.5, 1.5, 2.5, -0.5, -2.5, 127.5, -129, 4e4, 2**31, -3e9, np.inf, -np.inf]
        ).astype(source)
    limits = np.iinfo(target)
    check("CAST", x, out=np.rint(x.astype(np.float64)).clip(limits.min, limits.max).astype(target))


@pytest.mark.parametrize("source", INTEGERS)
@pytest.mark.parametrize("target", [bool, *INTEGERS, *FLOATS])
def test_cast_of_integers(source, target):
    x = np.append(integers(source, 30), np.array([0, 256]).astype(source))
    with np.errstate(over="ignore"):
        check("CAST", x, out=x.astype(target))


def scaled(x, multiplier, shift, double=False):
    x, shift = x.astype(np.int64), shift.astype(np.int64)
    nudge = np.where(double & (shift > 31), np.where(x < 0, -(2**30), 2**30), 0)
    return (x * multiplier + (1 << (shift - 1)) + nudge) >> shift


@pytest.mark.parametrize("hold", [np.asarray, Const])
@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_rescale_per_channel(mode, hold):
    x = np.arange(-128, 128, dtype=np.int8)[:, None].repeat(3, 1)
    multiplier, shift = np.int32([2**30, 2**31 - 1, 1234567890]), np.int8([32, 30, 33])
    want = scaled(x.astype(int) + 20, multiplier, shift, mode == "DOUBLE_ROUND") + 9
    operands = map(hold, [multiplier, shift, np.int8([-20]), np.int8([9])])
    attributes = {"scale32": True, "per_channel": True, "rounding_mode": mode}
    check("RESCALE", x, *operands, out=want.clip(-128, 127).astype(np.int8), **attributes)


def test_rescale_of_int48():
    x, multiplier, shift = integers(np.int64, 200) >> 16, np.int16([32767]), np.int8([40])
    want = scaled(x, multiplier, shift).astype(np.int32)
    check(
        "RESCALE", x, Const(multiplier), Const(shift), one(0, np.int64), one(0, np.int32), out=want
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_rescale_between_signed_and_unsigned(dtype):
    x, lowest = integers(dtype, 50), np.iinfo(dtype).min
    unit, middle, zero = [one(4, np.int16), one(2, np.int8)], one(lowest, dtype), one(0, dtype)
    check("RESCALE", x, *unit, middle, zero, out=x ^ lowest, input_unsigned=True)
    check("RESCALE", x, *unit, zero, middle, out=x ^ lowest, output_unsigned=True)


def test_inexact_rescale_rounds_to_even():
    half = [one(2**30, np.int32), one(31, np.int8), one(0, np.int32), one(1, np.int8)]
    x, want = np.int32([-3, -1, 1, 3, 5, 999]), np.int8([-1, 1, 1, 3, 3, 127])
    check("RESCALE", x, *half, out=want, scale32=True, rounding_mode="INEXACT_ROUND")


@pytest.mark.parametrize("hold", [np.asarray, Const])
def test_table_of_int8(hold):
    x, table = np.arange(-128, 128, dtype=np.int8).reshape(4, -1), integers(np.int8, 256)
    check("TABLE", x, hold(table), out=table[x.astype(int) + 128])


@pytest.mark.parametrize("hold", [np.asarray, Const])
def test_table_of_int16_interpolates(hold):
    x, table = np.arange(-(2**15), 2**15), integers(np.int16, 513) // 2
    want = np.interp(x, np.arange(513) * 128 - 2**15, table * 128.0).astype(np.int32)
    check("TABLE", x.astype(np.int16), hold(table), out=want)
