"""Joining kernel nodes into sequences, which spare each one onnxruntime's cost for a node."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.types.tensor_type import STRING
from onnx_ferry.ops.compiler.code import Code, Staged
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.fused_layouts import COPIED, INFERRED, SEQUENCE
from onnx_ferry.passes.fusion.meanings import OLDEST_OPSET
from onnx_ferry.passes.fusion.movement import movement
from onnx_ferry.passes.fusion.plan import Node, Plan

_KERNEL: Final = Staged("onnx_ferry.ops.kernels.sequence")
_MOST_LAUNCHES: Final = 256
"""A sequence keeps a description of each tensor on the stack."""
_MOST_PACKED_BYTES: Final = 1 << 14
_ALIGNMENT: Final = 64
_NAME_BYTES: Final = 96


@dataclass(frozen=True)
class _Steps:
    launches: dict[Node, Launch]
    views: dict[Node, list[int]]
    reads: dict[Node, list[str]]
    """For a node whose step doesn't take all its inputs."""


def join_sequences(plan: Plan) -> None:
    nodes = plan.nodes()
    if plan.opset < OLDEST_OPSET or not any(node.launch for node in nodes):
        return
    launches = {node: found for node in nodes if (found := _launch(plan, node))}
    views = {node: sizes for node in nodes if (sizes := _view(plan, node))}
    # A level counts how often any path to a node has left our kernels.
    levels: dict[str, int] = {}
    ours: set[str] = set()
    groups, reads = defaultdict(list), {node: node.inputs[:1] for node in views}
    for node in nodes:
        if moved := _joins(plan, node, launches, ours) and movement(plan, node):
            launches[node], reads[node] = moved
        leaves = node not in launches and node not in views
        names = [*node.inputs, *node.captured]
        level = max((levels.get(x, 0) + (leaves and x in ours) for x in names), default=0)
        levels.update((name, level) for name in node.outputs if name)
        if node in launches or (node in views and node.inputs[0] in ours):
            ours.update(node.outputs)
        if node in launches:
            groups[level].append(node)
    for group in groups.values():
        for start in range(0, len(group), _MOST_LAUNCHES):
            if len(members := group[start : start + _MOST_LAUNCHES]) > 1:
                _join(plan, members, _Steps(launches, views, reads))


def _joins(plan: Plan, node: Node, launches: dict[Node, Launch], ours: set[str]) -> bool:
    readers = (reader for name in node.outputs for reader in plan.readers(name))
    return not ours.isdisjoint(node.inputs) or any(x in launches for x in (node, *readers))


def _launch(plan: Plan, node: Node) -> Launch | None:
    if node.operator is None or node.operator.domain != DOMAIN:
        return node.launch
    inputs = [plan.types[name] for name in node.inputs]
    if any(plan.shape(name) is None or plan.is_folded(name) for name in node.outputs):
        return None
    return None if inputs[0].dtype == STRING else node.operator.launch(inputs)


def _view(plan: Plan, node: Node) -> list[int] | None:
    """The parameters of a step that reshapes as this node does."""
    if node.op_type not in ("Reshape", "Squeeze", "Unsqueeze") or len(node.inputs) != 2:
        return None
    shape, array = plan.shape(node.inputs[0]), plan.constant(node.inputs[1])
    if shape is None or array is None or array.ndim != 1 or plan.is_folded(node.inputs[0]):
        return None
    numbers, rank = array.tolist(), len(shape)
    if node.op_type == "Reshape":
        if min(numbers, default=0) < INFERRED or numbers.count(INFERRED) > 1:
            return None
        if 0 not in numbers:
            return [-1, *numbers]
        if node.attributes.get("allowzero") or 0 in numbers[rank:]:
            return None
        return [rank, *(size or COPIED - axis for axis, size in enumerate(numbers))]
    longest = rank + len(numbers) * (node.op_type == "Unsqueeze")
    axes = {axis % longest for axis in numbers if -longest <= axis < longest}
    if not numbers or len(axes) != len(numbers):
        return None
    if node.op_type == "Squeeze":
        return [rank, *(COPIED - axis for axis in range(rank) if axis not in axes)]
    kept = iter(range(rank))
    return [rank, *(1 if axis in axes else COPIED - next(kept) for axis in range(longest))]


def _join(plan: Plan, members: list[Node], known: _Steps) -> None:
    """A view that others read too is made again outside, where it costs no copy either."""
    steps: dict[Node, None] = {}
    views = known.views
    for node in members:
        for name in node.inputs:
            chain = []
            while (view := plan.producer(name)) in views and view not in steps:
                assert view
                chain.append(view)
                name = view.inputs[0]
            steps.update(dict.fromkeys(reversed(chain)))
        steps[node] = None
    replaced = dict.fromkeys(members)
    for node in reversed(steps):
        if node in views and not plan.is_needed_beyond(node.outputs[0], replaced):
            replaced[node] = None
    outputs = [x for node in members for x in node.outputs if plan.is_needed_beyond(x, replaced)]
    if outputs:
        plan.replace(replaced, [_Writer(plan, list(steps), outputs, known).node()])


