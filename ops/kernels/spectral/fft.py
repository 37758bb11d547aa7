"""The forward transform of complex numbers, of any length. Each lane has a signal of its own.

Lengths with small factors take Stockham's passes, which need no reordering. Any other is a
convolution with a chirp (Bluestein), at a length that has such factors. The tables cost about as
much as one transform, so they are made in each call, and no state outlives it.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import bit_length, fma, lanewise, maximum
from onnx_ferry.ops.compiler.memory import Pointer, clear
from onnx_ferry.ops.compiler.types import Type, f64, i32, i64
from onnx_ferry.ops.compiler.values import Index, Operand, Value, constant, select, variable
from onnx_ferry.ops.kernels.elementary import polynomial
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.shuffles import interleave

_RADICES: Final = (4, 2, 3, 5, 7)
"""A butterfly of 8 needs more registers than AVX2 has, and is slower than two passes."""
_TABLE_LANES: Final = 4


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value

    @staticmethod
    def at(pairs: Pointer, index: Index) -> Complex:
        return Complex(pairs[2 * index], pairs[2 * index + 1])

    def store(self, pairs: Pointer, index: Index) -> None:
        pairs[2 * index], pairs[2 * index + 1] = self.real, self.imaginary

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(fma(a, c, -(b * d)), fma(a, d, b * c))

    def scaled(self, factor: Operand, plus: Complex | None = None) -> Complex:
        if plus is None:
            return Complex(self.real * factor, self.imaginary * factor)
        return Complex(
            fma(self.real, factor, plus.real), fma(self.imaginary, factor, plus.imaginary)
        )

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def turned(self) -> Complex:
        """Times -i."""
        return Complex(self.imaginary, -self.real)


@dataclass(frozen=True)
class Plan:
    size: Value
    bins: Value
    """How many of the results are wanted."""
    padded: Value
    """The length of the passes: `size`, unless that has a large factor."""
    roots: Pointer
    chirp: Pointer
    response: Pointer
    """The spectrum of the conjugate chirp, over `padded`."""

    @staticmethod
    def of(call: Call, element: Type, size: Value, bins: Value) -> Plan:
        rest = variable(size)
        for prime in (2, 3, 5, 7):
            with while_(lambda: rest % prime == 0):
                rest //= prime
        least = size + bins - 1
        unit = 1 << maximum(bit_length(least) - 3, 0)  # So that at most 8 of them cover it.
        padded = select(rest == 1, size, (least + unit - 1) & -unit)
        roots = table_of_roots(call, element, padded, padded)
        has_chirp = (padded != size).to(i64)
        chirp = table_of_roots(
            call, element, size * has_chirp, 2 * size, lambda j: j * j % (2 * size)
        )
        taps, spare = (call.scratch(element, 2 * padded * has_chirp) for _ in range(2))
        response = variable(taps.word)
        with when(padded != size):
            clear(taps, 2 * padded)
            for j in loop(1 - size, bins):
                tap = Complex.at(chirp, abs(j)).conjugate().scaled(1 / padded.to(element))
                tap.store(taps, select(j < 0, j + padded, j))
            response.set(_passes(taps, spare, padded, roots))
        return Plan(size, bins, padded, roots, chirp, Pointer.at(response, element))

    def transform(self, data: Pointer, spare: Pointer) -> Pointer:
        """Both hold `padded` pairs. Returns the one that has the result."""
        with when(self.padded != self.size):
            _update(data, self.size, lambda x, j: x * Complex.at(self.chirp, j))
            clear(data + 2 * self.size, 2 * (self.padded - self.size))
        result = variable(_passes(data, spare, self.padded, self.roots))
        with when(self.padded != self.size):
            first, other = (
                Pointer.at(x, data.element) for x in (result, data.word ^ spare.word ^ result)
            )
            _update(first, self.padded, lambda x, j: (x * Complex.at(self.response, j)).conjugate())
            result.set(_passes(first, other, self.padded, self.roots))
            second = Pointer.at(result, data.element)
            _update(second, self.bins, lambda x, j: x.conjugate() * Complex.at(self.chirp, j))
        return Pointer.at(result, data.element)


def table_of_roots(
    call: Call,
    element: Type,
    count: Value,
    period: Value,
    power: Callable[[Value], Value] | None = None,
) -> Pointer:
    """`count` pairs: `exp(-2 pi i / period)` to the `power` of their index, or to the index."""
    table = call.scratch(element, 2 * (count + _TABLE_LANES))
    for start in loop(0, count, _TABLE_LANES):
        if power is None:
            powers = constant(range(_TABLE_LANES), f64) + start.to(f64)
        else:
            powers = power(constant(range(_TABLE_LANES), i64) + start).to(f64)
        root = _root(powers, period.to(f64), 5 if element.size == 4 else 9)
        (table + 2 * start).store(interleave([root.real.to(element), root.imaginary.to(element)]))
    return table


def _root(power: Value, period: Value, terms: int) -> Complex:
    """Whole right angles are taken off exactly, which leaves at most half of one for the series."""
    quarters = lanewise("rint", power * (4 / period))
    angle = (quarters * period - power * 4) / period * (math.pi / 2)
    cosine, sine = (
        polynomial(
            [(-1) ** k / math.factorial(2 * k + odd) for k in range(terms + 1 - odd)], angle * angle
        )
        for odd in (0, 1)
    )
    root = Complex(cosine, sine * angle)
    for bit, turned in ((1, Complex.turned), (2, lambda x: x.scaled(-1))):
        is_set, other = quarters.to(i32) & bit != 0, turned(root)
        root = Complex(
            select(is_set, other.real, root.real), select(is_set, other.imaginary, root.imaginary)
        )
    return root


def _update(pairs: Pointer, count: Value, change: Callable[[Complex, Value], Complex]) -> None:
    for index in loop(count):
        change(Complex.at(pairs, index), index).store(pairs, index)


@subroutine
def _passes(data: Pointer, spare: Pointer, size: Value, roots: Pointer) -> Value:
    """They go back and forth between the two. Returns the address of the last one written."""
    source, stride, rest = variable(data.word), variable(1), variable(size)
    with while_(lambda: rest > 1):
        chosen, target = variable(0), data.word ^ spare.word ^ source
        for radix in reversed(_RADICES):
            chosen.set(select(rest % radix == 0, radix, chosen))
        for radix in cases(chosen, _RADICES):
            rest //= radix
            x, y = Pointer.at(source, data.element), Pointer.at(target, data.element)
            _pass(radix, x, y, rest.get(), stride.get(), roots)
        stride *= chosen
        source.set(target)
    return source.get()


def _pass(radix: int, x: Pointer, y: Pointer, rest: Value, stride: Value, roots: Pointer) -> None:
    """From `stride` interleaved transforms of `radix * rest` to `stride * radix` of `rest`."""
    for turn in loop(0, rest * stride, stride):
        for signal in loop(stride):
            source, target = x + 2 * (turn + signal), y + 2 * (turn * radix + signal)
            first, *others = _butterfly(
                [Complex.at(source, j * rest * stride) for j in range(radix)]
            )
            first.store(target, 0)
            with when(turn == 0):
                for k, value in enumerate(others, 1):
                    value.store(target, k * stride)
            with otherwise():
                for k, value in enumerate(others, 1):
                    (value * Complex.at(roots, k * turn)).store(target, k * stride)


def _butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of a few numbers, written out."""
    size, half = len(x), len(x) // 2
    if size == 1:
        return [*x]
    if size in (2, 4):
        even, odd = _butterfly(x[::2]), _butterfly(x[1::2])
        pairs = [(even[k], odd[k].turned() if k else odd[k]) for k in range(half)]
        return [a + b for a, b in pairs] + [a - b for a, b in pairs]
    sums = [x[j] + x[-j] for j in range(1, half + 1)]
    differences = [(x[j] - x[-j]).turned() for j in range(1, half + 1)]
    y = [sum(sums, x[0])] * size
    for k in range(1, half + 1):
        cosines, sines = x[0], None
        for j in range(half):
            root = cmath.exp(2j * math.pi * ((j + 1) * k % size) / size)
            cosines, sines = (
                sums[j].scaled(root.real, cosines),
                differences[j].scaled(root.imag, sines),
            )
        assert sines is not None
        y[k], y[-k] = cosines + sines, cosines - sines
    return y
