"""The commands that run a model: run and verify."""

from collections.abc import Sequence
from pathlib import Path

import click

from onnx_ferry.cli.comparing import compare
from onnx_ferry.cli.options import PATH, conversion_options, output_option
from onnx_ferry.cli.runner import Runner, runnable
from onnx_ferry.cli.tensors import numbered_files, read_tensor, write_tensor
from onnx_ferry.cli.terminal import say, show_table, working
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import make_folder, refuse_overwriting, staged
from onnx_ferry.graphs.types.tensor_type import TensorType


@conversion_options
@click.command()
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, type=PATH)
@output_option("folder", "The folder for output_0.npy, output_1.npy, ...")
def run(model: Path, inputs: Sequence[Path], folder: Path, options: ConversionOptions) -> None:
    """Run a source or ONNX model.

    INPUTS are .npy or ONNX .pb files, in the order of the model's inputs. They may be of any
    type that holds their values exactly.
    """
    arrays = [read_tensor(path) for path in inputs]
    with working(f"Running {model}"):
        with runnable(model, options) as file:
            runner = Runner(model, file)
        targets = [folder / f"output_{index}.npy" for index in range(len(runner.output_names))]
        refuse_overwriting(targets, [model, *inputs])
        results = runner(arrays)
        make_folder(folder)
        with staged(folder) as scratch:
            for target, result in zip(targets, results, strict=True):
                write_tensor(scratch / target.name, result)
    for target, name, result in zip(targets, runner.output_names, results, strict=True):
        say(f"{target}: {name} {TensorType(result.dtype, result.shape)}")


@conversion_options
@click.command()
@click.argument("model", type=PATH)
@click.argument("folder", type=PATH)
@click.option(
    "--tolerance",
    default=1e-3,
    show_default=True,
    type=click.FloatRange(min=0),
    help="A float's error may be this share of its output's largest recorded magnitude.",
)
def verify(model: Path, folder: Path, tolerance: float, options: ConversionOptions) -> None:
    """Check a source or ONNX model against recorded results.

    FOLDER holds input_0, input_1, ... and output_0, ..., as .npy or ONNX .pb files. The model
    runs with our kernels and on plain onnxruntime. Any mismatch makes the exit status 1.
    """
    inputs, recorded = (
        [read_tensor(path) for path in numbered_files(folder, kind)] for kind in ("input", "output")
    )
    with working(f"Opening {model}"), runnable(model, options) as file:
        runners = {
            "kernels": Runner(model, file),
            "plain onnxruntime": Runner(model, file, kernels=False),
        }
    rows, mismatches = [], 0
    for route, runner in runners.items():
        with working(f"Running {model} on {route}"):
            count = len(runner.output_names)
            if len(recorded) not in (count, count - runner.state_count or count):
                raise FerryError(f"{model} has {count} outputs, but {folder} holds {len(recorded)}")
            results = runner(inputs)
        for name, got, want in zip(runner.output_names, results, recorded, strict=False):
            matches, error = compare(got, want, tolerance, runner.is_unsigned(name))
            mismatches += not matches
            verdict = "ok" if matches else "MISMATCH"
            rows.append((name, TensorType(got.dtype, got.shape), route, error, verdict))
    show_table(("Output", "Type", "Run on", "Error", "Result"), rows)
    if mismatches:
        raise FerryError(f"{mismatches} of {len(rows)} results don't match")
