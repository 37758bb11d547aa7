"""A caller's ONNX model as a graph in memory that we may change."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnx_ferry.errors import FerryError

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]


def load_model(source: ModelSource) -> ir.Model:
    """A model of our own. External data stays on disk, and is read only if the model is saved."""
    try:
        if isinstance(source, onnx.ModelProto):
            copy = onnx.ModelProto()
            copy.CopyFrom(source)  # onnx_ir writes names into the tensors that it wraps.
            model = ir.from_proto(copy)
        elif isinstance(source, (str, os.PathLike)):
            model = ir.load(Path(source).absolute(), format="protobuf")
        else:
            raise FerryError(f"expected an onnx.ModelProto or a path, got {type(source).__name__}")
    except OSError as error:
        raise FerryError(f"cannot read {source}: {error.strerror}") from None
    except (DecodeError, ir.serde.SerdeError) as error:
        raise FerryError(f"not a valid ONNX model: {error.__cause__ or error}") from None
    if not model.graph.outputs:
        raise FerryError("not a valid ONNX model: it has no outputs")
    for value in (x for graph in model.graphs() for x in graph.initializers.values()):
        if isinstance(value.const_value, ir.serde.TensorProtoTensor):
            del value.const_value.raw.metadata_props[:]  # onnx_ir has a copy, and would save both.
    return model
