"""The commands that write a model: convert, optimize and lower."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import click
import onnx_ir as ir

from onnx_ferry.cli.options import OPSET_FLAG, PATH, conversion_options, output_option
from onnx_ferry.cli.terminal import STATE_ADVICE, complain, is_standard_output, say, working
from onnx_ferry.converters.formats import convert_file
from onnx_ferry.converters.middle import WrittenFile
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.sniffing import refuse_other_than_onnx
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.saving import (
    external_files,
    make_folder,
    refuse_overwriting,
    save_model,
    staged,
)
from onnx_ferry.graphs.files.suffixes import (
    ONNX,
    TFLITE,
    TOSA,
    format_named_by,
    refuse_misleading_name,
)
from onnx_ferry.graphs.state import model_state
from onnx_ferry.passes.lowering import lower_model

_FORMATS: Final = {"onnx": ONNX, "tflite": TFLITE, "tosa": TOSA}


def _parse_ranges(_: object, __: object, texts: Sequence[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        try:
            low, high = map(float, ends.split(",") if name else ())
        except ValueError:
            raise click.BadParameter(
                f"expected NAME=LOW,HIGH as in mask=0,1, got {text!r}"
            ) from None
        ranges[name] = low, high
    return ranges


@conversion_options
@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@output_option("output", "The file to write; with several sources, the folder for them.")
@click.option(
    "--to",
    "kind",
    type=click.Choice([*_FORMATS], case_sensitive=False),
    help="The format to write. By default the one that the output's suffix names, or else ONNX.",
)
@click.option("--standard", is_flag=True, help="Write standard operators only, as `lower` does.")
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="NAME=LOW,HIGH",
    callback=_parse_ranges,
    help="For TOSA: the least and the largest number that an input will hold. May be repeated.",
)
@click.option(
    "--integer-ports",
    is_flag=True,
    help="For TOSA and TensorFlow Lite: drop the quantizing at a quantized model's edges, and "
    "report the scales.",
)
@click.option(
    "--channels-last",
    multiple=True,
    metavar="NAME",
    help="For TensorFlow Lite: make this NCHW input or output NHWC. May be repeated.",
)
def convert(
    sources: Sequence[Path],
    output: Path,
    kind: str | None,
    standard: bool,
    ranges: dict[str, tuple[float, float]],
    integer_ports: bool,
    channels_last: Sequence[str],
    options: ConversionOptions,
) -> None:
    """Convert source models to ONNX, or those and ONNX models to TensorFlow Lite or TOSA.

    A source that is refused doesn't stop the others, but makes the exit status 1.
    """
    kind = kind or next((x for x in _FORMATS if _FORMATS[x] == format_named_by(output)), "onnx")
    if kind != "onnx" and (standard or options.opset is not None):
        raise FerryError("--standard and --opset are for writing ONNX")
    if kind != "tosa" and ranges:
        raise FerryError("--range is for writing TOSA")
    if kind == "onnx" and integer_ports:
        raise FerryError("--integer-ports is not for writing ONNX")
    if kind != "tflite" and channels_last:
        raise FerryError("--channels-last is for writing TensorFlow Lite")
    write = partial(_write_onnx, standard=standard)
    if kind == "tosa":
        from onnx_ferry.converters.tosa.target import tosa_file

        write = partial(_write_file, partial(tosa_file, ranges=ranges, integer_ports=integer_ports))
    elif kind == "tflite":
        from onnx_ferry.converters.tflite.target import tflite_file

        asked = partial(tflite_file, channels_last=channels_last, integer_ports=integer_ports)
        write = partial(_write_file, asked)
    targets = [output]
    if not output.is_dir():
        refuse_misleading_name(output, _FORMATS[kind])
    if len(sources) > 1 or output.is_dir():
        targets = [output / f"{_model_name(source)}.{kind}" for source in sources]
        if clashes := [target for target, count in Counter(targets).items() if count > 1]:
            raise FerryError(f"several sources would be written to {clashes[0]}")
        make_folder(output)
    refuse_overwriting(targets, sources)

    refused, aside = False, is_standard_output(output)
    for number, (source, target) in enumerate(zip(sources, targets, strict=True), 1):
        try:
            with working(f"Converting {source} ({number} of {len(sources)})"):
                write(source, target, options)
        except FerryError as error:
            complain(error)
            refused = True
        else:
            say(f"{source} -> {target}", aside)
    if refused:
        raise SystemExit(1)


def _write_onnx(source: Path, target: Path, options: ConversionOptions, standard: bool) -> None:
    model, files = convert_file(source, options)
    refuse_overwriting(_files_of(target), files)
    if standard:
        lower_model(model, options.opset)
    save_model(model, target)
    if model_state(model):
        say(f"Note: {source} {STATE_ADVICE}", aside=True)


def _write_file(
    written: Callable[[Path, ConversionOptions], WrittenFile],
    source: Path,
    target: Path,
    options: ConversionOptions,
) -> None:
    result = written(source, options)
    refuse_overwriting([target], result.sources)
    with staged(target.parent, last=target.name) as scratch:
        (scratch / target.name).write_bytes(result.data)
    for warning in result.warnings:
        say(f"Warning: {source}: {warning}", aside=True)


def _files_of(target: Path) -> list[Path]:
    """What saving a model may write."""
    return [target, Path(f"{target}.data")]


def _model_name(source: Path) -> str:
    """Nearly every TensorFlow.js model is called model.json, so its folder names it."""
    source = source.absolute()
    if source.name.casefold() == "model.json":
        return source.parent.name
    return source.resolve().name if source.is_dir() else source.stem


@click.command()
@click.argument("model", type=PATH)
@output_option("output", "The ONNX file to write.")
def optimize(model: Path, output: Path) -> None:
    """Put our nodes into a standard ONNX model.

    Replaces every Unique, and other nodes where ours are faster, and lists the changes.
    """
    from onnx_ferry.passes.raising import optimize_model

    _rewrite(model, output, optimize_model)


@click.command(params=[OPSET_FLAG])
@click.argument("model", type=PATH)
@output_option("output", "The ONNX file to write.")
def lower(model: Path, output: Path, opset: int | None) -> None:
    """Leave only standard operators in an ONNX model."""
    _rewrite(model, output, partial(lower_model, opset=opset))


def _rewrite(source: Path, target: Path, rewrite: Callable[[ir.Model], list[str]]) -> None:
    refuse_misleading_name(target, ONNX)
    aside = is_standard_output(target)
    with working(f"Rewriting {source}"):
        with located(source):
            refuse_other_than_onnx(source)
        model = load_model(source)
        refuse_overwriting(_files_of(target), [source, *external_files(model)])
        with located(source):
            changes = rewrite(model)
        save_model(model, target)
    for line in changes or ["nothing to change"]:
        say(line, aside)
    say(f"{source} -> {target}", aside)
