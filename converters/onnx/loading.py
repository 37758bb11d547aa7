"""A caller's ONNX model as a graph in memory that we may change."""

import copy
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError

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
    if isinstance(source, onnx.ModelProto):
        return copy.deepcopy(source)
    if not isinstance(source, (str, os.PathLike)):
        raise FerryError(f"expected an onnx.ModelProto or a path, got {type(source).__name__}")
    try:
        return onnx.load(source, format="protobuf", load_external_data=False)
    except OSError as error:
        raise FerryError(f"cannot read {source}: {error.strerror}") from None
    except DecodeError:
        raise FerryError(f"{source} is not a valid ONNX model") from None


@refusing_invalid_models()
def load_model(source: ModelSource) -> ir.Model:
    """A model of our own. External data stays on disk, and is read only if the model is saved."""
    proto = load_proto(source)
    if not proto.graph.output:
        raise FerryError("not a valid ONNX model: it has no outputs")
    if proto.graph.sparse_initializer or proto.training_info:  # onnx_ir would drop them.
        raise FerryError("models with sparse initializers or training_info are not supported")
    model = ir.from_proto(proto)
    passes.TopologicalSortPass()(model)  # onnxruntime takes nodes in any order.
    if not isinstance(source, onnx.ModelProto):
        ir.external_data.set_base_dir(model.graph, Path(source).absolute().parent)
    for value in (x for graph in model.graphs() for x in graph.initializers.values()):
        if isinstance(value.const_value, ir.serde.TensorProtoTensor):
            del value.const_value.raw.metadata_props[:]  # onnx_ir has a copy, and would save both.
    return model
