"""The typed graph of any model that we read, for a target other than ONNX."""

import os
import reprlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

import onnx
import onnx_ir as ir
from onnx_ir.passes import PassError, common

from onnx_ferry.converters.driver import Dialect, build_graph
from onnx_ferry.converters.editing import edited
from onnx_ferry.converters.formats import read_source
from onnx_ferry.converters.onnx.specialising import specialise
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.sniffing import is_onnx, model_file
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.loading import ModelSource, load_model, refusing_invalid_models
from onnx_ferry.graphs.files.saving import external_files
from onnx_ferry.graphs.files.versions import ir_version_for
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY
from onnx_ferry.graphs.state import next_name
from onnx_ferry.graphs.types.tensor_type import Array, as_shape
from onnx_ferry.passes.migrations import MIGRATIONS

SOURCE_KEY: Final = "source"
"""In a model's `meta`: what a reader gave for it, unless it was ONNX."""
State: TypeAlias = Mapping[str | None, Array]
"""What each input holds at first, if the output `<name>_next` sets it for the next run."""


@dataclass(frozen=True)
class Middle:
    model: ir.Model
    """Every value has its type, and no pass has run."""
    state: State
    files: list[Path]
    """All that were read."""


class Target(NamedTuple):
    """A format that we write."""

    write: Callable[[ir.Model, State], bytes]
    fixes_sizes: bool
    """Whether it has no symbolic sizes."""
    own_dialect: Dialect | None = None
    """How it reads a source that is in its own format."""


class WrittenFile(NamedTuple):
    data: bytes
    warnings: list[str]
    sources: list[Path]
    """Every file that was read for it."""

    def warned(self) -> bytes:
        """The data, once the caller of a public function has had the warnings."""
        for text in self.warnings:
            warnings.warn(text, stacklevel=3)
        return self.data


def write_file(source: ModelSource, options: ConversionOptions, target: Target) -> WrittenFile:
    middle = read_middle(source, options, target.fixes_sizes, target.own_dialect)
    with located(source if isinstance(source, (str, os.PathLike)) else "the model"):
        try:
            data = target.write(middle.model, middle.state)
        except PassError as error:
            cause: BaseException = error
            while isinstance(cause, PassError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise FerryError(f"could not be written, by a fault of ours: {cause!r}") from cause
    return WrittenFile(
        data, list(dict.fromkeys(middle.model.meta.get(WARNINGS_KEY, ()))), middle.files
    )


def read_middle(
    source: ModelSource,
    options: ConversionOptions,
    fixes_sizes: bool = True,
    own_dialect: Dialect | None = None,
) -> Middle:
    if isinstance(source, (str, os.PathLike)):
        path = Path(source)
        with located(path):
            if not is_onnx(path):
                dialect, read = read_source(path, options)
                if own_dialect and own_dialect.name == dialect.name and not options.qdq:
                    dialect = own_dialect
                if fixes_sizes and not options.input_shapes:
                    read = edited(read, ConversionOptions(input_shapes=_stored_batches(read.graph)))
                typed = build_graph(dialect, read, options, unrolls=fixes_sizes)
                files = [model_file(path), *read.weight_files]
                middle = _middle(typed.builder.graph, typed.defaults, files)
                middle.model.meta[SOURCE_KEY] = read
                return middle
    if replace(options, input_shapes={}) != ConversionOptions():
        raise FerryError("of the options, an ONNX model takes only the shapes of its inputs")
    model = load_model(source)
    files = [] if isinstance(source, onnx.ModelProto) else [path, *external_files(model)]
    shapes = {name: as_shape(shape) for name, shape in options.input_shapes.items()}
    # Before version 4 of the format, every constant had to be an input.
    ports = model.graph.inputs if model.ir_version >= 4 else []
    optional = [x.name for x in ports if x.const_value is not None]
    with located(files[0] if files else "the model"), refusing_invalid_models():
        builder, state = specialise(model, shapes)
    middle = _middle(builder.graph, state, files)
    MIGRATIONS(middle.model)
    if fixed := [name for name in optional if name not in state]:
        text = f"inputs that have defaults are now constants: {reprlib.repr(fixed)}"
        middle.model.meta[WARNINGS_KEY] = [text]
    return middle


def _stored_batches(graph: SourceGraph) -> InputShapes:
    """The shapes that the source's runtime starts with, where only the batch is free."""
    tensors = {name: graph.tensor(key) for name, key in graph.inputs}
    return {
        name: x.stored_shape
        for name, x in tensors.items()
        if x.stored_shape and x.shape and x.shape[1:] == x.stored_shape[1:]
    }


def _middle(graph: ir.Graph, defaults: Mapping[str | None, Array], files: list[Path]) -> Middle:
    model = ir.Model(graph, ir_version=ir_version_for(graph.opset_imports[""]))
    common.RemoveUnusedNodesPass()(model)
    updated = {y.name for y in graph.outputs}
    return Middle(model, {k: v for k, v in defaults.items() if next_name(k) in updated}, files)
