"""From a source file, of whichever dialect, to an ONNX model."""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_ferry.converters.driver import Dialect, lower_model
from onnx_ferry.converters.sniffing import ONNX, file_format, model_file, read_file
from onnx_ferry.converters.source import SourceModel
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import Dim, as_shape, show_shape

InputShapes = Mapping[str, Sequence[Dim]]


def convert(
    source: str | os.PathLike[str], *, input_shapes: InputShapes | None = None
) -> onnx.ModelProto:
    """Convert a TOSA, MindSpore Lite or TensorFlow.js model to ONNX.

    `source` is a `.tosa` or `.ms` file, a `model.json` or the folder that holds one.
    `input_shapes` replaces the shapes that it declares for some inputs, by name.
    """
    return ir.to_proto(convert_file(Path(source), input_shapes)[0])


def convert_file(
    path: Path, input_shapes: InputShapes | None = None
) -> tuple[ir.Model, list[Path]]:
    """The converted model, and every file that was read for it."""
    with located(path):
        dialect, source = read_source(path)
        model = lower_model(dialect, _with_input_shapes(source, input_shapes or {}))
    return model, [model_file(path), *source.weight_files]


def read_source(path: Path) -> tuple[Dialect, SourceModel]:
    name = file_format(path)
    if name == ONNX:
        raise FerryError("this is an ONNX model already; `optimize` and `lower` take those")
    dialect: Dialect = importlib.import_module(f"{__package__}.{name}.dialect").DIALECT
    return dialect, dialect.read(read_file(path), model_file(path))


def _with_input_shapes(source: SourceModel, shapes: InputShapes) -> SourceModel:
    keys, tensors = dict(source.graph.inputs), dict(source.graph.tensors)
    for name, dims in shapes.items():
        if keys.get(name) not in tensors:
            raise FerryError(f"no input is called {name!r}; the inputs are {list(keys)}")
        tensor, shape = tensors[keys[name]], as_shape(dims)
        if tensor.shape and len(tensor.shape) != len(shape):
            raise FerryError(
                f"input {name!r} has rank {len(tensor.shape)}, unlike {show_shape(shape)}"
            )
        tensors[keys[name]] = replace(tensor, shape=shape)
    return replace(source, graph=replace(source.graph, tensors=tensors))
