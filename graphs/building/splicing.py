"""Moving the nodes of a finished graph into one that is being built."""

import hashlib
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.rewriting.inspection import (
    all_graphs,
    all_nodes,
    all_values,
    own_values,
    stored_tensor,
    type_of,
)
from onnx_ferry.graphs.types.tensor_type import STRING, Array
from onnx_ferry.graphs.value import Value


def splice(
    builder: Builder, model: ir.Model, arguments: Mapping[ir.Value, Value], name: str
) -> tuple[Value, ...]:
    """The outputs of a typed model without functions, which is used up, for its inputs' values.

    Its nodes, values and symbolic sizes get names that begin with `name`.
    """
    graph, prefix = model.graph, builder.fresh_prefix(name)
    _rename(builder, model, prefix, {size for x in arguments.values() for size in _sizes(x.ir)})
    known = {**_take_constants(builder, model, arguments, prefix), **arguments}
    results = list(graph.outputs)
    graph.outputs.clear()
    for old, new in known.items():
        if old.uses():
            old.replace_all_uses_with(builder.use(new))
    graph.remove(nodes := list(graph))
    for node in nodes:
        known |= {y.ir: y for y in builder.add_named(node, [*map(type_of, node.outputs)])}
    return tuple(known[y] for y in results)


def _sizes(value: ir.Value) -> list[int | str | None]:
    return [x if isinstance(x, int) else x.value for x in value.shape or ()]


def _rename(builder: Builder, model: ir.Model, prefix: str, callers_sizes: set[object]) -> None:
    for node in all_nodes(model.graph):
        node.name = builder.fresh_name(prefix + (node.name or node.op_type))
    for value in all_values(model):
        if stored_tensor(value) is None:
            value.name = builder.fresh_name(f"{prefix}{value.name}")
        if type(value.type) is not ir.TensorType:
            value.shape = None  # That of a sequence's elements is only what the file says.
        elif value.shape is not None:
            own = {x for x in _sizes(value) if isinstance(x, str)} - callers_sizes
            value.shape = ir.Shape([f"{prefix}{x}" if x in own else x for x in _sizes(value)])


def _take_constants(
    builder: Builder, model: ir.Model, arguments: Mapping[ir.Value, Value], prefix: str
) -> dict[ir.Value, Value]:
    """Those of bodies too. Each is stored once, however many calls or models hold it."""
    constants = {}
    for graph in all_graphs(model):
        for index, y in enumerate(graph.outputs if graph is not model.graph else ()):
            if stored_tensor(y) is not None:  # A body must give values of its own.
                name = builder.fresh_name(f"{prefix}{y.name}/copy")
                copy = ir.val(name, type=y.type, shape=y.shape)
                graph.append(ir.node("Identity", [y], outputs=[copy], name=name))
                graph.outputs[index] = copy
        for value in own_values(graph):
            if value in arguments or (tensor := stored_tensor(value)) is None:
                continue
            array = _contents(tensor)
            data = repr(array.tolist()).encode() if array.dtype == STRING else array.tobytes()
            key = array.dtype, array.shape, hashlib.sha256(data).digest()
            if key not in builder.weights:
                builder.weights[key] = builder.constant(array, f"{prefix}{value.name}")
            constants[value] = builder.weights[key]
            if node := value.producer():
                graph.remove(node)
            else:
                del graph.initializers[value.name or ""]
        for node in graph:  # Or one small attribute would keep the whole file in memory.
            for item in [x for x in node.attributes.values() if x.type is ir.AttributeType.TENSOR]:
                if (array := _contents(item.value)).dtype != STRING:
                    node.attributes.add(ir.AttrTensor(item.name, ir.Tensor(array)))
    return constants


def _contents(tensor: ir.TensorProtocol) -> Array:
    if isinstance(tensor, ir.ExternalTensor):
        raise FerryError(f"the data of {tensor.name!r} is in a file; give the model by its path")
    if isinstance(tensor, ir.StringTensor):
        return np.array(list(tensor.string_data()), STRING).reshape(tensor.shape.numpy())
    return tensor.numpy()
