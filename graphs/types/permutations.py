"""Axis orders, as `Transpose` takes them: axis `i` of the result is axis `perm[i]`."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final, TypeAlias

from onnx_ferry.graphs.types.tensor_type import Shape

Perm: TypeAlias = tuple[int, ...]
IDENTITY: Final[Perm] = ()
"""The one spelling of the order that moves nothing, at any rank."""


def canonical(axes: Iterable[int]) -> Perm:
    perm = tuple(axes)
    return IDENTITY if perm == tuple(range(len(perm))) else perm


def channels_first(rank: int) -> Perm:
    """From an image that has them last."""
    return 0, rank - 1, *range(1, rank - 1)


def to_front(rank: int, axes: Sequence[int]) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def with_last(axis: int, rank: int) -> Perm:
    return *(other for other in range(rank) if other != axis % rank), axis % rank


def compose(first: Perm, second: Perm) -> Perm:
    """`first`, then `second`. The shorter one acts on the last axes, as in broadcasting."""
    if not first or not second:
        return first or second
    rank = max(len(first), len(second))
    first, second = _widened(first, rank), _widened(second, rank)
    return canonical(first[axis] for axis in second)


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def between(start: Perm, end: Perm) -> Perm:
    """What takes a tensor from the order `start` to the order `end`."""
    return IDENTITY if start == end else compose(inverse(start), end)


def without(perm: Perm, axes: Collection[int]) -> Perm:
    """The order of the axes that are left when `axes` are removed."""
    if not axes:
        return perm
    left = [axis for axis in perm if axis not in axes]
    return canonical(map(sorted(left).index, left))


def broadcast(shape: Shape | None, rank: int) -> Shape:
    """`shape` with leading 1s up to `rank`."""
    return (None,) * rank if shape is None else (1,) * (rank - len(shape)) + shape


def permuted(shape: Shape | None, perm: Perm) -> Shape | None:
    if not perm:
        return shape
    dims = broadcast(shape, len(perm))
    return tuple(dims[axis] for axis in perm)


def moves_data(shape: Shape | None, perm: Perm) -> bool:
    """False where only axes of size 1 move, so that a reshape does the same."""
    dims = broadcast(shape, len(perm))
    long_axes = [axis for axis in perm if dims[axis] != 1]
    return long_axes != sorted(long_axes)


def _widened(perm: Perm, rank: int) -> Perm:
    extra = rank - len(perm)
    return (*range(extra), *(axis + extra for axis in perm))
