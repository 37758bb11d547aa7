"""The builder, opened on a finished model: it adds nodes anywhere, and replaces values."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Final

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.reductions import reduced_axes
from onnx_ferry.graphs.decompositions.windows import Axis
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.inspection import (
    all_graphs,
    all_nodes,
    bodies_of,
    constant_tensor,
    describe,
    input_at,
    is_named,
    layer_name,
    op_type_of,
    operator_on,
    rank_of,
    stored_type,
    type_of,
)
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, as_array, static
from onnx_ferry.graphs.value import Operand, Value

WARNINGS_KEY: Final = "onnx_ferry.warnings"


class Node:
    """A node of the model being edited, with typed values for its inputs and outputs."""

    def __init__(self, builder: Editor, node: ir.Node) -> None:
        self.builder = builder
        self.ir = node
        self.op_type = op_type_of(node)
        self.operator = operator_on(node)
        """What it means, if it is a node of ours."""

    @property
    def op(self) -> StandardOps:
        return self.builder.op

    @property
    def inputs(self) -> list[Value | None]:
        """None stands for an optional input that is left out, unless all after it are too."""
        inputs = [None if x is None else self.builder.lookup(x) for x in self.ir.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

    @property
    def operands(self) -> list[Value]:
        """The inputs that are given."""
        return [self.builder.lookup(x) for x in self.ir.inputs if x is not None]

    @property
    def outputs(self) -> list[Value]:
        return [self.builder.lookup(x) for x in self.ir.outputs]

    @property
    def output(self) -> Value:
        return self.builder.lookup(self.ir.outputs[0])

    @property
    def is_typed(self) -> bool:
        """Whether every operand is a tensor of a known element type."""
        return all(x.is_tensor for x in self.operands)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        """As `op` takes them, and for a standard node with its schema's defaults."""
        return attribute_values(self.ir, self.builder.opset)

    def again(self, *inputs: Operand | None, **changes: Any) -> tuple[Value, ...]:
        """Add this operator anew, on other inputs or with other attributes."""
        if self.operator is not None:
            operands = [self.builder.value(x) for x in inputs if x is not None]
            return self.builder.apply(dataclasses.replace(self.operator, **changes), operands)
        attributes = {name: self.attributes[name] for name in self.ir.attributes} | changes
        return self.op[self.ir.op_type](*inputs, outputs=len(self.ir.outputs), **attributes)

    def producer(self, value: Value) -> Node | None:
        node = value.ir.producer()
        return None if node is None else self.builder.node(node)

    def readers(self, value: Value) -> list[Node]:
        return [self.builder.node(node) for node in value.ir.consumers()]

    def input(self, index: int) -> Value | None:
        """An optional input."""
        found = input_at(self.ir, index)
        return None if found is None else self.builder.lookup(found)

    def constant(self, index: int) -> Array | None:
        """The contents of an optional input, if it is given and they are known."""
        return None if (value := self.input(index)) is None else value.constant

    def number(self, value: Value | None, default: float | None = None) -> float | None:
        """The one element of a constant input, unless its rank widens the others'."""
        if value is None:
            return default
        if value.constant is None or value.constant.size != 1:
            return None
        ranks = (rank_of(x.ir) or 0 for x in self.operands if x is not value)
        if value.ndim > max(ranks, default=0):
            return None
        return float(value.constant.item()) if value.dtype in FLOATS else int(value.constant.item())

    def reduced_axes(self) -> list[int] | None:
        """Those of a reduction, in order and from the front, if they and the rank are known."""
        x, axes = self.operands[0], self.input(1)
        if x.type.shape is None or (axes is not None and axes.constant is None):
            return None
        return reduced_axes(x, axes, self.attributes["noop_with_empty_axes"])

    def window_axes(self) -> list[Axis]:
        """Those of a convolution or a pool on a fixed image. Ours have their channels last."""
        image = slice(2, None) if self.operator is None else slice(1, -1)
        sizes, counts = (static(x.shape[image]) for x in (self.operands[0], self.output))
        if sizes is None or counts is None:
            raise FerryError(f"needs a fixed shape, but its image is {self.operands[0].type}")
        if "Conv" in self.ir.op_type:
            kernel = self.operands[1].static_shape[image]
        else:
            kernel = self.attributes.get("kernel_shape") or sizes
        read = Axis.of_transposed if self.op_type == "ConvTranspose" else Axis.all_of
        return read(self.attributes, sizes, kernel, counts)

    def warn(self, text: str) -> None:
        """Leave a warning about this node in the model's `meta`, for whoever runs the passes."""
        warnings = self.builder.model.meta.setdefault(WARNINGS_KEY, [])
        warnings.append(f"node {layer_name(self.ir)!r} ({self.ir.op_type}): {text}")

    def __str__(self) -> str:
        return describe(self.ir)


class _Stored(Value):
    """A constant of the model, which is read only when someone asks for its contents."""

    def __init__(self, builder: Editor, ir_value: ir.Value, tensor: ir.TensorProtocol) -> None:
        self.builder, self.ir, self.dims, self._tensor = builder, ir_value, None, tensor
        self.value_type = stored_type(tensor)

    @cached_property
    def constant(self) -> Array:  # type: ignore[override]
        return as_array(self._tensor.numpy())


