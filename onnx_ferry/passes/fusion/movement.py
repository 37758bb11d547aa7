"""Kernels for small nodes that only move elements. They serve to keep a sequence in one piece."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.fused_layouts import MOVE_AXES
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.unstack import Unstack
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.terms import TYPES

_MOST_BYTES: Final = 1 << 18
"""Beyond this, a node's own cost is nothing, and threads matter."""
_MOST_RUNS: Final = 1 << 11

_Sizes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class _Box:
    """Some elements of an input or output, as a NumPy view would describe them."""

    tensor: int
    start: int
    sizes: _Sizes
    strides: _Sizes

    @staticmethod
    def whole(tensor: int, sizes: _Sizes) -> "_Box":
        return _Box(tensor, 0, sizes, tuple(math.prod(sizes[i + 1 :]) for i in range(len(sizes))))

    def cut(self, axis: int, indices: range) -> "_Box":
        sizes, strides = list(self.sizes), list(self.strides)
        sizes[axis], strides[axis] = len(indices), strides[axis] * indices.step
        start = self.start + indices.start * self.strides[axis]
        return _Box(self.tensor, start, tuple(sizes), tuple(strides))


_Moves: TypeAlias = Iterator[tuple[_Box, _Box]]


def movement(plan: Plan, node: Node) -> tuple[Launch, list[str]] | None:
    """A launch, and its inputs."""
    if node.op_type not in MOVEMENTS or not node.inputs:
        return None
    inputs = node.inputs[: {"Concat": None, "Gather": 2, "ScatterND": 3}.get(node.op_type, 1)]
    shapes = [static(plan.shape(name)) for name in (*inputs, *node.outputs)]
    sizes = [shape for shape in shapes if shape is not None]
    if len(sizes) < len(shapes) or plan.is_folded(node.outputs[0]):
        return None
    types = [plan.types[name] for name in inputs]
    dtype = types[0].dtype
    if dtype not in TYPES or math.prod(sizes[-1]) * dtype.itemsize > _MOST_BYTES:
        return None
    if any(plan.types[name].dtype != dtype for name in node.outputs):
        return None
    if node.op_type == "Gather":
        gather = BatchGather(axis=node.attributes.get("axis", 0), batch_dims=0, wrap_negative=1)
        return (gather.launch(types), inputs) if types[-1].dtype in (np.int32, np.int64) else None
    if node.op_type == "ScatterND":
        replaces = node.attributes.get("reduction", b"none") == b"none"
        fits = [x.dtype for x in types] == [dtype, np.int64, dtype]
        return (launch("scatter_nd", (), dtype.itemsize), inputs) if replaces and fits else None
    if not plan.trusts_sizes or any(x.dtype != dtype for x in types):
        return None
    found = _moves_launch(plan, node, sizes[: len(inputs)], sizes[len(inputs) :], dtype.itemsize)
    return None if found is None else (found, inputs)


def _moves_launch(
    plan: Plan, node: Node, inputs: list[_Sizes], outputs: list[_Sizes], size: int
) -> Launch | None:
    sources, targets = ([_Box.whole(*pair) for pair in enumerate(x)] for x in (inputs, outputs))
    try:
        moves = list(_MOVES[node.op_type](plan, node, sources, targets))
        fill = _fill(plan, node) if node.op_type == "Pad" else -1
    except (IndexError, KeyError, ValueError):  # Such a node is onnxruntime's to run or refuse.
        return None
    words = [word for shape in (*inputs, *outputs) for word in (len(shape), *shape)]
    words += fill, math.prod(outputs[0]) * size
    for source, target in moves:
        if source.sizes != target.sizes or (walk := _walk(source, target, size)) is None:
            return None
        words += source.tensor, target.tensor, source.start * size, target.start * size, *walk
    return launch("moves", (), *words)


