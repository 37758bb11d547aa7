"""From any model that we read to a TOSA flatbuffer."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onnx_ir.passes import PassError

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.obstacles import with_range_advice
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.tosa.writer import write
from onnx_ferry.converters.tosa.writer.elements import InputRanges
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.loading import ModelSource


class TosaFile(NamedTuple):
    data: bytes
    warnings: list[str]
    sources: list[Path]
    """Every file that was read for it."""


def to_tosa(
    source: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    integer_ports: bool = False,
    input_ranges: InputRanges | None = None,
) -> bytes:
    """The contents of a TOSA 1.0 file that computes what `source` does.

    `source` is an ONNX ModelProto, or any model file that we read. `input_shapes` gives the
    shapes of inputs by name; TOSA needs every size. A QDQ model becomes one of integers.

    `integer_ports` drops the quantizing at the model's edges. A `UserWarning` then gives each
    port's scale and zero point, or says why it stays float.

    `input_ranges` gives the least and the largest number of inputs by name, as in
    `{"mask": (0, 1)}`. A model that TOSA can't compute for all inputs is refused without them.

    A `UserWarning` names each node of a quantized model that stays float, and each input or
    output whose type TOSA lacks.
    """
    options = ConversionOptions(input_shapes=input_shapes or {})
    result = tosa_file(source, options, input_ranges or {}, integer_ports)
    for text in result.warnings:
        warnings.warn(text, stacklevel=2)
    return result.data


def tosa_file(
    source: ModelSource,
    options: ConversionOptions,
    ranges: InputRanges,
    integer_ports: bool = False,
) -> TosaFile:
    return with_range_advice(partial(_written, source, options, integer_ports), ranges)


def _written(
    source: ModelSource, options: ConversionOptions, integer_ports: bool, ranges: InputRanges
) -> TosaFile:
    middle = read_middle(source, options)
    with located(source if isinstance(source, (str, os.PathLike)) else "the model"):
        try:
            return TosaFile(*write(middle.model, middle.state, ranges, integer_ports), middle.files)
        except PassError as error:
            cause: BaseException = error
            while isinstance(cause, PassError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise FerryError(f"could not be written, by a fault of ours: {cause!r}") from cause
