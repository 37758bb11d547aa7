"""Map types, such as a ZipMap gives. onnx_ir has none, so in memory each is an opaque type."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import onnx
import onnx_ir as ir

from onnx_ferry.graphs.files.protos import all_graphs, read_model

_DISGUISE: Final = "onnx_ferry.map"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """`proto`, which is given away, as a graph in memory."""
    for item in _innermost_types(proto):
        if item.HasField("map_type"):
            name = item.map_type.SerializeToString().hex()
            item.opaque_type.domain, item.opaque_type.name = _DISGUISE, name
    return ir.from_proto(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    _restore_maps(proto)
    return proto


def restore_maps_in_file(path: Path, model: ir.Model) -> None:
    """Finish the file to which onnx_ir has saved `model`."""
    if _has_maps(model):
        proto = read_model(path)
        _restore_maps(proto)
        path.write_bytes(proto.SerializeToString())


def _restore_maps(proto: onnx.ModelProto) -> None:
    for item in _innermost_types(proto):
        if item.opaque_type.domain == _DISGUISE:
            contents = bytes.fromhex(item.opaque_type.name)
            item.map_type.ParseFromString(contents)


def _has_maps(model: ir.Model) -> bool:
    for graph in model.graphs():
        for value in (*graph.inputs, *(x for node in graph for x in node.outputs)):
            item: object = value.type
            while isinstance(item, (ir.SequenceType, ir.OptionalType)):
                item = item.elem_type
            if isinstance(item, ir.OpaqueType) and item.domain == _DISGUISE:
                return True
    return False


def _innermost_types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.output, *graph.value_info):
            item = value.type
            while (kind := item.WhichOneof("value")) in ("sequence_type", "optional_type"):
                item = getattr(item, kind).elem_type
            yield item
