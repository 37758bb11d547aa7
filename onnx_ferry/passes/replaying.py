"""From an ONNX model to the typed graph that a source's rules build.

Every node is built again by the folding builder, so constants and the arithmetic of known shapes
fold away, and each type is inferred rather than believed. Calls, newer and older spellings, an If
whose condition is known and sequences of a known length leave no trace.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.builder import Builder, set_type
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.files.inlining import inline
from onnx_ferry.graphs.operator import DOMAIN, OPSET
from onnx_ferry.graphs.rewriting.inspection import constant_tensor, describe, type_of
from onnx_ferry.graphs.types.tensor_type import Array, Dim, Shape, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops import operator_of
from onnx_ferry.passes.opsets.spelling import respell
from onnx_ferry.passes.stand_ins import stand_in

_OPSET: Final = 22  # The first that infers the right size for a pool with ceil_mode.

_Item: TypeAlias = Value | list[Value]
"""A tensor, or a sequence of them."""


def replay(model: ir.Model, shapes: Mapping[str, Shape]) -> tuple[Builder, dict[str | None, Array]]:
    """The graph of `model`, which is used up, for inputs of these `shapes`, and its first state.

    An input with a default is a constant, unless an output `<name>_next` makes it state.
    A node that can't be built again is copied as it is, for the target to refuse.
    """
    inline(model, [function for function in model.functions.values() if function.domain != DOMAIN])
    graph, builder = model.graph, FoldingBuilder(model.graph.name or "main", _OPSET)
    outputs, state = [x.name for x in graph.outputs], {}
    for port in [x for x in graph.inputs if x.const_value is not None]:
        assert port.const_value is not None
        if f"{port.name}_next" in outputs:
            state[port.name] = port.const_value.numpy()
        else:
            graph.inputs.remove(port)
    if unknown := shapes.keys() - {x.name for x in graph.inputs}:
        names = [x.name for x in graph.inputs]
        raise FerryError(f"no input is called {min(unknown)!r}; the inputs are {names}")
    types = _input_types(graph.inputs, shapes)
    arguments = [builder.input(name, item) for name, item in types.items()]
    results = _Replay(builder, model.opset_imports.get("", OPSET)).graph(graph, arguments)
    for name, result in zip(outputs, results, strict=True):
        builder.output(name or "", result)
    return builder, state


def _input_types(ports: Sequence[ir.Value], shapes: Mapping[str, Shape]) -> dict[str, TensorType]:
    """A size that is given for a symbol in one input holds in the others too."""
    types: dict[str, TensorType] = {}
    symbols: dict[Dim, Dim] = {}
    for port in ports:
        name, declared = port.name or "", type_of(port)
        if not isinstance(declared, TensorType):
            raise FerryError(f"input {name!r} is not a tensor")
        if name in shapes and declared.shape is not None:
            if len(shapes[name]) != len(declared.shape):
                raise FerryError(f"input {name!r} is {declared}, unlike {list(shapes[name])}")
            symbols |= dict(zip(declared.shape, shapes[name], strict=True))
        types[name] = TensorType(declared.dtype, shapes.get(name, declared.shape))
    for name in types.keys() - shapes.keys():
        for symbol, size in symbols.items():
            if isinstance(symbol, str):
                types[name] = types[name].with_dim(symbol, size)
    return types


class _Replay:
    """Builds the nodes of graphs of one opset."""

    def __init__(self, builder: Builder, opset: int) -> None:
        self._builder, self._opset = builder, opset
        self._items: dict[ir.Value, _Item] = {}

    def graph(
        self, graph: ir.Graph, arguments: Sequence[Value | None], prefix: str = ""
    ) -> list[Value]:
        for parameter, argument in zip(graph.inputs, arguments, strict=False):
            if argument is not None:
                self._items[parameter] = argument
        for node in list(graph):
            name = prefix or node.name or next((x.name for x in node.outputs if x.name), "")
            with located(describe(node)), self._builder.named(name):
                results = self._node(node, name)
            for output, result in zip(node.outputs, results, strict=False):
                self._items[output] = result
                if isinstance(result, Value) and not prefix:
                    self._builder.suggest_name(result, output.name or "")
        return [self._tensor(output) for output in graph.outputs]

    def _item(self, value: ir.Value) -> _Item:
        if value not in self._items:
            if (tensor := constant_tensor(value)) is None:
                raise FerryError(f"nothing gives the tensor {value.name!r}")
            is_text = tensor.dtype == ir.DataType.STRING
            array = tensor.numpy().astype(object) if is_text else tensor.numpy()
            self._items[value] = self._builder.constant(array, value.name)
        return self._items[value]

    def _tensor(self, value: ir.Value) -> Value:
        item = self._item(value)
        return item if isinstance(item, Value) else self._builder.op.SequenceConstruct(*item)

    def _inputs(self, node: ir.Node) -> list[Value | None]:
        return [None if x is None else self._tensor(x) for x in node.inputs]

    def _node(self, node: ir.Node, name: str) -> Sequence[_Item]:
        while len(node.outputs) > 1 and not node.outputs[-1].name:
            node.resize_outputs(len(node.outputs) - 1)
        if node.domain not in ("", DOMAIN):
            return self._copy(node)
        if node.op_type == "Constant":
            return [self._item(node.outputs[0])]
        if "Sequence" in node.op_type and (item := self._on_sequence(node)) is not None:
            return [item]
        inputs = self._inputs(node)
        given = [x for x in inputs if x is not None]
        if not all(x.is_tensor for x in given) or node.op_type == "SequenceMap":
            return self._copy(node)
        if node.domain:
            return self._builder.apply(operator_of(ir.serde.serialize_node(node)), given)
        if node.op_type == "If":
            return self._if(node, given[0])
        if node.op_type == "Loop":
            return self._loop(node.attributes["body"].as_graph(), *inputs)
        if node.op_type == "Scan" and self._opset >= 9:
            return self._scan(node, given)
        if (result := stand_in(node, given, self._opset)) is not None:
            return [result]
        for old, new in zip(node.inputs, inputs, strict=True):
            if old is not None and new is not None:
                set_type(old, new.type)
        original = dict(node.attributes)
        try:
            respell(node, self._opset, _OPSET)
        except FerryError:
            node.attributes.update(original)
            return self._expand(node, name) or self._copy(node)
        attributes = attribute_values(node, _OPSET)
        stated = {key: attributes[key] for key in node.attributes}
        return self._builder.op[node.op_type](
            *self._inputs(node), outputs=len(node.outputs), **stated
        )

    def _copy(self, node: ir.Node) -> Sequence[Value]:
        inputs = [None if x is None else self._builder.use(x) for x in self._inputs(node)]
        domain = node.domain or f"opset {self._opset}"  # No pass may take it for one that it knows.
        copy = ir.Node(domain, node.op_type, inputs, num_outputs=len(node.outputs))
        return self._builder.append(copy, [type_of(x) for x in node.outputs])

    def _expand(self, node: ir.Node, name: str) -> list[Value] | None:
        """By the function that ONNX defines the operator with, if there is one."""
        if not onnx.defs.has(node.op_type, self._opset):
            return None
        schema: Any = onnx.defs.get_schema(node.op_type, self._opset)  # Its stub lacks these.
        inputs = self._inputs(node)
        if schema.has_context_dependent_function:
            types = [onnx.TypeProto() if x is None else x.type.to_proto() for x in inputs]
            call = ir.serde.serialize_node(node).SerializeToString()
            proto = onnx.FunctionProto.FromString(
                schema.get_context_dependent_function(call, [x.SerializeToString() for x in types])
            )
        else:
            proto = schema.function_body if schema.has_function else onnx.FunctionProto()
        if not proto.node:
            return None
        # An output that the node leaves out is not computed, so the first stands in for it.
        wanted = zip(proto.output, node.outputs, strict=False)
        proto.output[:] = [own if given.name else proto.output[0] for own, given in wanted]
        function = ir.serde.deserialize_function(proto)
        attributes = attribute_values(node, self._opset)
        for step in function:
            for item in [item for item in step.attributes.values() if item.is_ref()]:
                value = attributes[item.ref_attr_name or ""]
                step.attributes[item.name] = ir.Attr(item.name, item.type, value)
        inner = _Replay(self._builder, function.opset_imports.get("", self._opset))
        return inner.graph(function.graph, inputs, name)

    def _on_sequence(self, node: ir.Node) -> _Item | None:
        op, attributes = self._builder.op, attribute_values(node, self._opset)
        items: list[Any] = [self._item(x) for x in node.inputs if x is not None]
        match node.op_type, items:
            case (("SequenceConstruct" | "SequenceEmpty"), _):
                return items
            case "SequenceAt", [list(parts), Value(constant=np.ndarray() as index)]:
                return parts[index.item()] if -len(parts) <= index.item() < len(parts) else None
            case "SequenceInsert", [list(parts), last]:
                return [*parts, last]
            case "SequenceLength", [list(parts)]:
                return self._builder.constant(np.int64(len(parts)))
            case "ConcatFromSequence", [list(parts)]:
                axis = attributes["axis"]
                parts = [op.Unsqueeze(x, [axis]) if attributes["new_axis"] else x for x in parts]
                return op.Concat(*parts, axis=axis)
            case "SplitToSequence", [Value(is_tensor=True) as x, *split]:
                return _split(x, split[0].constant if split else np.array(1), not split, attributes)
        return None

    def _if(self, node: ir.Node, condition: Value) -> Sequence[Value]:
        then, otherwise = (node.attributes[f"{x}_branch"].as_graph() for x in ("then", "else"))
        if condition.constant is not None:
            return self.graph(then if condition.constant.item() else otherwise, [])
        branches = (lambda: self.graph(then, []), lambda: self.graph(otherwise, []))
        return control_flow.cond(self._builder, condition, *branches)

    def _loop(
        self, body: ir.Graph, count: Value | None, flag: Value | None, *rest: Value | None
    ) -> Sequence[Value]:
        builder, initial = self._builder, [x for x in rest if x is not None]
        true = builder.constant(np.True_)
        flag = true if flag is None else flag  # Runtimes heed the body's condition even then.
        if not (flag.constant and _never_stops(body)):

            def flagged(iteration: Value, _: Value, *state: Value) -> list[Value]:
                proceed, *results = self.graph(body, [iteration, true, *state])
                return [proceed.reshape([]), *results]

            start = [flag.reshape([]), *initial]
            return control_flow.loop(builder, flagged, start, count, lambda flag, *_: flag)[1:]

        def step(iteration: Value, *state: Value) -> list[Value]:
            return self.graph(body, [iteration, true, *state])[1:]

        return self._counted(step, initial, count)

    def _scan(self, node: ir.Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op, body = self._builder.op, node.attributes["body"].as_graph()
        settings = attribute_values(node, self._opset)
        if any(any(settings[key]) for key in settings if key.startswith("scan_")):
            return self._copy(node)  # It runs backwards, or along another axis than the first.
        carried = len(inputs) - settings["num_scan_inputs"]

        def step(iteration: Value, *state: Value) -> list[Value]:
            return self.graph(body, [*state, *(op.Gather(x, iteration) for x in inputs[carried:])])

        return self._counted(step, inputs[:carried], op.Shape(inputs[-1], end=1))

    def _counted(
        self, step: control_flow.Body, initial: Sequence[Value], count: Value | None
    ) -> Sequence[Value]:
        results = control_flow.loop(self._builder, step, initial, count)
        if count is not None and count.constant is not None:
            for stacked in results[len(initial) :]:
                self._builder.refine(stacked, (max(count.constant.item(), 0), *stacked.shape[1:]))
        return results


def _never_stops(body: ir.Graph) -> bool:
    """Whether a Loop's body passes its condition on, or gives true."""
    flag: ir.Value | None = body.outputs[0]
    while flag is not None and (node := flag.producer()) and node.op_type == "Identity":
        flag = node.inputs[0]
    tensor = constant_tensor(flag)
    return flag is body.inputs[1] or (tensor is not None and bool(tensor.numpy().all()))


def _split(
    x: Value, sizes: Array | None, by_default: bool, attributes: Mapping[str, Any]
) -> list[Value] | None:
    op, axis = x.builder.op, attributes["axis"]
    if sizes is None or x.type.shape is None or not isinstance(size := x.shape[axis], int):
        return None
    if not sizes.ndim:
        sizes = np.diff([*range(0, size, sizes.item()), size])
    parts = op.Split(x, sizes.astype(np.int64), axis=axis, outputs=len(sizes))
    drops_axis = by_default and not attributes["keepdims"]
    return [op.Squeeze(part, [axis]) if drops_axis else part for part in parts]
