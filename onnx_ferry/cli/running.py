"""The commands that run a model: run and verify."""

from collections.abc import Sequence
from pathlib import Path

import click

from onnx_ferry.cli.comparing import compare
from onnx_ferry.cli.options import PATH, conversion_options, output_option
from onnx_ferry.cli.runner import Runner, operators_without_bodies, runnable
from onnx_ferry.cli.sensitivity import explain_mismatches
from onnx_ferry.cli.tensors import Tensors, in_order, read_recorded, read_tensors, write_tensor
from onnx_ferry.cli.terminal import say, show_table, working
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.saving import make_folder, refuse_overwriting, staged
from onnx_ferry.graphs.types.tensor_type import TensorType


@conversion_options
@click.command()
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, type=PATH)
@output_option("folder", "The folder for output_0.npy, output_1.npy, ...")
def run(model: Path, inputs: Sequence[Path], folder: Path, options: ConversionOptions) -> None:
    """Run a source model, an ONNX model or a compiled folder.

    INPUTS are .npy or ONNX .pb files, in the order of the model's inputs, or one .npz file that
    has them by name. They may be of any type that holds their values exactly. For a model with
    state, they may have a leading axis of steps.
    """
    arrays = read_tensors(inputs)
    with working(f"Running {model}"):
        with runnable(model, options) as file:
            runner = Runner(model, file)
        results = runner(arrays)
        targets = [folder / f"output_{index}.npy" for index in range(len(results))]
        refuse_overwriting(targets, [model, *inputs])
        make_folder(folder)
        with staged(folder) as scratch:
            for target, result in zip(targets, results, strict=True):
                write_tensor(scratch / target.name, result)
    for target, name, result in zip(targets, runner.names_of(results), results, strict=True):
        say(f"{target}: {name} {TensorType(result.dtype, result.shape)}")


@conversion_options
@click.command()
@click.argument("model", type=PATH)
@click.argument("recorded", type=PATH)
@click.option(
    "--tolerance",
    default=1e-3,
    show_default=True,
    type=click.FloatRange(min=0),
    help="A float's error may be this share of its output's largest recorded magnitude.",
)
def verify(model: Path, recorded: Path, tolerance: float, options: ConversionOptions) -> None:
    """Check a source model, an ONNX model or a compiled folder against recorded results.

    RECORDED is a folder with input_0, input_1, ... and output_0, ..., as .npy or ONNX .pb files,
    or with inputs.npz and outputs.npz; or one .npz file with both. The model runs with our
    kernels and on plain onnxruntime. Any mismatch makes the exit status 1. For a model with
    state, the arrays may have a leading axis of steps.
    """
    inputs, outputs = read_recorded(recorded)
    with working(f"Opening {model}"), runnable(model, options) as file:
        first = Runner(model, file)
        runners = {"library" if file.is_dir() else "kernels": first}
        if lacking := operators_without_bodies(file):
            say(
                f"Not run on plain onnxruntime, for want of a body: {', '.join(lacking)}",
                aside=True,
            )
        elif not file.is_dir():
            runners["plain onnxruntime"] = Runner(model, file, kernels=False)
    if outputs is None:
        inputs, outputs = _parted(inputs, first)
    rows, mismatches = [], []
    for route, runner in runners.items():
        with working(f"Running {model} on {route}"):
            results = runner(inputs)
        names = runner.names_of(results)
        with located(recorded):
            wanted = in_order(outputs, names, "output")
        held = [x is not None for x in wanted]
        stateless = [y not in runner.state for y in names]
        held += [False] * (len(names) - len(held))
        if not any(held) or held not in ([True] * len(names), stateless):
            raise FerryError(f"{model} has {len(names)} outputs, but {recorded} holds {sum(held)}")
        for name, got, want in zip(names, results, wanted, strict=False):
            if want is not None:
                matches, error = compare(got, want, tolerance, runner.is_unsigned(name))
                mismatches += [] if matches else [(name, got, want)]
                verdict = "ok" if matches else "MISMATCH"
                rows.append((name, TensorType(got.dtype, got.shape), route, error, verdict))
    show_table(("Output", "Type", "Run on", "Error", "Result"), rows)
    if mismatches:
        for line in explain_mismatches(model, options, first, inputs, mismatches):
            say(line)
        raise FerryError(f"{len(mismatches)} of {len(rows)} results don't match")


def _parted(both: Tensors, runner: Runner) -> tuple[Tensors, Tensors]:
    """The inputs and the outputs in one archive."""
    if isinstance(both, list):
        return both, []
    names = {*runner.output_names, *(f"output_{i}" for i in range(len(runner.output_names)))}
    inputs = {key: x for key, x in both.items() if key not in names or key in runner.input_names}
    return inputs, {key: x for key, x in both.items() if key in names}
