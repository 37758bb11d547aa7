"""The command that finds where two models part: compare."""

import bisect
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import click
import numpy as np

from onnx_ferry.cli.feeds import (
    Feeds,
    borrowed_grid,
    given_feeds,
    paired_inputs,
    real_numbers,
    seeded_feeds,
)
from onnx_ferry.cli.options import PATH, conversion_options
from onnx_ferry.cli.pairing import Pair, is_lossy_pair, pair_tensors
from onnx_ferry.cli.probing import Probed, needs_converting, probe
from onnx_ferry.cli.sensitivity import MARGIN, nudges
from onnx_ferry.cli.tensors import read_tensors
from onnx_ferry.cli.terminal import say, show_table, working
from onnx_ferry.converters.options import DEFAULT_OPTIONS, ConversionOptions
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType
from onnx_ferry.runtime.compiling import is_compiled

_TOLERANCE: Final = 1e-3
_NOISE: Final = 0.1
"""Quantizing may leave a tensor with this much noise: a signal 20 dB above it."""
_OK, _SENSITIVE, _DIFFERS = "ok", "sensitive", "differs"


@dataclass
class _Row:
    pair: Pair
    types: tuple[TensorType, TensorType]
    error: float
    result: str
    sensitivity: float | None = None


class _Side:
    """Outputs come from the model as users run it, since exposing a tensor changes the fusion."""

    def __init__(self, model: Probed, names: Iterable[str], kernels: bool) -> None:
        self._model, inner = model, [x for x in names if x not in model.outputs]
        self._runs = [model.open(x, kernels) for x in ([inner, []] if inner else [[]])]

    def __call__(self, feeds: Feeds) -> dict[str, Array]:
        own = {name: feeds[name] for name in self._model.inputs}
        return {name: y for run in self._runs for name, y in run(own).items()}


class _Comparison:
    """Two models, or one on plain onnxruntime and on our kernels, run on the same inputs."""

    def __init__(
        self,
        models: tuple[Probed, Probed],
        pairs: Sequence[Pair],
        candidates: Iterable[tuple[Feeds, Feeds]],
        tolerance: float | None,
        is_lossy: bool = False,
    ) -> None:
        first, second = self._models = models
        self._tolerance = tolerance
        # Integer layers have one right result, but a runtime may round a QDQ layer as it likes.
        self._rounds = first.is_qdq if first is second else first.is_qdq != second.is_qdq
        ports = paired_inputs(*models) if self._rounds else ()
        self._grids = {a.name: borrowed_grid(a, b) or b.grid for a, b in ports}
        # No nudge of an input, such as token ids, can stand in for rounding unless it is quantized.
        is_unknown = self._rounds and not any(self._grids.values())
        self.is_lossy = is_unknown or is_lossy
        self._first = _Side(first, (x.first.name for x in pairs), first is not second)
        self._run(_Side(second, (x.second.name for x in pairs), True), list(candidates))
        self.rows = [self._row(x) for x in pairs if x.is_comparable(*self._results)]
        if not self.is_lossy:
            self._excuse([x for x in self.rows if x.result == _DIFFERS and x.error < np.inf])

    @property
    def tolerance(self) -> float:
        default = _NOISE if self.is_lossy else _TOLERANCE
        return default if self._tolerance is None else self._tolerance

    def _run(self, second: _Side, candidates: Sequence[tuple[Feeds, Feeds]]) -> None:
        """On the first inputs that both models take, and that give numbers."""
        for self.feeds in candidates:
            try:
                self._results = self._first(self.feeds[0]), second(self.feeds[1])
            except FerryError as error:
                if self.feeds is not candidates[-1]:
                    continue
                advice = "\nThe inputs were seeded; give real ones, or their sizes with --shape"
                raise FerryError(f"{error}{advice * (len(candidates) > 1)}") from None
            outputs = (y for x, y in self._results[0].items() if x in self._models[0].outputs)
            if not any(np.isnan(y).any() for y in outputs if y.dtype in FLOATS):
                return

    def _row(self, pair: Pair) -> _Row:
        x, y = self._results[0][pair.first.name], self._results[1][pair.second.name]
        types = TensorType(x.dtype, x.shape), TensorType(y.dtype, y.shape)
        error = pair.error(*self._results, self.is_lossy)
        is_exact = x.dtype not in FLOATS and y.dtype not in FLOATS and not self.is_lossy
        allowed = (self._tolerance or 0) if is_exact else self.tolerance
        return _Row(pair, types, error, _OK if error <= allowed else _DIFFERS)

    def _excuse(self, rows: Sequence[_Row]) -> None:
        """Those that a nudge of the first model's inputs moves about as far."""
        for feeds in nudges(self.feeds[0], self._grids):
            if not (rows := [row for row in rows if row.result == _DIFFERS]):
                return
            with suppress(FerryError):
                results = self._first(feeds)
                for row in rows:
                    moved = row.pair.first_alone.error(self._results[0], results, False)
                    row.sensitivity = max(row.sensitivity or 0, moved if moved < np.inf else 0)
                    if row.error <= MARGIN * row.sensitivity or self._is_one_step(row):
                        row.result = _SENSITIVE

    def _is_one_step(self, row: _Row) -> bool:
        """Whether a rounding went the other way, and no more."""
        grid, other = row.pair.grids
        if not (self._rounds and (known := grid or other)):
            return False
        largest = np.abs(real_numbers(self._results[0][row.pair.first.name], grid)).max(initial=0)
        return bool(row.error * largest < 1.5 * known.scales.max())

    @property
    def first_difference(self) -> _Row | None:
        return next((row for row in self.rows if row.result == _DIFFERS), None)

    def find_fused_difference(self) -> None:
        """Where only outputs differ, fusion may be the cause. So expose one tensor at a time."""
        if not (found := self.first_difference) or not found.pair.is_output:
            return
        earlier = self.rows[: self.rows.index(found)]

        def differs(index: int) -> bool:
            alone = _Comparison(self._models, [earlier[index].pair], [self.feeds], self._tolerance)
            self.rows[index] = alone.first_difference or self.rows[index]
            return alone.first_difference is not None

        bisect.bisect_left(range(len(earlier)), True, key=differs)


