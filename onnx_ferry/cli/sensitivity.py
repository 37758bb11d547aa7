"""Telling a difference from a model's own sensitivity, by nudging the last bit of its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import numpy as np

from onnx_ferry.cli.pairing import error_of
from onnx_ferry.cli.probing import probe
from onnx_ferry.cli.runner import Runner
from onnx_ferry.cli.tensors import Tensors, in_order
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array

MARGIN: Final = 2
"""An error of up to this many times what a nudge causes is the model's own sensitivity."""
_UNITS: Final = (1, 1, 2, 2, 4, 4, 4, 4)
"""In the last place, for each nudge. One alone seldom tips a rounding, and sums differ by a few."""
_FLIPPED: Final = 1 / 12
"""The share of quantized numbers that move by a step. That is as much noise as rounding makes."""


def nudges(
    feeds: Mapping[str, Array], grids: Mapping[str, Quantization | None]
) -> Iterator[dict[str, Array]]:
    """The last bit of an input that has a grid is that of its integers."""
    random = np.random.default_rng(0)
    for units in _UNITS:
        yield {name: _nudged(x, grids.get(name), random, units) for name, x in feeds.items()}


def _nudged(x: Array, grid: Quantization | None, random: np.random.Generator, units: int) -> Array:
    if grid and grid.channels == 1 and (x.dtype in FLOATS or x.dtype.kind in "iu"):
        steps = random.choice([-1, 1], x.shape) * (random.random(x.shape) < _FLIPPED)
        moved = (
            x + steps * grid.scales[0] if x.dtype in FLOATS else np.clip(x + steps, *grid.limits)
        )
        return np.asarray(moved).astype(x.dtype)
    if x.dtype not in FLOATS:
        return x
    steps = np.asarray(random.choice([-1, 1], x.shape) * (units if x.dtype.itemsize > 2 else 1))
    if (x == np.trunc(x)).all():  # It may serve as a mask or as indices.
        steps = steps.clip(0) * (np.abs(x) > 1)
    bits = np.dtype(f"i{x.dtype.itemsize}")
    steps = steps * (np.isfinite(x) & (np.asarray(np.abs(x)).view(bits) > units))  # Zeros stay.
    return np.asarray(x.view(bits) + np.asarray(steps, bits)).view(x.dtype)


def explain_mismatches(
    model: Path,
    options: ConversionOptions,
    runner: Runner,
    inputs: Tensors,
    mismatches: Sequence[tuple[str, Array, Array]],
) -> Iterator[str]:
    """A line for each output that doesn't match: its name, its result and the recorded one."""
    given = zip(runner.input_names, in_order(inputs, runner.input_names, "input"), strict=False)
    feeds, errors = {name: x for name, x in given if x is not None}, dict[str, float]()
    for name, got, recorded in mismatches:
        if got.shape == recorded.shape and "O" not in (got.dtype.kind, recorded.dtype.kind):
            errors[name] = np.maximum(error_of(got, recorded), errors.get(name, 0))
    if not errors:
        return
    grids, moved, first = {}, dict.fromkeys(errors, 0.0), runner(inputs)
    with suppress(FerryError):  # A pipe can't be read again.
        ports = probe(model, options).inputs if model.is_file() or model.is_dir() else {}
        grids = {name: port.grid for name, port in ports.items()}
    for nudged in nudges(feeds, grids):
        with suppress(FerryError):
            for name, x, y in zip(runner.names_of(first), first, runner(nudged), strict=False):
                if name in moved and x.shape == y.shape:
                    moved[name] = max(moved[name], error_of(y, x))
    for name, error in errors.items():
        is_explained = error <= MARGIN * moved[name] < np.inf
        verdict = "within the model's own sensitivity" if is_explained else "a real difference"
        yield f"{name!r}: {verdict}, as the input's last bit moves it by {moved[name]:.2g}."
