"""Transposition inside vector registers, as generic shuffles that suit any processor."""

from collections.abc import Sequence

from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.values import Value, concatenate, shuffle

LANE_BYTES = 16
"""Shuffles are cheap within this many bytes on every processor; wider vectors hold two lanes."""
VECTOR_BYTES = 2 * LANE_BYTES


def transpose_tile(rows: Sequence[Value]) -> list[Value]:
    """From rows of a lane each, as many as fill a vector, to their columns."""
    side = rows[0].type.lanes

    def zipped(start: int) -> list[int]:
        return [
            operand + half + start + index
            for half in (0, side)
            for index in range(side // 2)
            for operand in (0, 2 * side)
        ]

    vectors = [concatenate([rows[j], rows[j + side]]) for j in range(side)]
    for _ in range(side.bit_length() - 1):  # Each round moves one bit from column to row.
        vectors = [
            shuffle([vectors[j], vectors[j + side // 2]], zipped(start))
            for j in range(side // 2)
            for start in (0, side // 2)
        ]
    return vectors


def interleave(planes: Sequence[Value]) -> Value:
    """The first lane of each plane, then the second of each, and so on."""
    count = planes[0].type.lanes
    joined = concatenate(planes)
    return shuffle([joined], [j * count + i for i in range(count) for j in range(len(planes))])


def max_ways(unit: int) -> int:
    """The most channels for which a shuffle of their own beats a partly empty tile."""
    return 8 if unit <= 2 and target().isa.shuffles_bytes else 4
