"""A caller's ONNX model as a graph in memory that we may change."""

import functools
import gc
import math
import mmap
import os
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files import wire
from onnx_ferry.graphs.files.disguises import from_proto
from onnx_ferry.graphs.files.external_data import external_tensors, read_data, resolve_locations
from onnx_ferry.graphs.files.prefixes import MENDED_KEY, mend_subgraphs, restore_operators
from onnx_ferry.graphs.files.protos import copy_model, read_model
from onnx_ferry.graphs.rewriting.inspection import (
    all_graphs,
    all_initializers,
    all_nodes,
    put_in_order,
    root_graphs,
)
from onnx_ferry.graphs.types.tensor_type import Array

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]
_MOST_HOISTED = 4096
"""Elements, since they are copied."""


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


def load_model(source: ModelSource) -> ir.Model:
    """A model of our own. External data stays on disk until someone reads it.

    A file's links are followed; to keep the locations as they are written, pass its `load_proto`.
    """
    if isinstance(source, onnx.ModelProto):
        return graph_of(load_proto(source), None)
    proto = load_proto(source)
    with located(source):
        return graph_of(proto, source)


def view_model(source: bytes | str | os.PathLike[str]) -> ir.Model:
    """Likewise, for inference. Its large weights are views of the file or the bytes."""
    data, path = (source, None) if isinstance(source, bytes) else (_map_file(source), source)
    try:
        proto, arrays = wire.parse(memoryview(data))
    except (DecodeError, KeyError, ValueError):
        raise FerryError("not an ONNX model, or a damaged one") from None
    _hoist_small_constants(proto.graph)
    if len({tensor.name for tensor in proto.graph.initializer}) < len(proto.graph.initializer):
        raise FerryError("not a valid ONNX model: two initializers have one name")
    proto.ClearField("training_info")
    model = graph_of(proto, path)
    for name, array in arrays.items():
        model.graph.initializers[name].const_value = ir.Tensor(array, name=name)
    files = functools.cache(_map_file)
    for value in all_initializers(model):
        tensor = value.const_value
        if isinstance(tensor, ir.ExternalTensor) and wire.is_plain(tensor.dtype):
            value.const_value = MappedTensor(tensor, files)
    return model


def release_files(generation: int = 2) -> None:
    """Windows locks a mapped file, and a graph that views one lasts until garbage is collected."""
    if os.name == "nt":
        gc.collect(generation)


def _hoist_small_constants(graph: onnx.GraphProto) -> None:
    """As onnxruntime would. A third of an exporter's nodes are such, which each pass visits."""
    outputs = {value.name for value in graph.output}
    for index, node in reversed([*enumerate(graph.node)]):
        if node.op_type != "Constant" or node.domain or len(node.output) != 1:
            continue
        name, tensors = node.output[0], [item.t for item in node.attribute if item.name == "value"]
        if tensors and math.prod(tensors[0].dims) <= _MOST_HOISTED and name not in outputs:
            tensors[0].name = name
            graph.initializer.append(tensors[0])
            del graph.node[index]


class MappedTensor(ir.ExternalTensor):
    """It shares its file's mapping. onnx_ir's take a descriptor each, and shun hard links."""

    def __init__(self, like: ir.ExternalTensor, files: Callable[[str], mmap.mmap]) -> None:
        place = like.location, like.offset, like.length
        super().__init__(
            *place, like.dtype, shape=like.shape, name=like.name or "", base_dir=like.base_dir
        )
        self._files = files

    def numpy(self) -> Array:
        data = self._files(self.path) if self.size else b""
        flat = np.frombuffer(data, self.dtype.numpy(), self.size, self.size and (self.offset or 0))
        return flat.reshape(self.shape.numpy())

    def tobytes(self) -> bytes:
        return self.numpy().tobytes()


def _map_file(path: str | os.PathLike[str]) -> mmap.mmap:
    try:
        with Path(path).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise FerryError(f"cannot read it: {error.strerror}") from None
    except ValueError:
        raise FerryError("not an ONNX model: it is empty") from None


@refusing_invalid_models()
def graph_of(proto: onnx.ModelProto, path: str | os.PathLike[str] | None) -> ir.Model:
    """`proto` is given away. Its external data lies beside `path`, or where we can't tell."""
    if not proto.graph.output:
        raise FerryError("not a valid ONNX model: it has no outputs")
    if proto.training_info:  # onnx_ir would drop it.
        raise FerryError("models with training_info are not supported")
    folder = resolve_locations(proto, path) if path and external_tensors(proto) else None
    for entry in proto.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    is_mended = mend_subgraphs(proto)
    restore_operators(proto)
    model = from_proto(proto)
    model.meta[MENDED_KEY] = is_mended
    for graph in all_graphs(model):  # onnxruntime takes nodes in any order.
        put_in_order(graph)
    for function in model.functions.values():
        function.sort()
    for value in (x for node in all_nodes(model.graph) for x in node.inputs):
        if value is not None and value.graph is None:
            raise FerryError(f"not a valid ONNX model: nothing gives the tensor {value.name!r}")
    if folder:
        for graph in root_graphs(model):
            ir.external_data.set_base_dir(graph, folder)
    for value in all_initializers(model):
        if isinstance(value.const_value, ir.serde.TensorProtoTensor):
            del value.const_value.raw.metadata_props[:]  # onnx_ir has a copy, and would save both.
    return model
