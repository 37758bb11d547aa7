"""The `onnx-ferry` command."""

import click

from onnx_ferry.cli.compiling import compile
from onnx_ferry.cli.converting import convert, lower, optimize
from onnx_ferry.cli.demo import demo
from onnx_ferry.cli.differing import compare
from onnx_ferry.cli.importing import add_import_flag
from onnx_ferry.cli.inspecting import inspect
from onnx_ferry.cli.running import run, verify
from onnx_ferry.cli.terminal import FerryGroup


@click.group(
    cls=FerryGroup,
    commands=[convert, inspect, run, verify, compare, optimize, lower, compile, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="onnx-ferry", prog_name="onnx-ferry")
def main() -> None:
    """Convert TensorFlow Lite, TOSA, MindSpore Lite and TensorFlow.js models, and run them.

    A source is a .tflite, .tosa or .ms file, a model.json, or the folder that holds one. Formats
    are told by their contents, not their names.
    """


for _command in (main, *main.commands.values()):
    add_import_flag(_command)
