"""What onnx_ir lacks, in a form that it keeps.

In memory a map type, such as a ZipMap gives, is an opaque type, and a sparse initializer a node.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.protos import all_graphs, read_model

_DISGUISE: Final = "onnx_ferry.disguised"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """`proto`, which is given away, as a graph in memory."""
    graphs = all_graphs(proto)
    for item in _innermost_types(graphs):
        if item.HasField("map_type"):
            name = item.map_type.SerializeToString().hex()
            item.opaque_type.domain, item.opaque_type.name = _DISGUISE, name
    for graph in graphs:
        inputs = {value.name: value for value in graph.input}
        for value in (x for x in graph.output if x.name in inputs):
            value.type.CopyFrom(inputs[value.name].type)  # onnx_ir keeps the output's for both.
        for sparse in graph.sparse_initializer:
            if onnx.TensorProto.EXTERNAL in (
                sparse.values.data_location,
                sparse.indices.data_location,
            ):
                raise FerryError("sparse initializers with external data are not supported")
            outputs, contents = [sparse.values.name], sparse.SerializeToString().hex()
            node = onnx.helper.make_node("Sparse", [], outputs, domain=_DISGUISE, proto=contents)
            graph.node.insert(0, node)
    return ir.from_proto(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    _restore(proto)
    return proto


def restore_in_file(path: Path, model: ir.Model) -> None:
    """Finish the file to which onnx_ir has saved `model`."""
    if _has_disguises(model):
        proto = read_model(path)
        _restore(proto)
        path.write_bytes(proto.SerializeToString())


def _restore(proto: onnx.ModelProto) -> None:
    graphs = all_graphs(proto)
    for item in _innermost_types(graphs):
        if item.opaque_type.domain == _DISGUISE:
            contents = bytes.fromhex(item.opaque_type.name)
            item.map_type.ParseFromString(contents)
    for graph in graphs:
        for node in [node for node in graph.node if node.domain == _DISGUISE]:
            sparse = graph.sparse_initializer.add()
            sparse.ParseFromString(bytes.fromhex(node.attribute[0].s.decode()))
            sparse.values.name = node.output[0]
            graph.node.remove(node)
    for entry in [entry for entry in proto.opset_import if entry.domain == _DISGUISE]:
        proto.opset_import.remove(entry)


def _has_disguises(model: ir.Model) -> bool:
    for graph in model.graphs():
        if any(node.domain == _DISGUISE for node in graph):
            return True
        for value in (*graph.inputs, *(x for node in graph for x in node.outputs)):
            item: object = value.type
            while isinstance(item, (ir.SequenceType, ir.OptionalType)):
                item = item.elem_type
            if isinstance(item, ir.OpaqueType) and item.domain == _DISGUISE:
                return True
    return False


def _innermost_types(graphs: list[onnx.GraphProto]) -> Iterator[onnx.TypeProto]:
    for graph in graphs:
        for value in (*graph.input, *graph.output, *graph.value_info):
            item = value.type
            while (kind := item.WhichOneof("value")) in ("sequence_type", "optional_type"):
                item = getattr(item, kind).elem_type
            yield item
