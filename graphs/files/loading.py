"""A caller's ONNX model as a graph in memory that we may change."""

import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.external_data import read_data, resolve_locations
from onnx_ferry.graphs.files.maps import from_proto
from onnx_ferry.graphs.files.protos import copy_model, read_model

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]


@contextmanager
def refusing_invalid_models() -> Iterator[None]:
    """onnx_ir checks little up front, and reports a broken model by whatever it trips over."""
    try:
        yield
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = textwrap.shorten(str(cause), 300)
        raise FerryError(f"not a valid ONNX model: {reason}") from error


def load_proto(source: ModelSource) -> onnx.ModelProto:
    """A copy of the model, or the file's contents without their external data."""
    if not isinstance(source, (str, os.PathLike)):
        return copy_model(source)
    with located(source):
        return read_model(source)


def with_weights(result: onnx.ModelProto, source: ModelSource) -> onnx.ModelProto:
    """`result`, which was made of `load_proto(source)`, with the external data of that file.

    Locations are relative, so in another folder they would name the weights of another model.
    """
    if not isinstance(source, onnx.ModelProto):
        with located(source):
            read_data(result, resolve_locations(result, source))
    return result


@refusing_invalid_models()
def load_model(source: ModelSource) -> ir.Model:
    """A model of our own. External data stays on disk, and is read only if the model is saved.

    A file's links are followed; to keep the locations as they are written, pass its `load_proto`.
    """
    proto = load_proto(source)
    if not proto.graph.output:
        raise FerryError("not a valid ONNX model: it has no outputs")
    if proto.graph.sparse_initializer or proto.training_info:  # onnx_ir would drop them.
        raise FerryError("models with sparse initializers or training_info are not supported")
    folder = None
    if not isinstance(source, onnx.ModelProto):
        with located(source):
            folder = resolve_locations(proto, source)
    model = from_proto(proto)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    passes.TopologicalSortPass()(model)  # onnxruntime takes nodes in any order.
    for value in (x for node in model.graph.all_nodes() for x in node.inputs):
        if value is not None and value.graph is None:
            raise FerryError(f"not a valid ONNX model: nothing gives the tensor {value.name!r}")
    if folder:
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            ir.external_data.set_base_dir(graph, folder)
    for value in (x for graph in model.graphs() for x in graph.initializers.values()):
        if isinstance(value.const_value, ir.serde.TensorProtoTensor):
            del value.const_value.raw.metadata_props[:]  # onnx_ir has a copy, and would save both.
    return model
