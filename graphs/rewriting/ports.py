"""Another order of axes for a model's inputs and outputs."""

from collections.abc import Collection

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.state import updates_of
from onnx_ferry.graphs.types.permutations import Perm, channels_first, inverse, permuted
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value


def put_channels_last(
    model: ir.Model, names: Collection[str], state: Collection[str | None]
) -> None:
    """Each of these ports gets a transpose, which cancels against those of the layers."""
    graph, editor = model.graph, Editor(model)
    known = [x.name or "" for x in (*graph.inputs, *graph.outputs)]
    known = [x for x in dict.fromkeys(known) if x not in state and x not in updates_of(state)]
    for name in names:
        if name not in known:
            raise FerryError(f"no input or output is called {name!r}; there are {known}")
    for ports in (graph.inputs, graph.outputs):
        for index, old in enumerate(map(editor.lookup, list(ports))):
            if (name := old.ir.name or "") in names and (
                ports is graph.inputs or old.ir.producer()
            ):
                turned = (_turned_input if ports is graph.inputs else _turned_output)(editor, old)
                old.ir.name, turned.name = editor.fresh_name(f"{name}/channels_first"), name
                ports[index] = turned


def _turned_input(editor: Editor, old: Value) -> ir.Value:
    order, port, graph = _order(old), ir.Value(name="port"), editor.graph
    set_type(port, TensorType(old.dtype, permuted(old.shape, order)))
    graph.inputs[list(graph.inputs).index(old.ir)] = port
    new = editor.lookup(port)
    new.quantization = old.quantization and old.quantization.transposed(order)
    graph.outputs[:] = [port if y is old.ir else y for y in graph.outputs]
    with editor.before(next(iter(graph), None), [graph]):
        old.ir.replace_all_uses_with(editor.op.Transpose(new, perm=inverse(order)).ir)
    return port


def _turned_output(editor: Editor, old: Value) -> ir.Value:
    with editor.before(None, [editor.graph]):
        return editor.op.Transpose(old, perm=_order(old)).ir


def _order(port: Value) -> Perm:
    if port.ndim not in (3, 4, 5):
        raise FerryError(f"channels go last at 3 to 5 axes, but {port.ir.name!r} is {port.type}")
    return inverse(channels_first(port.ndim))