@conversion_options
@click.command()
@click.argument("model", type=PATH, metavar="A")
@click.argument("others", nargs=-1, type=PATH, metavar="[B] [INPUT...]")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    help=f"The error that a tensor may have. By default {_TOLERANCE}, and {_NOISE} where just one "
    "model is quantized.",
)
@click.option("--seed", default=0, type=click.IntRange(min=0), help="For inputs that aren't given.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def compare(
    model: Path,
    others: Sequence[Path],
    tolerance: float | None,
    seed: int,
    as_json: bool,
    options: ConversionOptions,
) -> None:
    """Run two models of any formats on the same inputs, and name the first tensor that differs.

    Without B, compare our kernels with plain onnxruntime. INPUTS are as for `run`, and are seeded
    if there are none. A difference makes the exit status 1.
    """
    has_second = bool(others) and not _holds_tensors(others[0])
    paths, inputs = [model, *others[:has_second]], others[has_second:]
    has_flags = replace(options, input_shapes={}) != DEFAULT_OPTIONS
    if has_flags and not any(map(needs_converting, paths)):
        raise FerryError("of the flags for converting, an ONNX model takes only --shape")
    if not has_second and is_compiled(model):
        raise FerryError(f"{model} is compiled; compare it with the model that it was made from")
    with working(f"Comparing {' with '.join(map(str, paths))}"):
        probed = [probe(path, options) for path in paths]
        models = first, second = probed[0], probed[-1]
        is_lossy = is_lossy_pair(*models)
        ports, pairs = paired_inputs(*models), pair_tensors(*models, is_lossy)
        if not any(x.name in first.outputs or x.other in second.outputs for x in pairs):
            raise FerryError(f"the outputs don't pair: {first.outputs} and {second.outputs}")
        if inputs:
            candidates: Iterable[tuple[Feeds, Feeds]] = [given_feeds(ports, read_tensors(inputs))]
        else:
            candidates = seeded_feeds(ports, options.input_shapes, seed)
        comparison = _Comparison(models, pairs, candidates, tolerance, is_lossy)
        if first is second:
            comparison.find_fused_difference()
    lone = [x for x in first.outputs if all(x != pair.name for pair in pairs)]
    lone += [x for x in second.outputs if all(x != pair.other for pair in pairs)]
    if as_json:
        click.echo(json.dumps(_as_json(comparison, lone), indent=2))
    else:
        _show(comparison, lone)
    if found := comparison.first_difference:
        raise FerryError(f"the first difference is at {found.pair.name!r} ({found.pair.operator})")


def _holds_tensors(path: Path) -> bool:
    """By its contents, unless its name says so. A pipe can be read only once."""
    with suppress(FerryError):
        is_named = path.suffix.casefold() in (".npy", ".npz")
        return is_named or (path.is_file() and bool(read_tensors([path])))
    return False


def _as_json(comparison: _Comparison, lone: Sequence[str]) -> dict[str, Any]:
    def number(x: float | None) -> float | None:
        return x if x is not None and np.isfinite(x) else None

    tensors = [
        {
            "name": row.pair.name,
            "other": row.pair.other,
            "operator": row.pair.operator,
            "types": [*map(str, row.types)],
            "error": number(row.error),
            "sensitivity": number(row.sensitivity),
            "result": row.result,
        }
        for row in comparison.rows
    ]
    found = comparison.first_difference
    return {
        "first_difference": found and found.pair.name,
        "measure": "rms" if comparison.is_lossy else "largest",
        "tolerance": number(comparison.tolerance),
        "tensors": tensors,
        "unpaired_outputs": lone,
    }


def _show(comparison: _Comparison, lone: Sequence[str]) -> None:
    rows = [
        (
            row.pair.name,
            row.pair.operator,
            " / ".join(dict.fromkeys(map(str, row.types))),
            f"{row.error:.2g}",
            "" if row.sensitivity is None else f"{row.sensitivity:.2g}",
            row.result.upper() if row.result == _DIFFERS else row.result,
        )
        for row in comparison.rows
    ]
    error = "RMS error" if comparison.is_lossy else "Error"
    show_table(("Tensor", "Operator", "Type", error, "Nudged", "Result"), rows)
    if lone:
        say(f"Outputs that only one model has: {lone}")
    if comparison.is_lossy and comparison.first_difference:
        errors = np.minimum([0, *(row.error for row in comparison.rows)], 1)
        say(f"The error grows most at {comparison.rows[np.diff(errors).argmax()].pair.name!r}.")
    elif not comparison.first_difference:
        is_sensitive = any(row.result == _SENSITIVE for row in comparison.rows)
        beyond = " beyond the model's own sensitivity to its input's last bit" * is_sensitive
        say(f"No difference{beyond}, in {len(rows)} tensor{'s' * (len(rows) != 1)}.")
