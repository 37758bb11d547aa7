"""From any model that we read to a TOSA flatbuffer."""

from functools import partial

from onnx_ferry.converters.middle import Target, WrittenFile, write_file
from onnx_ferry.converters.obstacles import with_range_advice
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.tosa.writer import write
from onnx_ferry.converters.tosa.writer.elements import InputRanges
from onnx_ferry.graphs.files.loading import ModelSource


def to_tosa(
    source: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    integer_ports: bool = False,
    input_ranges: InputRanges | None = None,
    member: str | None = None,
) -> bytes:
    """The contents of a TOSA 1.0 file that computes what `source` does.

    `source` is an ONNX ModelProto, or any model file that we read. `input_shapes` gives the
    shapes of inputs by name; TOSA needs every size. A QDQ model becomes one of integers.
    `member` picks one of a bundle's models.

    `integer_ports` drops the quantizing at the model's edges. A `UserWarning` then gives each
    port's scale and zero point, or says why it stays float.

    `input_ranges` gives the least and the largest number of inputs by name, as in
    `{"mask": (0, 1)}`. A model that TOSA can't compute for all inputs is refused without them.

    A `UserWarning` names each node of a quantized model that stays float, and each input or
    output whose type TOSA lacks.
    """
    options = ConversionOptions(input_shapes=input_shapes or {}, member=member)
    return tosa_file(source, options, input_ranges or {}, integer_ports).warned()


def tosa_file(
    source: ModelSource, options: ConversionOptions, ranges: InputRanges, integer_ports: bool
) -> WrittenFile:
    def written(stated: InputRanges) -> WrittenFile:
        writer = partial(write, ranges=stated, integer_ports=integer_ports)
        return write_file(source, options, Target(writer, fixes_sizes=True))

    return with_range_advice(written, ranges)
