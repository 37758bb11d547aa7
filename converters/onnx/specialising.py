"""An ONNX model for inputs of given shapes, for a target that needs every size.

The reader's graph is built again by the folding builder. Weights then fold too, and an If whose
condition is known, sequences of a known length and the operators that only a function or an older
opset defines leave no trace. Every loop becomes a Loop of one form.
"""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.converters.onnx.reader import read
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.builder import Builder, set_type
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.building.inference import attribute_values, default_attributes, find_schema
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.files.inlining import inline, pass_attributes
from onnx_ferry.graphs.files.versions import require_ir_version
from onnx_ferry.graphs.operator import DOMAIN, Operator
from onnx_ferry.graphs.rewriting.inspection import dependencies, describe, stored_tensor, type_of
from onnx_ferry.graphs.rewriting.propagation import never_stops
from onnx_ferry.graphs.state import next_name
from onnx_ferry.graphs.types.permutations import Perm, inverse
from onnx_ferry.graphs.types.tensor_type import Array, Dim, Shape, TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.bodies import operator_at
from onnx_ferry.passes.opsets.spelling import respell_all
from onnx_ferry.passes.opsets.stand_ins import stand_in

_OPSET: Final = 22  # The first that infers the right size for a pool with ceil_mode.

_Item: TypeAlias = Value | list[Value]
"""A tensor, or a sequence of them."""


