"""Rescale's arithmetic on a vector of elements, as generic LLVM IR that suits any processor."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from onnx_ferry.ops.kernels.machine import I32, I64, at, intrinsic

LANES = 16


class Settings(NamedTuple):
    """What is the same for every channel."""

    input_zero_point: int
    output_zero_point: int
    double_round: int
    low: int
    high: int


def scaler(input_size: int, signed: bool, output_size: int, narrow: bool) -> Callable[..., None]:
    """`scale(target, source, (multiplier, shift, bias), settings)`, for `LANES` elements.

    The three constants are numbers, or pointers to an int32 a lane; `shift` is in 0..63. `narrow`
    promises that no shift is 0, no multiplier negative, and that twice each result fits int32.
    """
    sum_bits = max(8 * input_size, 32)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        multiplier, shift, bias = (
            _spread(builder, operand, 32) for operand in cgutils.unpack_tuple(builder, args[2])
        )
        input_zero, output_zero, double_round, low, high = cgutils.unpack_tuple(builder, args[3])
        x = builder.load(at(builder, args[1], _lanes(8 * input_size)), align=1)
        offset = builder.sub(
            _resize(builder, bias, sum_bits), _spread(builder, input_zero, sum_bits)
        )
        value = builder.add(_resize(builder, x, sum_bits, signed), offset)
        twice = builder.and_(_spread(builder, double_round, 32), _is(builder, shift, ">", 31))

        y = (_narrow if narrow else _wide)(builder, value, multiplier, shift, twice)
        bits = y.type.element.width
        y = builder.add(y, _spread(builder, output_zero, bits))
        y = _choose(builder, y, ">", _spread(builder, low, bits))
        y = _choose(builder, y, "<", _spread(builder, high, bits))
        y = _resize(builder, y, 8 * output_size)
        builder.store(y, at(builder, args[0], y.type), align=1)

    @intrinsic
    def scale(_: Any, target: Any, source: Any, constants: Any, settings: Any) -> Any:
        return types.void(types.int64, types.int64, constants, settings), emit

    return scale


def _wide(builder: Any, value: Any, multiplier: Any, shift: Any, twice: Any) -> Any:
    """The operator's definition, in 64-bit lanes."""
    value, multiplier, shift, twice = (
        _resize(builder, operand, 64) for operand in (value, multiplier, shift, twice)
    )
    one = _all(shift, 1)
    half, nudge = builder.lshr(builder.shl(one, shift), one), builder.shl(twice, _all(one, 30))
    negative = builder.icmp_signed("<", value, _all(value, 0))
    half = builder.select(negative, builder.sub(half, nudge), builder.add(half, nudge))
    return builder.ashr(builder.add(builder.mul(value, multiplier), half), shift)


def _narrow(builder: Any, value: Any, multiplier: Any, shift: Any, twice: Any) -> Any:
    """The same in three steps, of which only the first, by up to 31 places, needs 64 bits.

    Rounding half up is shifting by one place less, then halving upwards. Double rounding's
    -2**30 is 2**30 before the first step and -1 after it.
    """
    most = builder.sub(shift, _all(shift, 1))
    first = _choose(builder, most, "<", _all(most, 31))
    nudge = builder.shl(twice, _all(twice, 30))
    operands = (_alternate(builder, operand) for operand in (value, multiplier, nudge, first))
    even, odd = (
        builder.bitcast(builder.lshr(builder.add(builder.mul(v, m), add), places), value.type)
        for v, m, add, places in zip(*operands, strict=True)
    )
    picks = [lane - lane % 2 + lane % 2 * LANES for lane in range(LANES)]
    y = builder.shuffle_vector(even, odd, ir.Constant(_lanes(32), picks))
    y = builder.sub(y, builder.and_(twice, _is(builder, value, "<", 0)))
    y = builder.ashr(y, builder.sub(most, first))
    return builder.sub(y, builder.ashr(y, _all(y, 1)))


def _alternate(builder: Any, vector: Any) -> Iterator[Any]:
    """The even, then the odd int32 lanes, widened in the way that widening multiplies take."""
    odd = ir.Constant(_lanes(32), [lane | 1 for lane in range(LANES)])
    for lanes in (vector, builder.shuffle_vector(vector, vector, odd)):
        pairs = builder.bitcast(lanes, ir.VectorType(I64, LANES // 2))
        yield builder.ashr(builder.shl(pairs, _all(pairs, 32)), _all(pairs, 32))


def _lanes(bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), LANES)


def _all(like: Any, number: int) -> Any:
    return ir.Constant(like.type, [number] * like.type.count)


def _spread(builder: Any, operand: Any, bits: int) -> Any:
    """A word in every lane, or the int32 entries behind a pointer."""
    if isinstance(operand.type, ir.PointerType):
        return builder.load(at(builder, builder.ptrtoint(operand, I64), _lanes(32)), align=4)
    undefined = ir.Constant(_lanes(bits), ir.Undefined)
    first = builder.insert_element(undefined, builder.trunc(operand, ir.IntType(bits)), I32(0))
    return builder.shuffle_vector(first, undefined, ir.Constant(_lanes(32), None))


def _resize(builder: Any, vector: Any, bits: int, signed: bool = True) -> Any:
    widen = builder.sext if signed else builder.zext
    return (builder.trunc if bits < vector.type.element.width else widen)(vector, _lanes(bits))


def _is(builder: Any, vector: Any, comparison: str, number: int) -> Any:
    """1 or 0 in each lane."""
    return builder.zext(builder.icmp_signed(comparison, vector, _all(vector, number)), vector.type)


def _choose(builder: Any, a: Any, comparison: str, b: Any) -> Any:
    return builder.select(builder.icmp_signed(comparison, a, b), a, b)
