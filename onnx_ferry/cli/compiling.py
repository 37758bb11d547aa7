"""The command that writes a model with a library of its kernels."""

from pathlib import Path

import click

from onnx_ferry.cli.options import PATH, conversion_options, is_source, output_option
from onnx_ferry.cli.terminal import say, working
from onnx_ferry.converters.options import ConversionOptions


@conversion_options
@click.command()
@click.argument("model", type=PATH)
@output_option("folder", "The folder for model.onnx and kernels.so.")
@click.option(
    "--cpu",
    default="host",
    show_default=True,
    help="The least processor that will run the kernels, such as x86-64-v3 or cortex-a76.",
)
def compile(model: Path, folder: Path, cpu: str, options: ConversionOptions) -> None:
    """Write a model and a library of its kernels.

    onnxruntime 1.18 or later, in any language, loads the library as one of custom operators. It
    then runs the model at the speed of `run`, with no Python.
    """
    from onnx_ferry.runtime.compiling import MODEL_FILE, compile_file, library_file

    is_source(model, options)  # Refuses flags that don't apply.
    with working(f"Compiling {model}"):
        compile_file(model, folder, cpu, options)
    say(f"{model} -> {folder / MODEL_FILE}, {folder / library_file(cpu)}")
