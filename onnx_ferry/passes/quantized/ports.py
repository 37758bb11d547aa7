"""Integer inputs and outputs for a quantized model, as an NPU or a microcontroller takes them."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY, Editor
from onnx_ferry.graphs.rewriting.inspection import layer_name
from onnx_ferry.graphs.rewriting.qdq import RECORD_QUANTIZATION
from onnx_ferry.graphs.state import updates_of
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.ranges import ASSUMED_KEY, RANGE_KEY, Range
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType, type_name
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.edges import Edge, input_edge, output_edge
from onnx_ferry.passes.quantized.fixed import quantize


def make_ports_integer(model: ir.Model, state: Collection[str | None] = ()) -> None:
    """Drop the quantizing at the edges of a typed graph, before any other pass.

    Each such port keeps its name and place, and has its `Quantization`. The model's warnings give
    those, and name the ports that stay float. `state` names the inputs that become variables: they
    and their `_next` are no ports.
    """
    RECORD_QUANTIZATION(model)
    graph, report = model.graph, model.meta.setdefault(WARNINGS_KEY, [])
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for index, name in enumerate([x.name or "" for x in ports]):
            if name in state or (side == "output" and name in updates_of(state)):
                continue
            port = (editor := Editor(model)).lookup(ports[index])
            try:
                if port.is_tensor and port.dtype in FLOATS:
                    port = (_take_integers if side == "input" else _give_integers)(editor, port)
            except FerryError as error:
                report.append(f"{side} {name!r} stays {type_name(port.dtype)}: {error}")
            if (grid := port.quantization) is not None:
                report.append(f"{side} {name!r} is {_described(grid)}")


def _described(grid: Quantization) -> str:
    scales = ", ".join(map(str, grid.scales.astype(np.float32)))
    zeros = ", ".join(map(str, grid.zero_points))
    return f"{grid.dtype}, with scale {scales} and zero point {zeros}"


def _take_integers(editor: Editor, port: Value) -> Value:
    edge = input_edge(editor, port)
    grid = _one_grid(edge, "reads it as floats")
    values = [x.ir for x in (port, *(y for node in edge.moves for y in node.outputs))]
    if passed := [x.name for x in values if x.is_graph_output()]:
        raise FerryError(f"the output {passed[0]!r} passes its floats on")
    for x in map(editor.lookup, values):
        x.value_type = TensorType(grid.dtype, x.type.shape)
        set_type(x.ir, x.value_type)
        x.ir.meta.pop(RANGE_KEY, None)
        x.quantization = grid
    if (reals := port.ir.meta.get(ASSUMED_KEY)) is not None:  # Runtimes differ in their ties.
        low, high = quantize(np.array([reals.low, reals.high]), grid).tolist()
        port.ir.meta[ASSUMED_KEY] = Range(low - 1, high + 1)
    for found in {x.integers: x for x in edge.conversions}.values():
        last = found.nodes[-1].ir
        assert last.graph is not None
        with editor.before(last, [editor.graph, last.graph]):
            editor.replace(found.integers, found.reals)
        editor.remove_unread([])
    return port


def _give_integers(editor: Editor, port: Value) -> Value:
    edge, graph = output_edge(editor, port), editor.graph
    grid = _one_grid(edge, "computes it in floats")
    with editor.before(None, [graph]):
        y = edge.conversions[0].integers
        for node, reader in zip(edge.moves, (*edge.moves[1:], None), strict=False):
            moved = port if reader is None else reader.operands[0]
            y = node.again(y, *node.inputs[1:])[moved.ir.index() or 0]
        y = editor.refine(editor.copy(y), port.type.shape)  # Others may read it on another scale.
    y.ir.name, port.ir.name = port.ir.name, editor.fresh_name(f"{port.ir.name}/real")
    y.quantization = grid
    graph.outputs[list(graph.outputs).index(port.ir)] = y.ir
    editor.remove_unread(filter(None, [port.ir.producer()]))
    return y


def _one_grid(edge: Edge, fault: str) -> Quantization:
    for node in edge.others:
        if node.op_type in ("DequantizeLinear", "QuantizeLinear"):
            fault = "needs one constant scale, and integers of 8 or 16 bits"
        raise FerryError(f"node {layer_name(node.ir)!r} ({node.ir.op_type}) {fault}")
    grids = {x.grid for x in edge.conversions}
    if len(grids) != 1:
        raise FerryError("it is quantized in several ways" if grids else "nothing quantizes it")
    return grids.pop()