def specialise(
    model: ir.Model, shapes: Mapping[str, Shape]
) -> tuple[Builder, dict[str | None, Array]]:
    """The graph of `model`, which is used up, for inputs of these `shapes`, and its first state.

    An input with a default is a constant, unless an output `<name>_next` makes it state.
    A node that can't be built again is copied as it is, for the target to refuse.
    """
    require_ir_version(model)
    graph, builder = model.graph, FoldingBuilder(model.graph.name or "main", _OPSET)
    builder.unrolls = True
    outputs, state = [x.name for x in graph.outputs], {}
    for port in [x for x in graph.inputs if x.const_value is not None]:
        assert port.const_value is not None
        if next_name(port.name) in outputs:
            state[port.name] = port.const_value.numpy()
        else:
            graph.inputs.remove(port)
    if unknown := shapes.keys() - {x.name for x in graph.inputs}:
        names = [x.name for x in graph.inputs]
        raise FerryError(f"no input is called {min(unknown)!r}; the inputs are {names}")
    types = _input_types(graph.inputs, shapes)
    arguments = [builder.input(name, item) for name, item in types.items()]
    for port, argument in zip(graph.inputs, arguments, strict=True):
        set_type(port, argument.type)
    inline(model, [function for function in model.functions.values() if function.domain != DOMAIN])
    read(model, opset=_OPSET, expands_quantized=True)
    results = _Replay(builder).graph(graph, arguments)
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
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._items: dict[ir.Value, _Item] = {}

    def graph(
        self, graph: ir.Graph, arguments: Sequence[Value | None], prefix: str = ""
    ) -> list[Value]:
        self._run(graph, arguments, prefix)
        return [self._tensor(output) for output in graph.outputs]

    def _run(self, graph: ir.Graph, arguments: Sequence[_Item | None], prefix: str = "") -> None:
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

    def _item(self, value: ir.Value) -> _Item:
        if value not in self._items:
            if (tensor := stored_tensor(value)) is None:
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
        opset = node.version or _OPSET
        if node.domain not in ("", DOMAIN):
            return self._copy(node)
        if node.op_type == "Constant":
            return [self._item(node.outputs[0])]
        if "Sequence" in node.op_type and (item := self._on_sequence(node)) is not None:
            return [item]
        if node.op_type == "Loop" and (items := self._loop_on_sequences(node)):
            return items
        inputs = self._inputs(node)
        given = [x for x in inputs if x is not None]
        if not all(x.is_tensor for x in given) or node.op_type == "SequenceMap":
            return self._copy(node)
        if node.domain:
            return self._apply(operator_at(node), given)
        if node.op_type == "If":
            return self._if(node, given[0])
        if node.op_type == "Loop":
            return self._loop(node.attributes["body"].as_graph(), *inputs)
        if node.op_type == "Scan" and opset >= 9:
            return self._scan(node, given)
        if (results := stand_in(node, given, opset)) is not None:
            return results
        if opset != _OPSET:
            return self._expand(node, name, opset) or self._copy(node)
        attributes = attribute_values(node, _OPSET)
        stated = {key: attributes[key] for key in node.attributes}
        return self._builder.op[node.op_type](*inputs, outputs=len(node.outputs), **stated)

    def _apply(self, operator: Operator, inputs: Sequence[Value]) -> Sequence[Value]:
        """A shape rule sees no constant, such as a transform's length, but a body does."""
        results = self._builder.apply(operator, inputs)
        if operator.has_body and _are_fixed(inputs) and not _are_fixed(results):
            with control_flow.trial(self._builder), suppress(FerryError):
                for y, model in zip(results, operator.body(inputs), strict=False):
                    if _are_fixed([model]):
                        y.value_type = model.type
                        set_type(y.ir, model.type)
        return results

    def _copy(self, node: ir.Node) -> Sequence[Value]:
        inputs = [None if x is None else self._builder.use(x) for x in self._inputs(node)]
        copy = ir.Node(node.domain, node.op_type, inputs, num_outputs=len(node.outputs))
        copy.version = node.version or _OPSET
        return self._builder.append(copy, [type_of(x) for x in node.outputs])

    def _expand(self, node: ir.Node, name: str, opset: int) -> list[Value] | None:
        """By the function that ONNX defines the operator with, if there is one."""
        schema: Any = find_schema(node.op_type, opset)  # Its stub lacks these.
        if schema is None:
            return None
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
        function.attributes.update(default_attributes(schema))
        for step in function:
            pass_attributes(step, node, function)
        function.opset_imports.setdefault("", opset)
        respell_all(ir.Model(function.graph, ir_version=onnx.IR_VERSION), _OPSET)
        return self.graph(function.graph, inputs, name)

    def _on_sequence(self, node: ir.Node) -> _Item | None:
        op, attributes = self._builder.op, attribute_values(node, _OPSET)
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
        if not (flag.constant and never_stops(body)):

            def flagged(iteration: Value, _: Value, *state: Value) -> list[Value]:
                proceed, *results = self.graph(body, [iteration, true, *state])
                return [proceed.reshape([]), *results]

            start = [flag.reshape([]), *initial]
            return control_flow.loop(builder, flagged, start, count, lambda flag, *_: flag)[1:]

        def step(iteration: Value, *state: Value) -> list[Value]:
            return self.graph(body, [iteration, true, *state])[1:]

        return control_flow.loop(builder, step, initial, count)

    def _loop_on_sequences(self, node: ir.Node) -> Sequence[_Item] | None:
        """It is unrolled, unless the data decide when it ends."""
        if not any(isinstance(self._items.get(x), list) for x in dependencies(node)):
            return None
        builder, body = self._builder, node.attributes["body"].as_graph()
        true, defaults = builder.constant(np.True_), (np.array(np.inf), np.array(True))
        count, flag = (
            default if x is None else self._tensor(x).constant
            for x, default in zip(node.inputs, defaults, strict=False)
        )
        state, rows = [self._item(x) for x in node.inputs[2:] if x is not None], []
        for turn in itertools.count():
            if count is None or flag is None:
                return None
            if turn >= count.item() or not flag.item():
                break
            spend(true, f"trip {turn + 1}", nodes=len(body) + 1)
            self._run(body, [builder.constant(np.int64(turn)), true, *state])
            flag = self._tensor(body.outputs[0]).constant
            state = [*map(self._item, body.outputs[1 : 1 + len(state)])]
            rows.append([*map(self._tensor, body.outputs[1 + len(state) :])])
        results = [*state, *control_flow.stacks(rows)]
        return results if len(results) >= len(node.outputs) else None

    def _scan(self, node: ir.Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op, body = self._builder.op, node.attributes["body"].as_graph()
        settings = attribute_values(node, _OPSET)
        carried = len(inputs) - settings["num_scan_inputs"]

        def course(side: str, index: int, rank: int) -> tuple[Perm, slice]:
            """What brings the scanned axis to the front, and the direction along that."""
            axis, backwards = (
                (settings.get(f"scan_{side}_{key}") or [0] * (index + 1))[index]
                for key in ("axes", "directions")
            )
            order = (axis % rank, *(n for n in range(rank) if n != axis % rank))
            return order, slice(None, None, -1 if backwards else 1)

        scanned = []
        for index, x in enumerate(inputs[carried:]):
            order, direction = course("input", index, x.ndim)
            scanned.append(transposed(x, order)[direction])

        def step(iteration: Value, *state: Value) -> list[Value]:
            return self.graph(body, [*state, *(op.Gather(x, iteration) for x in scanned)])

        count = op.Shape(scanned[-1], end=1)
        results = [*control_flow.loop(self._builder, step, inputs[:carried], count)]
        for index, y in enumerate(results[carried:]):
            order, direction = course("output", index, y.ndim)
            results[carried + index] = transposed(y[direction], inverse(order))
        return results


def _are_fixed(values: Sequence[Value]) -> bool:
    return all(static(x.type.shape) is not None for x in values)


def _split(
    x: Value, sizes: Array | None, by_default: bool, attributes: Mapping[str, Any]
) -> list[Value] | None:
    op, axis = x.builder.op, attributes["axis"]
    if sizes is None or x.type.shape is None or not isinstance(size := x.shape[axis], int):
        return None
    if not sizes.ndim:
        spend(x, "parts", nodes=size // max(sizes.item(), 1))
        sizes = np.diff([*range(0, size, sizes.item()), size])
    parts = op.Split(x, sizes.astype(np.int64), axis=axis, outputs=len(sizes))
    drops_axis = by_default and not attributes["keepdims"]
    return [op.Squeeze(part, [axis]) if drops_axis else part for part in parts]