def _walk(source: _Box, target: _Box, size: int) -> list[int] | None:
    """The bytes of a run, and then the axes around it."""
    axes = [(size, 1, 1)]
    for count, *strides in reversed(
        [*zip(source.sizes, source.strides, target.strides, strict=True)]
    ):
        (inner, *steps), (a, b) = axes[-1], (stride * size for stride in strides)
        if [a, b] == [inner * step for step in steps]:
            axes[-1] = inner * count, steps[0], steps[1]
        elif count != 1:
            axes.append((count, a, b))
    (run, _, _), *outer = axes
    if len(outer) > MOVE_AXES or math.prod(axis[0] for axis in outer) > _MOST_RUNS:
        return None
    outer += [(1, 0, 0)] * (MOVE_AXES - len(outer))
    return [run, *(word for axis in reversed(outer) for word in axis)]


def _numbers(plan: Plan, node: Node, index: int, default: Sequence[int] | None = None) -> list[int]:
    name = "".join(node.inputs[index : index + 1])
    array = plan.constant(name) if name else default
    if array is None:
        raise ValueError("known only at run time")
    return [int(number) for number in np.ravel(array)]


def _fill(plan: Plan, node: Node) -> int:
    value = plan.constant(node.inputs[2]) if any(node.inputs[2:3]) else np.zeros(1)
    if value is None or node.attributes.get("mode", b"constant") != b"constant":
        raise ValueError("no constant")
    (byte,) = set(value.tobytes())
    return byte


def _slice(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (source,), starts, ends = sources, _numbers(plan, node, 1), _numbers(plan, node, 2)
    axes = _numbers(plan, node, 3, range(len(starts)))
    steps = _numbers(plan, node, 4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0:  # ONNX clamps those otherwise than Python.
            raise ValueError("backwards")
        source = source.cut(axis, range(source.sizes[axis])[start : end : min(step, 2**31)])
    yield source, targets[0]


def _parts(whole: _Box, axis: int, parts: list[_Box]) -> _Moves:
    start = 0
    for part in parts:
        yield whole.cut(axis, range(start, start := start + part.sizes[axis])), part
    if start != whole.sizes[axis]:
        raise ValueError("the stated shapes disagree")


def _concat(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    return ((part, place) for place, part in _parts(targets[0], node.attributes["axis"], sources))


def _split(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    axis = node.attributes.get("axis", 0)
    even = [sources[0].sizes[axis] // len(targets)] * len(targets)
    if _numbers(plan, node, 1, even) != [target.sizes[axis] for target in targets]:
        raise ValueError("uneven")
    return _parts(sources[0], axis, targets)


def _unstack(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    assert isinstance(node.operator, Unstack)
    axis = node.operator.axis % len(sources[0].sizes)
    slices = [_Box.whole(x.tensor, (*x.sizes[:axis], 1, *x.sizes[axis:])) for x in targets]
    return _parts(sources[0], axis, slices)


def _pad(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (source,), (target,), pads = sources, targets, _numbers(plan, node, 1)
    axes = _numbers(plan, node, 3, range(len(source.sizes)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if min(before, after) < 0:
            raise ValueError("crops")
        target = target.cut(axis, range(before, target.sizes[axis] - after))
    yield source, target


def _transpose(plan: Plan, node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (x,), rank = sources, len(sources[0].sizes)
    stated = (
        node.operator.perm if isinstance(node.operator, Permute) else node.attributes.get("perm")
    )
    perm = range(rank)[::-1] if stated is None else stated
    if sorted(perm) != list(range(rank)):
        raise ValueError("no permutation")
    yield _Box(0, 0, *(tuple(v[axis] for axis in perm) for v in (x.sizes, x.strides))), targets[0]


_MOVES: Final[dict[str, Callable[[Plan, Node, list[_Box], list[_Box]], _Moves]]] = {
    "Concat": _concat,
    "Pad": _pad,
    "Permute": _transpose,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
    "Unstack": _unstack,
}
MOVEMENTS: Final = frozenset({*_MOVES, "Gather", "ScatterND"})
