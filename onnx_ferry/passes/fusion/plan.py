"""One graph of a model that is being bound, in a form that planners can query and edit."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_ferry.graphs.files.inference import without_sizes
from onnx_ferry.graphs.files.protos import subgraphs
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.types.tensor_type import Array, Shape, TensorType, as_dtype
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.passes.fusion.settings import Setting, read_constant

NODE_TYPES: Final = ("Layer", "Region", "Sequence")
"""What planners call their kernel nodes, in profiles and error messages."""

_ALWAYS_FOLDED: Final = ("Constant", "Shape", "Size")


@dataclass(eq=False)
class Node:
    op_type: str
    """A standard operator, one of ours without its suffix, a planner's, or "domain::name"."""
    inputs: list[str]
    outputs: list[str]
    name: str = ""
    proto: onnx.NodeProto | None = None
    operator: FerryOperator | None = None
    launch: Launch | None = None
    """Set on a planner's kernel nodes, which have no `proto`."""
    parts: list["Node"] = field(default_factory=list)
    """The nodes that a planner's node stands for."""
    bodies: list["Plan"] = field(default_factory=list)
    """The finished plans of its subgraphs."""
    position: int = 0
    """Its place in the model, or that of the last node that it replaces."""

    @staticmethod
    def of(proto: onnx.NodeProto, operator: FerryOperator | None = None) -> "Node":
        op_type = proto.op_type if operator is None else operator.op_type
        if proto.domain not in ("", "ai.onnx") and not (operator and operator.domain == DOMAIN):
            op_type = f"{proto.domain}::{op_type}"
        return Node(op_type, proto.input[:], proto.output[:], proto.name, proto, operator)

    @staticmethod
    def standard(op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> "Node":
        return Node.of(onnx.helper.make_node(op_type, inputs, [output], **attributes))

    @property
    def covers(self) -> list[str]:
        """The types of the standard nodes, and of ours, that it stands for."""
        own = [] if self.proto is None else [self.op_type]
        return own + [op_type for part in self.parts for op_type in part.covers]

    @property
    def passes(self) -> list[list[str]]:
        """What each of the kernels that it runs covers."""
        if self.op_type == "Sequence":
            return [found for part in self.parts for found in part.passes]
        return [self.covers] if self.covers else []

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Those that the node states. Strings are bytes."""
        stated = () if self.proto is None else self.proto.attribute
        return {item.name: onnx.helper.get_attribute_value(item) for item in stated}

    @cached_property
    def captured(self) -> list[str]:
        """What its subgraphs read from outside."""
        return [] if self.proto is None else list(dict.fromkeys(_captured(self.proto)))


def _captured(node: onnx.NodeProto) -> Iterator[str]:
    for body in subgraphs(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in (*inner.input, *_captured(inner))]
        yield from (
            x for x in (*read, *(value.name for value in body.output)) if x and x not in own
        )


class Plan:
    """Tensors are known by name. Their stated shapes may be untrue: a kernel checks its inputs."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        nodes: Iterable[Node],
        types: Mapping[str, TensorType],
        initializers: Mapping[str, onnx.TensorProto],
        setting: Setting,
    ) -> None:
        self.inputs, self.outputs = (
            [x.name for x in ports] for ports in (graph.input, graph.output)
        )
        self.types = {**types, **setting.guesses}
        for name, found in self.types.items():
            if "?" in (found.shape or ()):  # Some exporters call every unknown size so.
                self.types[name] = found.with_dim("?", None)
        self.opset, self.repeats = setting.opset, setting.repeats
        self.trusts_sizes = setting.trusts_sizes
        self.ranges: dict[str, tuple[int, int]] = {}
        """The least and largest element of some integer tensors, where that is certain."""
        self._added: dict[str, Array] = {}
        self._initializers, self._names = dict(initializers), setting.names
        self._guesses = bool(setting.guesses)
        self._arrays: dict[str, Array | None] = {}
        self._kept, self._folded = {*self.outputs}, {"", *initializers}
        self._nodes: dict[Node, None] = {}
        self._producers: dict[str, Node] = {}
        self._readers: defaultdict[str, dict[Node, None]] = defaultdict(dict)
        for position, node in enumerate(nodes):
            node.position = position
            self._add(node)
            self._kept.update(node.captured)
            if node.op_type == "Constant" and "value" in node.attributes:
                self._initializers[node.outputs[0]] = tensor = node.attributes["value"]
                found = TensorType(as_dtype(tensor.data_type), tuple(tensor.dims))
                self.types.setdefault(node.outputs[0], found)
            if node.op_type in _ALWAYS_FOLDED or (
                node.inputs and self._folded.issuperset(node.inputs) and not node.captured
            ):
                self._folded.update(node.outputs)

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def nodes(self) -> list[Node]:
        """Each node after those that it reads, and otherwise in the model's order."""
        ordered: dict[Node, None] = {}
        entered: set[Node] = set()
        pending = sorted(self._nodes, key=lambda node: -node.position)
        while pending:
            if (node := pending[-1]) in entered:
                ordered[pending.pop()] = None
                continue
            entered.add(node)
            for name in itertools.chain(node.inputs, node.captured):
                if (earlier := self._producers.get(name)) and earlier not in entered:
                    pending.append(earlier)
        return list(ordered)

    def producer(self, name: str) -> Node | None:
        return self._producers.get(name)

    def readers(self, name: str) -> list[Node]:
        return list(self._readers[name])

    def is_kept(self, name: str) -> bool:
        """Whether the graph gives this tensor, or a subgraph reads it."""
        return name in self._kept

    def only_reader(self, name: str) -> Node | None:
        readers = self._readers[name]
        return next(iter(readers)) if len(readers) == 1 and name not in self._kept else None

    def is_needed_beyond(self, name: str, nodes: Iterable[Node]) -> bool:
        return name in self._kept or bool(self._readers[name].keys() - nodes)

    def is_constant(self, name: str) -> bool:
        return name in self._initializers or name in self._added

    def is_folded(self, name: str) -> bool:
        """Whether it follows from constants and sizes, which onnxruntime works out as it loads."""
        return name in self._folded

    def shape(self, name: str) -> Shape | None:
        return self.types[name].shape if name in self.types else None

    def constant(self, name: str) -> Array | None:
        """The elements, unless a caller may override them or they lie in another file."""
        if name not in self._arrays:
            tensor = self._initializers.get(name)
            array = None if tensor is None else read_constant(tensor)
            as_stated = array is not None and self.types.get(name) == TensorType(
                array.dtype, array.shape
            )
            self._arrays[name] = array if as_stated else None
        return self._arrays[name]

    def is_fixed_reshape(self, node: Node) -> bool:
        """Whether it names every size, so that the stated number of elements is the true one."""
        if node.op_type != "Reshape" or len(node.inputs) != 2:
            return False
        sizes, (x, y) = self.constant(node.inputs[1]), (node.inputs[0], node.outputs[0])
        if sizes is None or tuple(sizes.ravel().tolist()) != self.shape(y) or x not in self.types:
            return False
        return self.types[x].size == self.types[y].size != 0

    def add_tensor(self, tensor_type: TensorType) -> str:
        name = next(self._names)
        self.types[name] = tensor_type
        return name

    def add_constant(self, array: Array) -> str:
        name = self.add_tensor(TensorType(array.dtype, array.shape))
        self._arrays[name] = self._added[name] = array
        self._folded.add(name)
        return name

    def rewire(self, node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.replace([node], [])
        node.inputs, node.outputs = list(inputs), list(outputs)
        self._add(node)

    def reshape(self, source: str, result: str) -> Node:
        """A node, yet to be added, that gives `source` the static shape stated for `result`."""
        shape = self.add_constant(np.array(self.shape(result), np.int64))
        return Node.standard("Reshape", [source, shape], result)

    def replace(self, old: Iterable[Node], new: Iterable[Node]) -> None:
        """`new` must give whatever `old` gave that is still read. Unread constants are dropped."""
        old = sorted(old, key=lambda node: node.position)
        for node in old:
            del self._nodes[node]
            for name in node.inputs:
                self._readers[name].pop(node, None)
            for name in node.outputs:
                self._producers.pop(name, None)
        parts = old
        for node in new:
            node.position = old[-1].position if old else node.position
            if node.launch and old:
                node.name = node.name or old[0].name or f"{old[0].op_type} giving {node.outputs[0]}"
                node.parts, parts = node.parts or parts, []
            self._add(node)

    def update_tensors(self, graph: onnx.GraphProto) -> None:
        """Give `graph` the constants and stamps that the planned nodes need, and no others."""
        needed = self._kept | {value.name for value in graph.input}
        needed.update(name for name, readers in self._readers.items() if readers)
        needed.update(self._producers)
        lists: tuple[Any, ...] = (graph.initializer, graph.value_info)
        for entries in lists:
            for index in reversed([i for i, x in enumerate(entries) if x.name not in needed]):
                del entries[index]
        for name, array in self._added.items():
            if name in needed:
                graph.initializer.append(numpy_helper.from_array(array, name))
        stamps = {value.name: value for value in (*graph.value_info, *graph.output)}
        for name, node in self._producers.items():
            is_stamped = name in stamps and stamps[name].type.tensor_type.elem_type
            if (node.launch or node.operator) and not is_stamped:
                stamp = stamps.get(name) or graph.value_info.add(name=name)
                found = self.types[name]  # onnxruntime trusts whatever a stamp says.
                stamp.type.CopyFrom((without_sizes(found) if self._guesses else found).to_proto())

    def _add(self, node: Node) -> None:
        self._nodes[node] = None
        for name in node.inputs:
            self._readers[name][node] = None
        for name in filter(None, node.outputs):
            self._producers[name] = node


Planner: TypeAlias = Callable[[Plan], None]
