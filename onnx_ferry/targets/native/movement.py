"""Kernels for nodes that only move elements. They serve to keep a sequence in one piece."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.fused_layouts import MOVE_AXES
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.unstack import Unstack
from onnx_ferry.targets.native import costs
from onnx_ferry.targets.native.kernels import is_left
from onnx_ferry.targets.native.terms import TYPES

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


def movement(node: Node) -> tuple[Launch, int] | None:
    """A launch, and how many of the node's inputs it takes."""
    if node.op_type not in MOVEMENTS or is_left(node):
        return None
    inputs = node.operands[: {"Concat": None, "Gather": 2, "ScatterND": 3}.get(node.op_type, 1)]
    if not all(x.is_tensor and x.dtype in TYPES for x in inputs):
        return None
    is_fixed = all(x.type.size is not None for x in (*inputs, *node.outputs))
    found = _small_move(node, inputs) if is_fixed and costs.move_pays(node) else None
    if not is_fixed and all(x.type.shape for x in (inputs[0], *node.outputs)):
        found = _symbolic_move(node, inputs)
    if not found and node.op_type == "Transpose" and costs.transposition_pays(node):
        perm = permutation_of(node.ir)
        found = Permute(perm=perm).launch([inputs[0].type]) if perm else None
    return None if found is None else (found, len(inputs))


def _small_move(node: Node, inputs: Sequence[Value]) -> Launch | None:
    size = inputs[0].dtype.itemsize
    if node.op_type == "Gather":
        gather = BatchGather(axis=node.attributes["axis"], batch_dims=0, wrap_negative=1)
        return gather.launch([x.type for x in inputs])
    if node.op_type == "ScatterND":
        return launch("scatter_nd", (), size) if node.attributes["reduction"] == "none" else None
    return _moves_launch(
        node, *([x.static_shape for x in side] for side in (inputs, node.outputs)), size=size
    )


def _symbolic_move(node: Node, inputs: Sequence[Value]) -> Launch | None:
    """Along one axis."""
    size, axis = inputs[0].dtype.itemsize, node.attributes.get("axis", 0)
    if node.op_type == "Gather":
        return _small_move(node, inputs) if inputs[1].type.size == 1 else None
    if node.op_type == "Concat":
        return launch("cuts", (), size, axis)
    if node.op_type == "Split" and (lengths := static([y.shape[axis] for y in node.outputs])):
        bounds = pairwise(accumulate(lengths, initial=0))
        return launch("cuts", (), size, axis, sum(lengths), *chain.from_iterable(bounds))
    if node.op_type == "Slice":
        with suppress(ValueError):
            (start,), (end,), (axis,) = _numbers(node, 1), _numbers(node, 2), _numbers(node, 3, [0])
            if _numbers(node, 4, [1]) == [1]:
                return launch("cuts", (), size, axis, -1, start, end)
    return None


def _moves_launch(
    node: Node, inputs: list[_Sizes], outputs: list[_Sizes], *, size: int
) -> Launch | None:
    sources, targets = ([_Box.whole(*pair) for pair in enumerate(x)] for x in (inputs, outputs))
    try:
        moves = list(_MOVES[node.op_type or ""](node, sources, targets))
        fill = _fill(node) if node.op_type == "Pad" else -1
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


def _numbers(node: Node, index: int, default: Sequence[int] | None = None) -> list[int]:
    array = default if node.input(index) is None else node.constant(index)
    if array is None:
        raise ValueError("known only at run time")
    return [int(number) for number in np.ravel(array)]


def _fill(node: Node) -> int:
    value = np.zeros(1) if node.input(2) is None else node.constant(2)
    if value is None or node.attributes["mode"] != "constant":
        raise ValueError("no constant")
    (byte,) = set(value.tobytes())
    return byte


def _slice(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (source,), starts, ends = sources, _numbers(node, 1), _numbers(node, 2)
    axes = _numbers(node, 3, range(len(starts)))
    steps = _numbers(node, 4, [1] * len(starts))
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
        raise ValueError("the parts don't make the whole")


def _concat(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    return ((part, place) for place, part in _parts(targets[0], node.attributes["axis"], sources))


def _split(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    return _parts(sources[0], node.attributes["axis"], targets)


def _unstack(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    assert isinstance(node.operator, Unstack)
    axis = node.operator.axis % len(sources[0].sizes)
    slices = [_Box.whole(x.tensor, (*x.sizes[:axis], 1, *x.sizes[axis:])) for x in targets]
    return _parts(sources[0], axis, slices)


def _pad(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (source,), (target,), pads = sources, targets, _numbers(node, 1)
    axes = _numbers(node, 3, range(len(source.sizes)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if min(before, after) < 0:
            raise ValueError("crops")
        target = target.cut(axis, range(before, target.sizes[axis] - after))
    yield source, target


def _transpose(node: Node, sources: list[_Box], targets: list[_Box]) -> _Moves:
    (x,), perm = sources, permutation_of(node.ir) or ()
    yield _Box(0, 0, *(tuple(v[axis] for axis in perm) for v in (x.sizes, x.strides))), targets[0]


_MOVES: Final[dict[str, Callable[[Node, list[_Box], list[_Box]], _Moves]]] = {
    "Concat": _concat,
    "Pad": _pad,
    "Permute": _transpose,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
    "Unstack": _unstack,
}
MOVEMENTS: Final = frozenset({*_MOVES, "Gather", "ScatterND"})
