"""onnx's type inference, for a model that someone else wrote.

The sizes that it finds can be untrue, as after a pool with `ceil_mode`, and onnxruntime trusts
whatever a model states. So they may guide a choice, but only types and ranks are written down.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import onnx

from onnx_ferry.graphs.files.protos import OVERRIDABLE_IR_VERSION, all_graphs, all_nodes, copy_model
from onnx_ferry.graphs.operator import known_operator
from onnx_ferry.graphs.types.tensor_type import TensorType

_MAX_READ_ELEMENTS = 1024  # Shape rules read sizes, axes and pads, never weights.
_ODD_SIZE = 33 * 32  # It halves often, and no model is likely to state it.


def inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` that is good for its stamps alone. It has the same nodes in each graph."""
    return _inferred_from(copy_model(model))


def has_outdated_sizes(model: onnx.ModelProto) -> bool:
    """Whether a stated size doesn't follow from the inputs, as after someone has changed those."""
    stamps = (*model.graph.value_info, *model.graph.output)
    stated = {value.name: sizes for value in stamps if any(sizes := _sizes(value))}
    if not stated:
        return False
    model = copy_model(model)
    model.graph.ClearField("value_info")
    model.graph.ClearField("output")
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value <= 0:
                dim.dim_value = _ODD_SIZE
    return any(
        size and found and size != found
        for value in _inferred_from(model).graph.value_info
        for size, found in zip(stated.get(value.name, ()), _sizes(value), strict=False)
    )


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    """0 for those that are not fixed."""
    return [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim]


def _inferred_from(model: onnx.ModelProto) -> onnx.ModelProto:
    """This changes `model`."""
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value < 0:  # Exporters mean "unknown", and onnx would multiply it.
                    dim.ClearField("dim_value")
    for node in all_nodes(model.graph.node):
        if operator := known_operator(node.domain, node.op_type):
            node.op_type, node.overload = operator.op_type, ""
    graph, inputs = model.graph, {value.name for value in model.graph.input}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        if tensor.name in inputs:
            if model.ir_version >= OVERRIDABLE_IR_VERSION:  # A default, not a constant.
                del graph.initializer[index]
        elif math.prod(tensor.dims) > _MAX_READ_ELEMENTS:
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(value)
            del graph.initializer[index]
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return onnx.shape_inference.infer_shapes(model)
    return model  # Whoever needs a type says which.


def tensor_stamps(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorType]]:
    """The tensors whose element type `graph` states, inputs last."""
    for value in (*graph.value_info, *graph.output, *graph.input):
        if value.type.tensor_type.elem_type:
            yield value.name, TensorType.from_proto(value.type)


def without_sizes(tensor_type: TensorType) -> TensorType:
    shape = tensor_type.shape
    return TensorType(tensor_type.dtype, None if shape is None else (None,) * len(shape))


def add_missing_stamps(model: onnx.ModelProto) -> None:
    """State the element type and rank of each tensor of which `model` says nothing."""
    for graph, twin in zip(all_graphs(model), all_graphs(inferred(model)), strict=True):
        stated = {name for name, _ in tensor_stamps(graph)} | {x.name for x in graph.initializer}
        values = {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        for name, found in dict(tensor_stamps(twin)).items():
            if name not in stated:
                value = values.get(name) or graph.value_info.add(name=name)
                value.type.CopyFrom(without_sizes(found).to_proto())
