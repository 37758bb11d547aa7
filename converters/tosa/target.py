"""From any model that we read to a TOSA flatbuffer."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.tosa.writer import write
from onnx_ferry.errors import located
from onnx_ferry.graphs.files.loading import ModelSource


class TosaFile(NamedTuple):
    data: bytes
    warnings: list[str]
    sources: list[Path]
    """Every file that was read for it."""


def to_tosa(source: ModelSource, input_shapes: InputShapes | None = None) -> bytes:
    """The contents of a TOSA 1.0 file that computes what `source` does.

    `source` is an ONNX ModelProto, or any model file that we read. `input_shapes` gives the
    shapes of inputs by name; TOSA needs every size. A QDQ model becomes one of integers.

    A `UserWarning` names each node that stays float between quantized ones or can't keep its
    rounding, and each input or output whose type TOSA lacks.
    """
    result = tosa_file(source, ConversionOptions(input_shapes=input_shapes or {}))
    for text in result.warnings:
        warnings.warn(text, stacklevel=2)
    return result.data


def tosa_file(source: ModelSource, options: ConversionOptions) -> TosaFile:
    middle = read_middle(source, options)
    with located(source if isinstance(source, (str, os.PathLike)) else "the model"):
        return TosaFile(*write(middle.model, middle.state), middle.files)
