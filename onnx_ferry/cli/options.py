"""The arguments that commands share, above all the flags for converting a source."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from onnx_ferry.converters.options import DEFAULT_OPTIONS, ConversionOptions
from onnx_ferry.converters.sniffing import is_onnx
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import Shape

PATH = click.Path(path_type=Path)


def output_option(name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("-o", "--output", name, required=True, type=PATH, help=help)


def _parse_shapes(_: object, __: object, texts: Sequence[str]) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for text in texts:
        name, equals, sizes = text.rpartition("=")
        dims = [dim.strip() for dim in sizes.strip().strip("[]").split(",") if sizes.strip("[] ")]
        if not equals or not all(dim.isdecimal() or dim.isidentifier() for dim in dims):
            raise click.BadParameter(
                f"expected NAME=SIZE,SIZE,... as in image=batch,96,96,3, got {text!r}"
            )
        shapes[name] = tuple(int(dim) if dim.isdecimal() else dim for dim in dims)
    return shapes


OPSET_FLAG = click.Option(
    ["--opset"],
    type=int,
    metavar="N",
    help="Write this version of the standard operators, from 13 up.",
)
# One for each field of `ConversionOptions`, and named after it.
_FLAGS = (
    click.Option(
        ["--shape", "input_shapes"],
        multiple=True,
        metavar="NAME=SIZES",
        callback=_parse_shapes,
        help="Set an input's shape, as in image=batch,96,96,3. A word is a symbolic size.",
    ),
    click.Option(
        ["--until", "outputs"],
        multiple=True,
        metavar="NAME",
        callback=lambda _, __, names: names or None,
        help="Make this tensor an output, in place of the source's own, and drop what isn't "
        "needed. May be repeated. `inspect --tensors` lists the names.",
    ),
    click.Option(
        ["--channels-first", "channels_first"],
        multiple=True,
        metavar="NAME",
        help="Make this NHWC input or output NCHW. May be repeated.",
    ),
    OPSET_FLAG,
    click.Option(
        ["--signature"],
        metavar="NAME",
        help="Convert this signature of a TensorFlow Lite model. `inspect` lists them.",
    ),
    click.Option(
        ["--member"],
        metavar="NAME",
        help="Take this model of a bundle, such as MediaPipe's .task. `inspect` lists them.",
    ),
    click.Option(
        ["--qdq"],
        is_flag=True,
        help="Write a quantized .tflite or .ms model as QuantizeLinear and DequantizeLinear "
        "pairs. Its results are then close, not exact.",
    ),
)


def conversion_options(command: click.Command) -> click.Command:
    """Add the flags to `command`, whose function gets them as one argument, `options`."""
    function = command.callback
    assert function is not None

    @functools.wraps(function)
    def with_options(**arguments: Any) -> None:
        chosen = {field.name: arguments.pop(field.name) for field in fields(ConversionOptions)}
        function(**arguments, options=ConversionOptions(**chosen))

    command.params += _FLAGS
    command.callback = with_options
    return command


def is_source(path: Path, options: ConversionOptions) -> bool:
    """Whether a model needs converting. If it doesn't, the flags for that are refused."""
    with located(path):
        if not is_onnx(path):
            return True
        for flag in _FLAGS:
            if getattr(options, str(flag.name)) != getattr(DEFAULT_OPTIONS, str(flag.name)):
                raise FerryError(f"{flag.opts[0]} applies to a source model, and this one is ONNX")
    return False
