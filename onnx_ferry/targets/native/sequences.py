"""Joining kernel nodes into sequences, which spare each one onnxruntime's cost for a node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import dependencies
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Array, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.compiler.code import Code, Staged
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.fused_layouts import COPIED, SEQUENCE
from onnx_ferry.targets.native.kernels import add_kernel, is_left, kernel_of, replace, title
from onnx_ferry.targets.native.movement import movement

_KERNEL: Final = Staged("onnx_ferry.ops.kernels.sequence")
_MOST_LAUNCHES: Final = 256
"""A sequence keeps a description of each tensor on the stack."""
_MOST_PACKED_BYTES: Final = 1 << 14
_ALIGNMENT: Final = 64
_NAME_BYTES: Final = 96


@dataclass(frozen=True)
class _Step:
    node: Node
    launch: Launch | None
    """None for a view, which only reshapes."""
    parameters: Sequence[int]
    input_count: int | None = None

    @property
    def reads(self) -> list[Value]:
        return self.node.operands[: self.input_count]


def join_sequences(scope: Scope) -> bool:
    nodes = scope.nodes()
    if not any(map(kernel_of, nodes)):
        return False
    steps = {node: _Step(node, x, x.parameters) for node in nodes if (x := _launch(node))}
    views = {node: _Step(node, None, sizes, 1) for node in nodes if (sizes := _view(node))}
    # A level counts how often any path to a node has left our kernels.
    levels: dict[object, int] = {}
    ours: set[object] = set()
    groups = defaultdict(list)
    for node in nodes:
        readers = (reader for y in node.outputs for reader in scope.readers(y))
        joins = not ours.isdisjoint(node.ir.inputs) or any(x in steps for x in (node, *readers))
        if joins and (moved := movement(node)):
            steps[node] = _Step(node, moved[0], moved[0].parameters, moved[1])
        leaves = node not in steps and node not in views
        reads = dependencies(node.ir)
        level = max((levels.get(x, 0) + (leaves and x in ours) for x in reads), default=0)
        levels.update(dict.fromkeys(node.ir.outputs, level))
        if node in steps or (node in views and reads[0] in ours):
            ours.update(node.ir.outputs)
        if node in steps:
            groups[level].append(steps[node])
    runs = (
        x[i : i + _MOST_LAUNCHES] for x in groups.values() for i in range(0, len(x), _MOST_LAUNCHES)
    )
    return sum(_join(scope, members, views) for members in runs if len(members) > 1) > 0


def _launch(node: Node) -> Launch | None:
    if kernel := kernel_of(node):
        return kernel.launch
    if not isinstance(node.operator, FerryOperator) or node.ir.domain != DOMAIN or is_left(node):
        return None
    inputs = [x.type for x in node.operands]
    if any(y.type.shape is None for y in node.outputs) or not node.operator.has_kernel_for(inputs):
        return None
    return node.operator.launch(inputs)


def _view(node: Node) -> list[int] | None:
    """The parameters of a step that reshapes as this node does."""
    if node.op_type not in RESHAPES - {"Identity"} or is_left(node):
        return None
    x, array = node.operands[0].type, node.constant(1)
    if node.op_type == "Flatten" and x.size:
        return [-1, *(static(node.output.type.shape) or ())]
    if x.shape is None or array is None or array.ndim != 1:
        return None
    numbers, rank = array.tolist(), len(x.shape)
    if node.op_type == "Reshape":
        if 0 not in numbers:
            return [-1, *numbers]
        if node.attributes["allowzero"]:
            return None
        return [rank, *(size or COPIED - axis for axis, size in enumerate(numbers))]
    longest = rank + len(numbers) * (node.op_type == "Unsqueeze")
    axes = {axis % longest for axis in numbers}
    if not numbers or len(axes) != len(numbers):
        return None
    if node.op_type == "Squeeze":
        return [rank, *(COPIED - axis for axis in range(rank) if axis not in axes)]
    kept = iter(range(rank))
    return [rank, *(1 if axis in axes else COPIED - next(kept) for axis in range(longest))]


def _join(scope: Scope, members: Sequence[_Step], views: Mapping[Node, _Step]) -> bool:
    """A view that others read too is made again outside, where it costs no copy either."""
    steps: dict[Node, _Step] = {}
    for member in members:
        for value in member.reads:
            chain = []
            while (view := scope.producer(value)) and view in views and view not in steps:
                chain.append(views[view])
                value = view.operands[0]
            steps |= {step.node: step for step in reversed(chain)}
        steps[member.node] = member
    replaced = {step.node for step in members}
    for node in reversed(steps):
        if node in views and not scope.is_needed_beyond(node.output, replaced):
            replaced.add(node)
    outputs = [y for x in members for y in x.node.outputs if scope.is_needed_beyond(y, replaced)]
    if outputs:
        launch, inputs = _launch_of([*steps.values()], outputs)
        with scope.before(members[-1].node):
            types, parts = [y.type for y in outputs], [step.node for step in members]
            replace(scope.editor, outputs, add_kernel("Sequence", launch, inputs, types, parts))
    return bool(outputs)


def _launch_of(
    steps: Sequence[_Step], outputs: Sequence[Value]
) -> tuple[Launch, list[Array | Value]]:
    """Lays out the parameters that `ops.kernels.sequence` describes."""
    made = dict.fromkeys(y for step in steps for y in step.node.outputs)
    read = dict.fromkeys(x for step in steps for x in step.reads if x not in made)
    packed, constants = _pack(read)
    inputs = [x for x in read if x not in constants]
    slots = {value: slot for slot, value in enumerate([*inputs, *made], start=1)}
    places, buffers = _assign_buffers(steps, outputs)
    kernels = [code for step in steps if step.launch for code in step.launch.codes]
    callees: dict[Code, int] = {code: i for i, code in enumerate(dict.fromkeys(kernels))}

    words: list[int] = []
    offset = 0
    for elements, element_size in buffers:
        words += offset, elements, element_size
        offset += -(-elements * element_size // _ALIGNMENT) * _ALIGNMENT
    uses = defaultdict(list)
    for step in steps:
        reads, results, name = step.reads, step.node.outputs, _c_string(step.node)
        codes = [callees[code] for code in step.launch.codes] if step.launch else []
        words += len(codes), len(reads), len(results), len(step.parameters), len(name), *codes
        for x in reads:
            uses[x].append(len(words))
            words.append(slots.get(x, 0))
        words += (word for y in results for word in (slots[y], places.get(y, 0)))
        words += *step.parameters, *name
    for x, entry in constants.items():
        for use in uses[x]:
            words[use] = -(SEQUENCE.itemsize // 8 + len(words))
        words += entry
    ranks = [len(y.type.shape or (1,)) for y in made]  # A scalar may be fed as a vector.
    ranks += [len(step.parameters) for step in steps if not step.launch]
    most_inputs = max(len(step.reads) for step in steps)
    header = len(steps), len(kernels), 1 + len(slots), len(buffers), offset, most_inputs, max(ranks)
    return Launch(_KERNEL, (*header, *words), tuple(callees)), [packed, *inputs]


def _assign_buffers(
    steps: Sequence[_Step], outputs: Sequence[Value]
) -> tuple[dict[Value, int], list[tuple[int, int]]]:
    """Each tensor's buffer or output, and each buffer's number and size of elements."""
    owners: dict[Value, Value] = {}
    last_reader: dict[Value, Node] = {}
    for step in steps:
        if not step.launch:
            owners[step.node.output] = owners.get(step.reads[0], step.reads[0])
        for value in (*step.reads, *step.node.outputs):
            last_reader[owners.get(value, value)] = step.node
    ending = defaultdict(list)
    for value, node in last_reader.items():
        ending[node].append(value)
    places = {value: -1 - index for index, value in enumerate(outputs)}
    buffers: list[tuple[int, int]] = []
    free: defaultdict[int, list[int]] = defaultdict(list)
    for step in steps:
        for y in step.node.outputs if step.launch else ():
            if y not in places:
                if not free[size := y.dtype.itemsize]:
                    free[size].append(len(buffers))
                    buffers.append((0, size))
                places[y] = index = free[size].pop()  # The newest is still in the cache.
                buffers[index] = max(buffers[index][0], y.type.size or 0), size
        for value in ending[step.node]:
            if places.get(value, -1) >= 0:
                free[buffers[places[value]][1]].append(places[value])
    return places, buffers


def _pack(values: Iterable[Value]) -> tuple[Array, dict[Value, tuple[int, ...]]]:
    """The small constants as one input, since each costs time; and their entries."""
    data, entries = bytearray(), {}
    for value in values:
        is_small = (value.type.size or 0) * value.dtype.itemsize <= _MOST_PACKED_BYTES
        if is_small and (array := value.constant) is not None:
            entries[value] = len(data), array.ndim, *array.shape
            data += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
    return np.frombuffer(data or b"\0", np.uint8), entries


def _c_string(node: Node) -> list[int]:
    text = f"node {title(node)!a}".encode()[:_NAME_BYTES]
    words: list[int] = np.frombuffer(text + bytes(8 - len(text) % 8), np.int64).tolist()
    return words
