"""Cancelling the transposes between layers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import (
    OPERATOR_KEY,
    add_initializer,
    custom_node,
    unique_name,
)
from onnx_ferry.graphs.rewriting.commuting import adapt
from onnx_ferry.graphs.rewriting.inspection import permutation_of, shape_of
from onnx_ferry.graphs.rewriting.layouts import LayoutPlan, Root, View
from onnx_ferry.graphs.types.permutations import Perm, between, broadcast, moves_data, permuted
from onnx_ferry.graphs.types.tensor_type import Array, Shape, static


class CancelTransposes(ir.passes.InPlacePass):
    """Remove transposes from a builder's model, in time linear in its size.

    - Transposes in a row merge, equal ones are shared, and those of constants are folded.
    - The nodes that `commuting` lists change their layout where that saves transposes or, with
      no more of them, bytes.
    - A transpose that moves only axes of size 1 becomes a reshape.
    - A custom transposition that meets no other stays as it is.

    A value that survives keeps its name; one that is now transposed becomes `<name>/transposed`.
    Constants that are no longer read are left for dead-code removal.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        name_uses = Counter(ir.convenience.create_value_mapping(model.graph).keys())
        for graph in list(model.graphs()):
            if any(permutation_of(node) is not None for node in graph):
                plan = LayoutPlan(graph)
                plan.improve()
                _Rewrite(graph, plan, model.graph, name_uses).run()
        return ir.passes.PassResult(model, modified=True)


class _Rewrite:
    """Carries out a plan: every reader gets its root in the order that it wants."""

    def __init__(
        self, graph: ir.Graph, plan: LayoutPlan, main: ir.Graph, name_uses: Counter[str]
    ) -> None:
        self._graph, self._plan = graph, plan
        self._main, self._name_uses = main, name_uses
        self._names = {
            view: value.name for value, view in reversed(plan.views.items()) if _is_named(value)
        }
        self._found = {plan.views[node.outputs[0]]: node for node in reversed(plan.transposes)}
        self._made: dict[View, ir.Value] = {}
        self._reader: ir.Node | None = None

    def run(self) -> None:
        graph, plan = self._graph, self._plan
        outputs = [(value, value.name, value.shape) for value in graph.outputs]
        for root in dict.fromkeys(root for root, _ in plan.views.values()):
            self._restamp(root)
        for node in plan.readers:
            self._rewire(node)
        self._reader = None
        graph.outputs.clear()
        for value, name, shape in outputs:
            result = self._value(plan.view(value))
            if result.is_graph_output() or not (result is value or self._is_computed(result)):
                result = self._add("Identity", result, shape_of(result))
            result.name, result.shape = name, shape
            graph.outputs.append(result)
        for node in reversed(plan.transposes):
            if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
                graph.remove(node, safe=True)

    def _is_computed(self, value: ir.Value) -> bool:
        return value.producer() is not None and value.graph is self._graph

    def _restamp(self, root: Root) -> None:
        value, view = root.value, View(root, root.stored)
        self._made[view] = value
        if root.stored:
            value.shape = _stamp(permuted(root.shape, root.stored))
            value.name = self._names.get(view) or self._fresh(f"{value.name}/transposed")
        elif self._is_computed(value):
            value.name = self._names.get(view, value.name)

    def _rewire(self, node: ir.Node) -> None:
        if node.graph is self._graph:  # The nodes of a body follow the node that holds it.
            self._reader = node
        for index, value in enumerate(node.inputs):
            if value is not None:
                node.replace_input_with(index, self._value(self._plan.wants(node, index)))
        if layout := self._plan.layouts.get(node):
            adapt(node, self._plan.commutations[node], layout, self._vector)

    def _value(self, view: View) -> ir.Value:
        if view not in self._made:
            self._made[view] = self._make(view)
        return self._made[view]

    def _make(self, view: View) -> ir.Value:
        root, order = view
        shape, step = permuted(root.shape, root.stored), between(root.stored, order)
        if not step:
            return root.value
        if root.constant is not None:
            array = root.constant.numpy()
            array = array.reshape((1,) * (len(step) - array.ndim) + array.shape)
            return self._constant(array.transpose(step), f"{root.value.name}/transposed")
        found = self._found.get(view)
        untouched = found is not None and not root.stored and found.inputs[0] is root.value
        if found and untouched and (OPERATOR_KEY in found.meta or moves_data(shape, step)):
            return self._place(found)
        assert shape is not None
        make = self._transposed if moves_data(shape, step) else self._reshaped
        result = make(root, shape, step)
        result.name = self._names.get(view, result.name)
        return result

    def _transposed(self, root: Root, shape: Shape, perm: Perm) -> ir.Value:
        x = root.value
        if added := range(len(perm) - len(shape)):
            x = self._add("Unsqueeze", x, broadcast(shape, len(perm)), added)
        if root.operator is None:
            return self._add("Transpose", x, permuted(shape, perm), perm=perm)
        node = custom_node(root.operator.with_permutation(perm), [x])
        return self._adopt(node, x, permuted(shape, perm))

    def _reshaped(self, root: Root, shape: Shape, perm: Perm) -> ir.Value:
        x, target = root.value, permuted(shape, perm) or ()
        if (sizes := static(target)) is not None:
            return self._add("Reshape", x, target, sizes, allowzero=1)
        if 1 in shape:
            x = self._add("Squeeze", x, tuple(dim for dim in shape if dim != 1), _unit_axes(shape))
        return self._add("Unsqueeze", x, target, _unit_axes(target))

    def _add(
        self, op_type: str, x: ir.Value, shape: Shape | None, *vectors: Sequence[int], **named: Any
    ) -> ir.Value:
        return self._adopt(ir.node(op_type, [x, *map(self._vector, vectors)], named), x, shape)

    def _adopt(self, node: ir.Node, x: ir.Value, shape: Shape | None) -> ir.Value:
        node.name = self._fresh(f"{x.name}/{node.op_type}")
        (result,) = node.outputs
        result.name, result.type, result.shape = f"{node.name}:0", x.type, _stamp(shape)
        return self._place(node)

    def _place(self, node: ir.Node) -> ir.Value:
        if self._reader is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._reader, node)
        return node.outputs[0]

    def _vector(self, numbers: Sequence[int]) -> ir.Value:
        return self._constant(np.array(numbers, np.int64), "constant")

    def _constant(self, array: Array, name: str) -> ir.Value:
        return add_initializer(self._main, array, name, self._name_uses)

    def _fresh(self, wanted: str) -> str:
        return unique_name(wanted, self._name_uses)


def _is_named(value: ir.Value) -> bool:
    """Whether someone chose its name. The builder's own are `<node>:<index>`."""
    node = value.producer()
    return node is None or value.name != f"{node.name}:{value.index()}"


def _unit_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim == 1]


def _stamp(shape: Shape | None) -> ir.Shape | None:
    return None if shape is None else ir.Shape(shape)
