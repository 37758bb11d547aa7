"""The strict graph builder: every value is typed, and a bad node fails where it is added."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.aliases import Aliases
from onnx_ferry.graphs.building.inference import Call
from onnx_ferry.graphs.building.standard import StandardOps, holds_values
from onnx_ferry.graphs.operator import (
    DATA_DEPENDENT,
    DOMAIN,
    NO_BODY_NOTE,
    OPSET,
    Operator,
    with_gaps,
)
from onnx_ferry.graphs.symbolic import SymbolicSize
from onnx_ferry.graphs.types.tensor_type import (
    STRING,
    Array,
    Shape,
    TensorType,
    ValueType,
    as_array,
    as_shape,
    element_code,
    intersect_shapes,
)
from onnx_ferry.graphs.value import Operand, Value

OPERATOR_KEY: Final = "onnx_ferry.operator"
"""Where in `ir.Node.meta` a custom node keeps its `Operator`."""
OWN_KEY: Final = "onnx_ferry.is_own"
"""Set in the `meta` of a node that `Builder.own_code` added, and that `export` must legalise."""


def custom_node(operator: Operator, inputs: Sequence[ir.Value]) -> ir.Node:
    """A node of ours that belongs to no graph yet."""
    # The cache would keep a user's operator alive.
    converted = _attributes if operator.domain == DOMAIN else _attributes.__wrapped__
    attributes, count = converted(operator), operator.output_count
    ports = with_gaps(inputs, operator.omitted)
    node = ir.Node(operator.domain, operator.op_type, ports, attributes, num_outputs=count)
    node.doc_string = None if operator.has_body else NO_BODY_NOTE
    node.meta[OPERATOR_KEY] = operator
    return node


@lru_cache(maxsize=1024)
def _attributes(operator: Operator) -> list[ir.Attr]:
    return [ir.serde.deserialize_attribute(item) for item in operator.attributes()]


@lru_cache(maxsize=1024)
def _shape(shape: Shape) -> ir.Shape:
    return ir.Shape(shape, frozen=True)


def set_type(value: ir.Value, value_type: ValueType) -> None:
    """Write a type into the graph."""
    if isinstance(value_type, TensorType):
        value.type = ir.TensorType(ir.DataType(element_code(value_type.dtype)))
        value.shape = None if value_type.shape is None else _shape(value_type.shape)
    else:
        value.type = ir.serde.deserialize_type_proto_for_type(value_type)
        value.shape = ir.serde.deserialize_type_proto_for_shape(value_type)


def unique_name(wanted: str, uses: Counter[str]) -> str:
    """`wanted`, numbered if it is taken, and from now on counted in `uses`."""
    name = wanted
    while uses[name]:
        name = f"{wanted}_{uses[wanted]}"
        uses[wanted] += 1
    uses[name] += 1
    return name


class _Constant(Value):
    """Most are folded away, so its place in the graph is made only when it is asked for."""

    def __init__(self, builder: Builder, array: Array, name: str | None, prefix: str) -> None:
        self.builder, self.value_type = builder, TensorType(array.dtype, array.shape)
        self.constant, self.dims, self.name, self._prefix = array, None, name, prefix

    @cached_property
    def ir(self) -> ir.Value:  # type: ignore[override]
        assert self.constant is not None
        name = self.builder.fresh_name(self.name or f"{self._prefix}constant")
        return ir.Value(name=name, const_value=_tensor(self.constant))


class Builder:
    """Adds nodes to `graph`, or to the If or Loop body that is open at the time."""

    admits_semantics = False
    """Whether nodes may say what `semantics` lists, so that the graph must be legalised."""
    folds = False
    """Whether it computes at once what doesn't depend on the inputs."""
    unrolls = False
    """Whether a short loop is spelled out where its sizes would otherwise vary."""
    is_users = False
    """Whether a user's code is building, which may expect of values what arrays do."""
    aliases: Aliases | None = None
    """Of the arrays, while that code `is_kernel`."""
    _marks_nodes = False

    def __init__(self, name: str, opset: int = OPSET) -> None:
        self.opset = opset
        self.graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": opset})
        self.op = StandardOps(self)
        self.open_graphs = [self.graph]
        self.weights: dict[Hashable, Value] = {}
        """Those of the models that were called, by their contents."""
        self._prefix = ""
        self._name_uses: Counter[str] = Counter()
        self._chosen_names: set[str | None] = set()
        self._ports: dict[str, Value] = {}
        self._values: dict[ir.Value, Value] = {}
        self._derived: dict[str, Value] = {}
        self._symbols = itertools.count()

    @property
    def is_kernel(self) -> bool:
        """Whether the user's code also runs on arrays, so that only NumPy's rules hold."""
        return self.is_users and self.aliases is not None

    def input(self, name: str, tensor_type: TensorType) -> Value:
        value = self._wrap(ir.Value(name=name), tensor_type)
        self._claim_port(name, value)
        self.graph.inputs.append(value.ir)
        return value

    def output(self, name: str, operand: Operand) -> None:
        value = self.value(operand)
        passed_through = self._ports.get(name) is value and not value.ir.is_graph_output()
        if not passed_through:
            if value.ir.producer() is None or value.ir.is_graph_output():
                value = self.copy(value)
            self._claim_port(name, value)
        self.graph.outputs.append(self.use(value))

    def constant(self, data: npt.ArrayLike, name: str | None = None) -> Value:
        array = as_array(data)
        if array.flags.writeable:  # The caller may go on to change it.
            array = array.copy()
        return self._adopt(array, name)

    def attribute(self, name: str, number: int) -> Value:
        """An operator's attribute as an int64 scalar. A saved body takes it from its node."""
        return self.constant(np.int64(number))

    def derived(self, source: Value, label: str, compute: Callable[[], Array]) -> Value:
        """A new form of the constant `source`, computed and stored once for all its readers."""
        name = f"{source.ir.name}/{label}"  # As a key, `source` would stay in memory.
        if name not in self._derived:
            array = as_array(compute())
            array.flags.writeable = False  # Spares a copy.
            self._derived[name] = self.constant(array, name)
        return self._derived[name]

    def value(self, operand: Operand) -> Value:
        """`operand` itself, a constant that holds it, or the values in its lists, stacked."""
        if isinstance(operand, (list, tuple)) and holds_values(operand):
            parts: list[Any] = [*map(self.value, operand)]
            operand = np.stack(parts)
        if isinstance(operand, SymbolicSize):
            operand = operand.number
        elif not isinstance(operand, Value):
            return self.constant(operand)
        if operand.builder is not self:
            raise FerryError(f"{operand!r} belongs to another graph")
        return operand

    def vector(self, *parts: int | Value) -> Value:
        """One int64 vector, such as a shape, from numbers and integer scalars or vectors."""
        numbers = [part for part in parts if not isinstance(part, Value)]
        if not all(-(2**63) <= number < 2**63 for number in numbers):
            raise FerryError(f"sizes must fit 64 bits, got {numbers}")
        if len(numbers) == len(parts):
            return self.constant(np.array(numbers, np.int64))
        pieces = []
        for part in parts:
            piece = part.astype(np.int64) if isinstance(part, Value) else self.vector(part)
            pieces.append(self.op.Unsqueeze(piece, [0]) if piece.type.shape == () else piece)
        return self.op.Concat(*pieces, axis=0) if len(pieces) > 1 else pieces[0]

    def copy(self, value: Value) -> Value:
        """An Identity node, for where ONNX needs a value of its own."""
        (copy,) = self.append(ir.Node("", "Identity", [self.use(value)]), [value.value_type])
        copy.quantization = value.quantization
        return copy

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Add a custom node."""
        types = self._infer(operator, inputs)
        node = custom_node(operator, [self.use(value) for value in inputs])
        return self.append(node, types)

    def add_standard(self, call: Call, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        """Add a standard node that `self.op` has checked."""
        used = [None if value is None else self.use(value) for value in inputs]
        node = ir.Node("", call.op_type, used, call.attributes, num_outputs=len(call.types))
        return self.append(node, call.types)

    def append(self, node: ir.Node, types: Sequence[ValueType]) -> tuple[Value, ...]:
        """Add a node whose output types the caller vouches for."""
        node.name = self.fresh_name(self._prefix + node.op_type)
        for index, output in enumerate(node.outputs):
            output.name = f"{node.name}:{index}"
        return self.add_named(node, types)

    def add_named(self, node: ir.Node, types: Sequence[ValueType]) -> tuple[Value, ...]:
        """Likewise, for one that has its names already."""
        if self._marks_nodes:
            node.meta[OWN_KEY] = True
        self.place(node)
        return tuple(map(self._wrap, node.outputs, types))

    def refine(self, value: Value, shape: Shape | None) -> Value:
        """Record what inference can't see of a shape. onnxruntime trusts it, so it must be true."""
        shape = as_shape(shape) if shape and self.is_users else shape
        value.value_type = TensorType(value.dtype, intersect_shapes(value.type.shape, shape))
        set_type(value.ir, value.value_type)
        return value

    def suggest_name(self, value: Value, name: str) -> None:
        """Name `value`, unless it has a chosen name already."""
        if isinstance(value, _Constant):
            value.name = value.name or name
        elif name and value.ir.name not in self._chosen_names:
            value.ir.name = self.fresh_name(name)
            self._chosen_names.add(value.ir.name)

    def lookup(self, ir_value: ir.Value) -> Value:
        """The value that wraps an input or output of one of this builder's nodes."""
        return self._values[ir_value]

    @contextmanager
    def named(self, prefix: str, *, nested: bool = False) -> Iterator[None]:
        """Name the nodes added inside `prefix/OpType`; if `nested`, behind the prefix so far."""
        outer = self._prefix
        self._prefix = f"{outer if nested else ''}{prefix}/"
        try:
            yield
        finally:
            self._prefix = outer

    def note_views(self, views: Iterable[object]) -> None:
        """As arrays, these might share their memory."""
        if self.is_users and self.aliases:
            self.aliases.note_views(x for x in views if isinstance(x, Value))

    def note_update(self, target: Value) -> None:
        if self.is_users and self.aliases:
            self.aliases.note_update(target)

    @contextmanager
    def own_code(self) -> Iterator[None]:
        """Our code amid a user's. It says only what it means, as a rule does."""
        outer = self.is_users, self.admits_semantics, self._marks_nodes
        self._marks_nodes |= not self.admits_semantics
        self.is_users, self.admits_semantics = False, True
        try:
            yield
        finally:
            self.is_users, self.admits_semantics, self._marks_nodes = outer

    @contextmanager
    def subgraph(
        self, name: str, parameters: Sequence[TensorType] = ()
    ) -> Iterator[tuple[ir.Graph, list[Value]]]:
        """Open an If or Loop body, which sees every value around it. Yields it and its inputs."""
        name = self.fresh_name(self._prefix + name)
        inputs = [
            self._wrap(ir.Value(name=f"{name}:{index}"), parameter)
            for index, parameter in enumerate(parameters)
        ]
        self.open_graphs.append(ir.Graph([x.ir for x in inputs], [], nodes=[], name=name))
        try:
            yield self.open_graphs[-1], inputs
        finally:
            self.open_graphs.pop()

    def _infer(self, operator: Operator, inputs: Sequence[Value]) -> list[TensorType]:
        with located(operator.op_type):
            types = operator.infer([self.value(value).type for value in inputs])
        if not any(DATA_DEPENDENT in (result.shape or ()) for result in types):
            return types
        symbol = f"{operator.op_type.lower()}_count_{next(self._symbols)}"
        return [result.with_dim(DATA_DEPENDENT, symbol) for result in types]

    def _adopt(self, array: Array, name: str | None = None) -> Value:
        """A constant that shares `array`. It joins the graph only once a node uses it."""
        array = array.view()
        array.flags.writeable = False
        if array.dtype == STRING and not all(isinstance(x, (str, bytes)) for x in array.flat):
            raise FerryError("a constant must hold numbers of one ONNX type, or strings")
        return _Constant(self, array, name, self._prefix)

    def _wrap(self, ir_value: ir.Value, value_type: ValueType) -> Value:
        return self._register(Value(self, ir_value, value_type))

    def _register(self, value: Value) -> Value:
        set_type(value.ir, value.value_type)
        self._values[value.ir] = value
        return value

    def use(self, value: Value) -> ir.Value:
        """`value` as the input of a node that is about to be added."""
        if value.constant is not None and value.ir.graph is None:
            self.graph.register_initializer(self._register(value).ir)
        elif not any(value.ir.graph is graph for graph in self.open_graphs):
            raise FerryError(f"{value!r} was made in an If or Loop body, and is used outside it")
        return value.ir

    def place(self, node: ir.Node) -> None:
        self.open_graphs[-1].append(node)

    def _claim_port(self, name: str, value: Value) -> None:
        if not name or name in self._ports:
            raise FerryError(f"each input and output needs a name of its own, got {name!r}")
        self._ports[name] = value
        self._chosen_names.add(name)
        self._name_uses[name] += 1
        value.ir.name = name

    def fresh_name(self, wanted: str) -> str:
        return unique_name(wanted, self._name_uses)

    def fresh_prefix(self, wanted: str) -> str:
        return f"{self.fresh_name(self._prefix + wanted)}/"


def _tensor(array: Array) -> ir.TensorProtocol:
    if array.dtype == STRING:
        return ir.serde.deserialize_tensor(onnx.numpy_helper.from_array(array))
    return ir.Tensor(array, ir.DataType(element_code(array.dtype)), shape=_shape(array.shape))
