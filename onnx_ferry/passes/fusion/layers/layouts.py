"""Running stretches of a channels-first model with the channels last.

Each node that moves reads its inputs' *twins*, with the channels last, and gives its results'.
A Permute restores each result, and those that nothing reads are dropped.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, TypeAlias

import numpy as np
import onnx

from onnx_ferry.graphs.types.families import ELEMENTWISE, REDUCTIONS
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.kernels.layers.launches import Layer
from onnx_ferry.passes.fusion.layers.matching import Match, stand_in
from onnx_ferry.passes.fusion.layers.transposes import (
    can_permute,
    drop_unread,
    join_permutations,
    order_of,
    permute,
    to_first,
    to_last,
)
from onnx_ferry.passes.fusion.meanings import OLDEST_OPSET
from onnx_ferry.passes.fusion.plan import Node, Plan

_Changes: TypeAlias = dict[int | str, Any]
"""The new values of a node's constant inputs, by position, and of its attributes."""

_ALL_IMAGES: Final = ELEMENTWISE | {"Concat"}
"""Other nodes have one image, and settings."""


class Stretches:
    """Some layers, each under its last node, and the nodes that can move with them."""

    def __init__(self, plan: Plan, matches: Mapping[Node, Match]) -> None:
        self._plan, self._matches, self._twins = plan, matches, dict[str, str]()
        self._covered = {node for match in matches.values() for node in match.nodes}
        self._moving: list[Node] = []
        self._inside: dict[str, None] = {}
        for node in plan.nodes():
            if node in matches or (node not in self._covered and self._can_follow(node)):
                self._moving.append(node)
                self._covered.add(node)
                self._inside |= {name: None for name in node.outputs if self._rank(name) > 2}

    def followers(self) -> list[Node]:
        """The nodes that would move, apart from each layer's last."""
        parts = [node for match in self._matches.values() for node in match.nodes[:-1]]
        return parts + [node for node in self._moving if node not in self._matches]

    def borders(self) -> Iterator[tuple[str, bool]]:
        """Each tensor that enters or leaves, and whether the model permutes it there already."""
        plan = self._plan
        sources = {name for node in self._moving for name in self._images(node)}
        for name in sources - self._inside.keys():
            yield name, bool(order_of(plan.producer(name)))
        for name in self._inside:
            outside = [node for node in plan.readers(name) if node not in self._covered]
            if outside or plan.is_kept(name):
                yield name, not plan.is_kept(name) and all(map(order_of, outside))

    def move(self) -> dict[Node, Layer]:
        """Returns the node that stands in for each layer."""
        plan, layers, loose = self._plan, {}, [*self._inside]
        for node in self._moving:
            rank = self._rank(self._images(node)[0])
            results = [self._new_twin(x) if x in self._inside else x for x in node.outputs]
            if match := self._matches.get(node):
                moved = stand_in(match, [self._twin(match.inputs[0])], results)
                layers[moved] = match.layer
            else:
                moved = self._followed(node, rank, results)
            pairs = zip(results, node.outputs, strict=True)
            restoring = [permute(twin, x, to_first(rank)) for twin, x in pairs if twin != x]
            plan.replace(match.nodes if match else [node], [moved, *restoring])
            loose += node.inputs
        join_permutations(plan)
        drop_unread(plan, loose)
        return {node: layer for node, layer in layers.items() if node in plan}

    def _rank(self, name: str) -> int:
        """-1 if unknown."""
        return -1 if (shape := self._plan.shape(name)) is None else len(shape)

    def _is_setting(self, name: str) -> bool:
        """Whether it means the same in both layouts."""
        return not name or self._plan.shape(name) in ((), (1,))

    def _images(self, node: Node) -> list[str]:
        """The inputs that need twins."""
        if node in self._matches:
            return self._matches[node].inputs
        names = node.inputs if node.op_type in _ALL_IMAGES else node.inputs[:1]
        return [x for x in names if not self._is_setting(x) and self._plan.constant(x) is None]

    def _can_follow(self, node: Node) -> bool:
        plan = self._plan
        if (
            node.op_type not in ELEMENTWISE and node.op_type not in _AXES
        ) or plan.opset < OLDEST_OPSET:
            return False
        images = self._images(node)
        ranks = {self._rank(name) for name in (*images, *node.outputs)}
        if ranks not in ({3}, {4}) or not all(can_permute(plan, x) for x in images + node.outputs):
            return False
        (rank,) = ranks
        if not any(
            x in self._inside or order_of(plan.producer(x)) == to_first(rank) for x in images
        ):
            return False
        return node.op_type in ELEMENTWISE or _AXES[node.op_type](plan, node, rank) is not None

    def _followed(self, node: Node, rank: int, results: list[str]) -> Node:
        plan, count = self._plan, len(node.inputs) if node.op_type in _ALL_IMAGES else 1
        inputs = [self._operand(name, rank) for name in node.inputs[:count]] + node.inputs[count:]
        changes = (node.op_type in _AXES and _AXES[node.op_type](plan, node, rank)) or {}
        assert node.proto is not None
        moved = onnx.helper.make_node(node.op_type, inputs, results, node.name)
        moved.attribute.extend(item for item in node.proto.attribute if item.name not in changes)
        for key, value in changes.items():
            if isinstance(key, int):
                moved.input[key] = plan.add_constant(value)
            else:
                moved.attribute.append(onnx.helper.make_attribute(key, value))
        return Node.of(moved)

    def _operand(self, name: str, rank: int) -> str:
        if self._is_setting(name):
            return name
        if (array := self._plan.constant(name)) is None:
            return self._twin(name)
        array = array.reshape((1,) * (rank - array.ndim) + array.shape)
        return self._plan.add_constant(np.ascontiguousarray(array.transpose(to_last(rank))))

    def _twin(self, name: str) -> str:
        if name not in self._twins:
            node = permute(name, self._new_twin(name), to_last(self._rank(name)))
            node.position = producer.position if (producer := self._plan.producer(name)) else -1
            self._plan.replace([], [node])
        return self._twins[name]

    def _new_twin(self, name: str) -> str:
        x = self._plan.types[name]
        batch, channels, *image = x.shape or ()
        self._twins[name] = self._plan.add_tensor(TensorType(x.dtype, (batch, *image, channels)))
        return self._twins[name]


