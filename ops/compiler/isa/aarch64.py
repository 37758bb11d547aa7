"""64-bit Arm, with NEON."""

from collections.abc import Callable
from typing import Final

from onnx_ferry.ops.compiler.intrinsics import intrinsic
from onnx_ferry.ops.compiler.isa import aarch64_features
from onnx_ferry.ops.compiler.isa.generic import DotProduct
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, i8, i16, i32, u8
from onnx_ferry.ops.compiler.values import Value, concatenate, unify

_LANES: Final = 4
_TABLE_BYTES: Final = 64
"""What one instruction looks up in: four registers."""


class InstructionSet(aarch64_features.Features):
    multiplies_by_lane = multiplies_high = True

    def __init__(self, has: Callable[[str], bool]) -> None:
        super().__init__(has)
        self.overflows_onnxruntime = not has("dotprod")
        self.dot_products = [
            *[_of_bytes("smmla", side=2)] * (has("i8mm") and has("dotprod")),
            *[_of_bytes("sdot", side=1)] * has("dotprod"),
            DotProduct(i16, i16, _LANES, _add_widened, is_planar=True),
        ]

    def multiply_high(self, x: Value, multiplier: Value, rounds: bool) -> Value:
        """It saturates only if both are the least int32."""
        x, multiplier = unify(x, multiplier)
        if x.type.lanes % _LANES:
            return super().multiply_high(x, multiplier, rounds)
        return _by_register("sqrdmulh" if rounds else "sqdmulh", i32 * _LANES, x, multiplier)

    def saturate(self, x: Value, type: Type) -> Value:
        if x.type.element != i32 or x.type.lanes % (2 * _LANES):
            return super().saturate(x, type)
        name = "sqxtn" if type.kind == "i" else "sqxtun"
        if type.size == 1:
            x = _by_register("sqxtn", i16 * _LANES, x)
        return _by_register(name, type * (8 // type.size), x)

    def look_up(self, table: Pointer, index: Value) -> Value:
        """`tbx` leaves a lane as it is if its index is beyond the registers."""
        lanes = index.type.lanes
        if table.element.size != 1 or index.type.element.size != 1 or lanes % 8:
            return super().look_up(table, index)
        width, registers = 8 if lanes % 16 else 16, table.view(u8 * 16)
        picks = [index.view(u8 * lanes)[start : start + width] for start in range(0, lanes, width)]
        found: list[list[Value]] = [[] for _ in picks]
        for first in range(0, 256, _TABLE_BYTES):
            entries = [registers[first // 16 + i] for i in range(_TABLE_BYTES // 16)]
            name = "tbx4" if first else "tbl4"
            found = [
                [_neon(name, x.type, *so_far, *entries, x ^ first)]
                for so_far, x in zip(found, picks, strict=True)
            ]
        return concatenate([x for (x,) in found]).view(table.element * lanes)


def _neon(name: str, result: Type, *arguments: Value) -> Value:
    return intrinsic(f"aarch64.neon.{name}", result, *arguments)


def _by_register(name: str, result: Type, *vectors: Value) -> Value:
    """On vectors of any multiple of the `result`'s lanes."""
    starts = range(0, vectors[0].type.lanes, result.lanes)
    pieces = ([x[start : start + result.lanes] for x in vectors] for start in starts)
    return concatenate([_neon(name, result, *piece) for piece in pieces])


def _of_bytes(name: str, side: int) -> DotProduct:
    def add(sums: Value, x: Value, weights: Value) -> Value:
        factors = [y.view(i8 * 16) for y in (x, weights)]
        # Only its last factor can come from a lane, and a matrix product has its rows first.
        return _neon(name, sums.type, sums, *(factors if side > 1 else factors[::-1]))

    return DotProduct(i8, i8, _LANES, add, side, suits_depthwise=True)


def _add_widened(sums: Value, x: Value, weights: Value) -> Value:
    """`smlal` and `smlal2`."""
    left, right = (y.view(i16 * (2 * _LANES)) for y in (weights, x))
    for half in (slice(_LANES), slice(_LANES, None)):
        sums = sums + _neon("smull", sums.type, left[half], right[half])
    return sums
