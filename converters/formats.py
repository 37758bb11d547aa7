"""From a source file, of whichever dialect, to an ONNX model."""

import importlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_ferry.converters.bundles import chosen_model, members_of
from onnx_ferry.converters.driver import Dialect, build_graph, finish_model
from onnx_ferry.converters.editing import edited
from onnx_ferry.converters.options import DEFAULT_OPTIONS, ConversionOptions, InputShapes
from onnx_ferry.converters.sniffing import format_of, is_bundle, model_file, read_file
from onnx_ferry.converters.source import SourceModel
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.origins import noting_origins
from onnx_ferry.graphs.files.packing import pack
from onnx_ferry.graphs.files.suffixes import ONNX


def convert(
    source: str | os.PathLike[str],
    input_shapes: InputShapes | None = None,
    *,
    outputs: Iterable[str] | None = None,
    channels_first: Iterable[str] = (),
    opset: int | None = None,
    signature: str | None = None,
    member: str | None = None,
    qdq: bool = False,
) -> onnx.ModelProto:
    """Convert a TensorFlow Lite, TOSA, MindSpore Lite or TensorFlow.js model to ONNX.

    `source` is a `.tflite`, `.tosa` or `.ms` file, a bundle of those such as MediaPipe's `.task`,
    a `model.json` or the folder that holds one.

    - `input_shapes` replaces the shapes that it declares for some inputs, by name.
    - `outputs` names the tensors that become the outputs. What they don't need is dropped.
    - `channels_first` names the NHWC inputs and outputs that become NCHW.
    - `opset` is the version of the standard operators, from 13 up; by default 21.
    - `signature` picks one of a TensorFlow Lite model's signatures.
    - `member` picks one of a bundle's models.
    - `qdq` writes a quantized `.tflite` or `.ms` model as QuantizeLinear and DequantizeLinear pairs
      around float layers, which is close but not exact.
    """
    options = ConversionOptions(
        input_shapes=input_shapes or {},
        outputs=None if outputs is None else as_names("outputs", outputs),
        channels_first=as_names("channels_first", channels_first),
        opset=opset,
        signature=signature,
        member=member,
        qdq=qdq,
    )
    return ir.to_proto(convert_file(Path(source), options)[0])


def convert_file(
    path: Path, options: ConversionOptions = DEFAULT_OPTIONS
) -> tuple[ir.Model, list[Path]]:
    """The converted model, and every file that was read for it."""
    with located(path), noting_origins():
        dialect, source = read_source(path, options)
        model = finish_model(build_graph(dialect, source, options), options)
        if not options.qdq:  # Tools that take those pairs look for an initializer behind them.
            pack(model)
    return model, [model_file(path), *source.weight_files]


def read_source(path: Path, options: ConversionOptions) -> tuple[Dialect, SourceModel]:
    """The file's dialect, and its model with the input shapes and outputs of `options`."""
    return parse_source(read_file(path), path, options)  # Just once, since it may be a pipe.


def parse_source(
    data: bytes, path: Path, options: ConversionOptions
) -> tuple[Dialect, SourceModel]:
    """`read_source`, for contents that are read already."""
    if is_bundle(data):
        member = chosen_model(members_of(data), options.member)
        data = member.read()
        with located(f"member {member.name!r}"):
            return parse_source(data, path, replace(options, member=None))
    if options.member is not None:
        raise FerryError("--member (member=) applies to a bundle, and this file is none")
    name = format_of(data)
    if name == ONNX and not path.is_file():
        raise FerryError("this is an ONNX model, which is read from a file and not from a pipe")
    if name == ONNX:
        raise FerryError(
            "this is an ONNX model already; `optimize` and `lower` take those, "
            "and `convert` writes them as TOSA or TensorFlow Lite"
        )
    dialect: Dialect = importlib.import_module(f"{__package__}.{name}.dialect").DIALECT
    source = edited(dialect.read(data, model_file(path)), options)
    dialect = dialect.variants.get(type(source), dialect)
    if options.qdq:
        if dialect.as_qdq is None:
            raise FerryError(f"qdq applies to .tflite and .ms models, not to {dialect.name}")
        source = replace(source, graph=dialect.as_qdq(source.graph))
    return dialect, source


def as_names(argument: str, given: Iterable[str]) -> list[str]:
    """A lone string is one name, not its letters."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise FerryError(f"{argument} takes names, got {given!r}")
    return names