def _along_an_axis(default: int) -> Callable[[Plan, Node, int], _Changes | None]:
    def changes(plan: Plan, node: Node, rank: int) -> _Changes | None:
        axis = node.attributes.get("axis", default)
        return {"axis": to_first(rank)[axis]} if -rank <= axis < rank else None

    return changes


def _along_axes(plan: Plan, node: Node, rank: int, port: int = 3) -> _Changes | None:
    """For a node with an input that names the axes."""
    axes = plan.constant(node.inputs[port]) if len(node.inputs) > port else None
    if axes is None or not np.all((-rank <= axes) & (axes < rank)):
        return None
    return {port: np.array(to_first(rank), axes.dtype)[axes]}


def _pad(plan: Plan, node: Node, rank: int) -> _Changes | None:
    if any(node.inputs[3:]):
        return _along_axes(plan, node, rank)
    pads = plan.constant(node.inputs[1]) if len(node.inputs) > 1 else None
    if pads is None or pads.shape != (2 * rank,):
        return None
    return {1: pads.reshape(2, rank)[:, to_last(rank)].ravel()}


def _reduction(plan: Plan, node: Node, rank: int) -> _Changes | None:
    if any(node.inputs[1:]):
        return _along_axes(plan, node, rank, port=1)
    axes = node.attributes.get("axes")
    inside = axes and all(-rank <= axis < rank for axis in axes)
    return {"axes": [to_first(rank)[axis] for axis in axes or ()]} if inside else None


_AXES: Final[dict[str, Callable[[Plan, Node, int], _Changes | None]]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    "ArgMax": _along_an_axis(0),
    "Concat": _along_an_axis(0),
    "Pad": _pad,
    "Slice": _along_axes,
    "Softmax": _along_an_axis(-1),
    "Split": _along_an_axis(0),
}
