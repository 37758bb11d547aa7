"""Transposition inside vector registers, as generic LLVM shuffles that suit any processor."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types

from onnx_ferry.ops.kernels.machine import I32, I64, at, literal_intrinsic

LANE_BYTES = 16
"""Shuffles are cheap within this many bytes on every processor; wider vectors hold two lanes."""
VECTOR_BYTES = 2 * LANE_BYTES


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def _vector(unit: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(8 * unit), count)


def _entry(builder: Any, table: Any, index: int) -> Any:
    return builder.load(builder.gep(table, [I64(index)]))


def _concatenate(builder: Any, vectors: list[Any]) -> Any:
    """Equal vectors end to end, padded to a power of two of them."""
    while len(vectors) > 1:
        picks = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [_shuffle(builder, first, second, picks) for first, second in pairs]
    return vectors[0]


@literal_intrinsic
def transpose_tile(_: Any, unit: Any, source: Any, rows: Any, target: Any, pitch: Any) -> Any:
    """Transpose a lane of each of the rows `source + rows[j]` that fill a vector.

    Column `i` becomes the vector at `target + i * pitch`. `unit` is the constant element size.
    """
    side = LANE_BYTES // unit.literal_value
    lane = _vector(unit.literal_value, side)

    def zipped(start: int) -> list[int]:
        return [
            operand + half + start + index
            for half in (0, side)
            for index in range(side // 2)
            for operand in (0, 2 * side)
        ]

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        lanes = [
            builder.load(
                at(builder, builder.add(args[1], _entry(builder, args[2], j)), lane), align=1
            )
            for j in range(2 * side)
        ]
        vectors = [_concatenate(builder, [lanes[j], lanes[j + side]]) for j in range(side)]
        for _ in range(side.bit_length() - 1):  # Each round moves one bit from column to row.
            vectors = [
                _shuffle(builder, vectors[j], vectors[j + side // 2], zipped(start))
                for j in range(side // 2)
                for start in (0, side // 2)
            ]
        for i, vector in enumerate(vectors):
            place = builder.add(args[3], builder.mul(args[4], I64(i)))
            builder.store(vector, at(builder, place, vector.type), align=1)

    return types.void(unit, types.int64, rows, types.int64, types.int64), emit


def max_ways(unit: int) -> int:
    """The most channels for which a shuffle of their own beats a partly empty tile."""
    return 8 if unit <= 2 else 4


def _each_way_count(builder: Any, ways: Any, unit: int) -> Iterator[int]:
    """Emit a switch on `ways`, yielding each possible value while its case is open."""
    end = builder.append_basic_block()
    switch = builder.switch(ways, end)
    for count in range(2, max_ways(unit) + 1):
        case = builder.append_basic_block()
        switch.add_case(I64(count), case)
        builder.position_at_end(case)
        yield count
        builder.branch(end)
    builder.position_at_end(end)


@literal_intrinsic
def deinterleave(_: Any, unit: Any, ways: Any, source: Any, target: Any, planes: Any) -> Any:
    """Deal the `ways` vectors at `source` out to one vector at each `target + planes[i]`."""
    size, count = unit.literal_value, VECTOR_BYTES // unit.literal_value

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        for step in _each_way_count(builder, args[1], size):
            mixed = builder.load(at(builder, args[2], _vector(size, count * step)), align=1)
            picks = [[*range(i, count * step, step)] for i in range(step)]
            for i, vector in enumerate([_shuffle(builder, mixed, mixed, p) for p in picks]):
                place = builder.add(args[3], _entry(builder, args[4], i))
                builder.store(vector, at(builder, place, vector.type), align=1)

    return types.void(unit, types.int64, types.int64, types.int64, planes), emit


@literal_intrinsic
def interleave(_: Any, unit: Any, ways: Any, source: Any, planes: Any, target: Any) -> Any:
    """The reverse of `deinterleave`."""
    size, count = unit.literal_value, VECTOR_BYTES // unit.literal_value

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        for step in _each_way_count(builder, args[1], size):
            places = [builder.add(args[2], _entry(builder, args[3], j)) for j in range(step)]
            vectors = [builder.load(at(builder, x, _vector(size, count)), align=1) for x in places]
            joined = _concatenate(builder, vectors)
            picks = [j * count + i for i in range(count) for j in range(step)]
            mixed = _shuffle(builder, joined, joined, picks)
            builder.store(mixed, at(builder, args[4], mixed.type), align=1)

    return types.void(unit, types.int64, types.int64, planes, types.int64), emit
