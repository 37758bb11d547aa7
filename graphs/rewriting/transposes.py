"""Cancelling the transposes between layers."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.commuting import adapt
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import is_named, permutation_of
from onnx_ferry.graphs.rewriting.layouts import LayoutPlan, Root, View
from onnx_ferry.graphs.rewriting.scopes import Scope, scopes_of
from onnx_ferry.graphs.types.permutations import Perm, between, inverse, moves_data, permuted
from onnx_ferry.graphs.types.quantization import QUANTIZATION_KEY
from onnx_ferry.graphs.types.tensor_type import Shape, static
from onnx_ferry.graphs.value import Value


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
        for scope in scopes_of(model):
            if any(permutation_of(node) is not None for node in scope.graph):
                cancel_transposes(scope)
        return ir.passes.PassResult(model, modified=True)


def cancel_transposes(scope: Scope, sources: Iterable[ir.Node] = ()) -> None:
    """In one graph. Where it costs no more, a transpose goes as far from `sources` as it can."""
    plan = LayoutPlan(scope.graph)
    plan.sink(sources)
    plan.improve()
    scope.editor.forget()
    _Rewrite(scope.editor, scope.graphs, plan).run()
    scope.editor.forget()


class _Rewrite:
    """Carries out a plan: every reader gets its root in the order that it wants."""

    def __init__(self, editor: Editor, scopes: Sequence[ir.Graph], plan: LayoutPlan) -> None:
        self._editor, self._scopes, self._graph, self._plan = editor, scopes, scopes[-1], plan
        self._names = {
            view: value.name for value, view in reversed(plan.views.items()) if is_named(value)
        }
        self._stems = {root: name for (root, _), name in self._names.items()}
        self._found = {plan.views[node.outputs[0]]: node for node in reversed(plan.transposes)}
        self._made: dict[View, ir.Value] = {}
        self._quantizations = {
            root: record.transposed(inverse(order))
            for value, (root, order) in reversed(plan.views.items())
            if (record := value.meta.get(QUANTIZATION_KEY))
        }

    def run(self) -> None:
        editor, graph, plan = self._editor, self._graph, self._plan
        outputs = [(value, value.name, value.shape, dict(value.meta)) for value in graph.outputs]
        for root in dict.fromkeys(root for root, _ in plan.views.values()):
            self._retype(root)
        anchor = None
        for node in plan.readers:
            if node.graph is graph:  # The nodes of a body follow the node that holds it.
                anchor = node
            with editor.before(anchor, self._scopes):
                self._rewire(node)
        graph.outputs.clear()
        given: dict[str | None, ir.Value] = {}  # A model may list an output twice.
        for value, name, shape, meta in outputs:
            if name in given:
                graph.outputs.append(given[name])
                continue
            with editor.before(None, self._scopes):
                result = self._value(plan.view(value))
                if result.is_graph_output() or not (result is value or self._is_computed(result)):
                    result = editor.copy(editor.lookup(result)).ir
            result.name, result.shape = name, shape
            result.meta.update(meta)
            graph.outputs.append(given.setdefault(name, result))
        for node in reversed(plan.transposes):
            if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
                graph.remove(node, safe=True)

    def _is_computed(self, value: ir.Value) -> bool:
        return value.producer() is not None and value.graph is self._graph

    def _retype(self, root: Root) -> None:
        value, view = root.value, View(root, root.stored)
        self._keep(view, value)
        if root.stored:
            value.shape = ir.Shape(permuted(root.shape, root.stored) or ())
        elif not self._is_computed(value):
            return
        if view in self._names:
            value.name = self._names[view]
        elif root.stored or root in self._stems:
            stem = self._stems.get(root, value.name)
            value.name = self._editor.fresh_name(f"{stem}/transposed")

    def _rewire(self, node: ir.Node) -> None:
        for index, value in enumerate(node.inputs):
            if value is not None:
                node.replace_input_with(index, self._value(self._plan.wants(node, index)))
        if layout := self._plan.layouts.get(node):
            adapt(node, self._plan.commutations[node], layout, self._editor)

    def _value(self, view: View) -> ir.Value:
        if view not in self._made:
            self._keep(view, self._make(view))
        return self._made[view]

    def _keep(self, view: View, value: ir.Value) -> None:
        self._made[view] = value
        if record := self._quantizations.get(view.root):
            value.meta[QUANTIZATION_KEY] = record.transposed(view.order)

    def _make(self, view: View) -> ir.Value:
        root, order = view
        shape, step = permuted(root.shape, root.stored), between(root.stored, order)
        if not step:
            return root.value
        editor = self._editor
        if root.constant is not None:
            array = root.constant.numpy()
            array = array.reshape((1,) * (len(step) - array.ndim) + array.shape).transpose(step)
            array.flags.writeable = False  # Spares a copy.
            return editor.use(editor.constant(array, f"{root.value.name}/transposed"))
        found = self._found.get(view)
        untouched = found is not None and not root.stored and found.inputs[0] is root.value
        if found and untouched and (OPERATOR_KEY in found.meta or moves_data(shape, step)):
            editor.place(found)
            return found.outputs[0]
        x = editor.refine(editor.lookup(root.value), shape)
        with editor.named(root.value.name or ""):
            y = (
                _transposed(x, step, root.operator)
                if moves_data(shape, step)
                else _reshaped(x, step)
            )
        y.ir.name = self._names.get(view, y.ir.name)
        return editor.use(y)


def _transposed(x: Value, perm: Perm, custom: Operator | None) -> Value:
    builder = x.builder
    if added := range(len(perm) - x.ndim):
        x = builder.op.Unsqueeze(x, added)
    if custom is None:
        return builder.op.Transpose(x, perm=perm)
    return builder.apply(custom.with_permutation(perm), [x])[0]


def _reshaped(x: Value, perm: Perm) -> Value:
    op, target = x.builder.op, permuted(x.shape, perm) or ()
    if (sizes := static(target)) is not None:
        return x.reshape(sizes)
    return op.Unsqueeze(
        op.Squeeze(x, _unit_axes(x.shape)) if 1 in x.shape else x, _unit_axes(target)
    )


def _unit_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim == 1]
