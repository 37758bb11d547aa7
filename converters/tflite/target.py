"""From any model that we read to a TensorFlow Lite flatbuffer."""

from collections.abc import Collection, Iterable
from functools import partial

from onnx_ferry.converters.formats import as_names
from onnx_ferry.converters.middle import Target, WrittenFile, write_file
from onnx_ferry.converters.options import ConversionOptions, InputShapes
from onnx_ferry.converters.tflite.writer import write
from onnx_ferry.converters.tflite.writer.keeping import KEEPING
from onnx_ferry.graphs.files.loading import ModelSource


def to_tflite(
    source: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    channels_last: Iterable[str] = (),
    integer_ports: bool = False,
    member: str | None = None,
) -> bytes:
    """The contents of a `.tflite` file of builtin operators that computes what `source` does.

    `source` is an ONNX ModelProto, or any model file that we read. Its inputs and outputs keep
    their names, order, types and layout. A QDQ model becomes one of integers.

    - `input_shapes` gives the shapes of inputs by name, in the source's own axis order. Other
      symbolic sizes stay dynamic.
    - `channels_last` names the inputs and outputs whose second axis moves to the end: NHWC.
    - `integer_ports` drops the quantizing at the model's edges.
    - `member` picks one of a bundle's models.

    A `UserWarning` gives the scale and zero point of each such integer port, and names each node
    that stays float in a quantized model. It also names the metadata and the signatures that are
    left out of a `.tflite` source.
    """
    options = ConversionOptions(input_shapes=input_shapes or {}, member=member)
    return tflite_file(
        source, options, as_names("channels_last", channels_last), integer_ports
    ).warned()


def tflite_file(
    source: ModelSource,
    options: ConversionOptions,
    channels_last: Collection[str],
    integer_ports: bool,
) -> WrittenFile:
    writer = partial(
        write, options=options, channels_last=channels_last, integer_ports=integer_ports
    )
    return write_file(source, options, Target(writer, fixes_sizes=False, own_dialect=KEEPING))