class _Writer:
    """Lays out the parameters that `ops.kernels.sequence` describes."""

    def __init__(
        self, plan: Plan, steps: Sequence[Node], outputs: list[str], known: _Steps
    ) -> None:
        self._plan, self._steps, self._outputs = plan, steps, outputs
        self._launches, self._views = known.launches, known.views
        self._reads = {node: known.reads.get(node, node.inputs) for node in steps}

    def node(self) -> Node:
        plan, steps = self._plan, self._steps
        made = dict.fromkeys(name for node in steps for name in node.outputs)
        read = dict.fromkeys(x for node in steps for x in self._reads[node] if x not in made)
        packed, constants = _pack(plan, list(read))
        inputs = [packed, *(name for name in read if name not in constants)]
        slots = {name: slot for slot, name in enumerate([*inputs, *made])}
        places, buffers = self._assign_buffers()
        launches = [self._launches[node] for node in steps if node in self._launches]
        kernels = [code for launch in launches for code in launch.codes]
        callees: dict[Code, int] = {code: i for i, code in enumerate(dict.fromkeys(kernels))}

        words: list[int] = []
        offset = 0
        for elements, element_size in buffers:
            words += offset, elements, element_size
            offset += -(-elements * element_size // _ALIGNMENT) * _ALIGNMENT
        uses = defaultdict(list)
        for node in steps:
            launch, reads = self._launches.get(node), self._reads[node]
            parameters, name = launch.parameters if launch else self._views[node], _c_string(node)
            codes = [callees[code] for code in launch.codes] if launch else []
            words += len(codes), len(reads), len(node.outputs), len(parameters), len(name), *codes
            for x in reads:
                uses[x].append(len(words))
                words.append(slots.get(x, 0))
            words += (word for x in node.outputs for word in (slots[x], places.get(x, 0)))
            words += *parameters, *name
        for x, entry in constants.items():
            for use in uses[x]:
                words[use] = -(SEQUENCE.itemsize // 8 + len(words))
            words += entry
        ranks = [len(plan.shape(x) or ()) for x in made] + [len(x) for x in self._views.values()]
        most_inputs = max(map(len, self._reads.values()))
        header = len(steps), len(kernels), len(slots), len(buffers), offset, most_inputs, max(ranks)
        launch = Launch(_KERNEL, (*header, *words), tuple(callees))
        return Node(
            "Sequence",
            inputs,
            self._outputs,
            launch=launch,
            parts=[x for x in steps if x in self._launches],
        )

    def _assign_buffers(self) -> tuple[dict[str, int], list[tuple[int, int]]]:
        """Each tensor's buffer or output, and each buffer's number and size of elements."""
        owners: dict[str, str] = {}
        last_reader: dict[str, Node] = {}
        for node in self._steps:
            if node in self._views:
                owners[node.outputs[0]] = owners.get(node.inputs[0], node.inputs[0])
            for name in (*self._reads[node], *node.outputs):
                last_reader[owners.get(name, name)] = node
        ending = defaultdict(list)
        for name, node in last_reader.items():
            ending[node].append(name)
        places = {name: -1 - index for index, name in enumerate(self._outputs)}
        buffers: list[tuple[int, int]] = []
        free: defaultdict[int, list[int]] = defaultdict(list)
        for node in self._steps:
            for name in () if node in self._views else node.outputs:
                if name not in places:
                    tensor = self._plan.types[name]
                    size = tensor.dtype.itemsize
                    if not free[size]:
                        free[size].append(len(buffers))
                        buffers.append((0, size))
                    places[name] = index = free[size].pop()  # The newest is still in the cache.
                    buffers[index] = max(buffers[index][0], tensor.size or 0), size
            for name in ending[node]:
                if places.get(name, -1) >= 0:
                    free[buffers[places[name]][1]].append(places[name])
        return places, buffers


def _pack(plan: Plan, names: Sequence[str]) -> tuple[str, dict[str, tuple[int, ...]]]:
    """The small constants as one input, since each costs time; and their entries."""
    data, entries = bytearray(), {}
    for name in filter(plan.is_constant, names):
        tensor = plan.types[name]
        small = (tensor.size or 0) * tensor.dtype.itemsize <= _MOST_PACKED_BYTES
        if small and (array := plan.constant(name)) is not None:
            entries[name] = len(data), array.ndim, *array.shape
            data += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
    return plan.add_constant(np.frombuffer(data or b"\0", np.uint8)), entries


def _c_string(node: Node) -> list[int]:
    text = f"node {node.name or node.outputs[0]!a}".encode()[:_NAME_BYTES]
    words: list[int] = np.frombuffer(text + bytes(8 - len(text) % 8), np.int64).tolist()
    return words