class Editor(FoldingBuilder):
    """Edits the main graph of `model`, and the bodies inside it, in place."""

    def __init__(self, model: ir.Model, opset: int | None = None) -> None:
        super().__init__("", opset or model.opset_imports.get("", OPSET))
        self.model, self.graph = model, model.graph
        self._nodes: dict[ir.Node, Node] = {}
        self._anchor: ir.Node | None = None
        self._added: list[ir.Node] = []
        self._replaced: list[ir.Value] = []
        self._places: dict[ir.Value, int] = {}
        self._has_names = False

    def node(self, node: ir.Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = Node(self, node)
        return self._nodes[node]

    def lookup(self, ir_value: ir.Value) -> Value:
        if ir_value not in self._values:
            tensor = constant_tensor(ir_value)
            if tensor is None or tensor.dtype == ir.DataType.STRING:
                self._values[ir_value] = Value(self, ir_value, type_of(ir_value))
            else:
                self._values[ir_value] = _Stored(self, ir_value, tensor)
                self._given_elements += self._values[ir_value].type.size or 0
        return self._values[ir_value]

    def forget(self) -> None:
        """For a pass that changes types or attributes behind the editor's back."""
        self._nodes, self._values = {}, {}

    @contextmanager
    def before(self, node: ir.Node | None, scopes: Sequence[ir.Graph]) -> Iterator[list[ir.Node]]:
        """Add nodes to the last of `scopes`: at its end, or before `node`, and yield those."""
        self._anchor, self._added, self.open_graphs = node, [], list(scopes)
        with self.named("output" if node is None else layer_name(node) or node.op_type):
            yield self._added

    def replace(self, old: Value, new: Value) -> None:
        """Make everything that reads `old` read `new`, which takes its name if it needs one."""
        if old.is_tensor and new.is_tensor:
            if new.dtype != old.dtype:
                raise FerryError(f"a rewrite changed {old!r} to {new.type}")
            if new.constant is None:
                self.refine(new, old.type.shape)
        is_free = (
            new.ir.producer() and new.ir.graph is old.ir.graph and not new.ir.is_graph_output()
        )
        if old.ir.is_graph_output() and not is_free:
            new = self.copy(new)
        wants_name = new.ir.producer() in self._added or (is_named(old.ir) and not is_named(new.ir))
        if old.ir.is_graph_output() or (is_free and wants_name):
            new.ir.name, new.ir.doc_string = old.ir.name, old.ir.doc_string
            new.ir.metadata_props.update(old.ir.metadata_props)
            old.ir.name = f"{old.ir.name}/replaced"
        if old.ir.is_graph_output() or not new.is_quantized:
            new.quantization = old.quantization
        if old.ir.is_graph_output():  # What the model promises its callers stays.
            new.ir.type, new.ir.shape = old.ir.type, old.ir.shape
            self._replace_output(old.ir, new.ir)
        old.ir.replace_all_uses_with(self.use(new))
        self._replaced.append(old.ir)

    def replace_input(self, node: Node, index: int, new: Value) -> None:
        """For this one reader. What only it read is removed."""
        old = node.ir.inputs[index]
        node.ir.replace_input_with(index, self.use(new))
        self.remove_unread(self._release([old] if old else []))

    def _replace_output(self, old: ir.Value, new: ir.Value) -> None:
        """onnx_ir would search all the outputs each time."""
        assert old.graph is not None
        outputs = old.graph.outputs
        while old.is_graph_output():
            index = self._places.pop(old, len(outputs))
            if index < len(outputs) and outputs[index] is old:
                outputs[index], self._places[new] = new, index
            else:
                self._places |= {value: index for index, value in enumerate(outputs)}

    def remove_unread(self, nodes: Iterable[ir.Node]) -> None:
        """Remove those of `nodes` that nothing reads, and all that only they read."""
        pending = [*nodes, *filter(None, (value.producer() for value in self._replaced))]
        self._replaced.clear()
        unread: defaultdict[ir.Graph, set[ir.Node]] = defaultdict(set)
        while pending:
            node = pending.pop()
            if node.graph is None or node in unread[node.graph] or any(map(_is_read, node.outputs)):
                continue
            inner = [x for body in bodies_of(node) for x in all_nodes(body)]
            inputs = [x for reader in (node, *inner) for x in reader.inputs if x is not None]
            for reader in (node, *inner):
                reader.resize_inputs(0)
            unread[node.graph].add(node)
            self._nodes.pop(node, None)
            pending += self._release(inputs)
        for graph, removed in unread.items():  # At once, since each removal lists the outputs.
            if removed:
                graph.remove(removed)

    def _release(self, values: Iterable[ir.Value]) -> Iterator[ir.Node]:
        """Delete the weights among them that nothing reads, and give the others' producers."""
        for value in values:
            if producer := value.producer():
                yield producer
            elif value.is_initializer() and not (_is_read(value) or value.is_graph_input()):
                assert value.graph is not None
                del value.graph.initializers[value.name or ""]
                self._values.pop(value, None)

    def place(self, node: ir.Node) -> None:
        if self._anchor is None or self._anchor.graph is not self.open_graphs[-1]:
            return super().place(node)
        self._added.append(node)
        return self._anchor.prepend(node)

    def fresh_name(self, wanted: str) -> str:
        if not self._has_names:  # Most passes change nothing, and never ask.
            self._has_names, self._name_uses = True, Counter(_names(self.model))
        return super().fresh_name(wanted)


def _is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _names(model: ir.Model) -> Iterator[str]:
    for graph in all_graphs(model):
        yield from graph.initializers
        yield from (value.name or "" for value in graph.inputs)
        for node in graph:
            yield node.name or ""
            for name in (value.name or "" for value in node.outputs):
                yield from {name, name.rpartition(":")[0]}  # Outputs are named after their node.
