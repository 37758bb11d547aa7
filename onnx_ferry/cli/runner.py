"""A model file of any format, opened for running on arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from onnx_ferry.cli.options import is_source
from onnx_ferry.cli.tensors import Tensors, fit, in_order
from onnx_ferry.converters.formats import convert_file
from onnx_ferry.converters.notes import UNSIGNED, from_metadata
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.protos import all_nodes, read_model
from onnx_ferry.graphs.files.saving import save_model, scratch_folder
from onnx_ferry.graphs.operator import DOMAIN, is_ours
from onnx_ferry.graphs.state import state_of
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, as_dtype
from onnx_ferry.runtime import sessions
from onnx_ferry.runtime.compiling import COMPILED_PREFIX, MODEL_FILE, is_compiled, open_compiled
from onnx_ferry.runtime.feeding import run_feeds
from onnx_ferry.runtime.streams import Stream

_FATAL_ONLY = 4


@contextmanager
def runnable(path: Path, options: ConversionOptions) -> Iterator[Path]:
    """`path` if it is an ONNX model or compiled, or else a converted file, for the block."""
    if not is_source(path / MODEL_FILE if is_compiled(path) else path, options):
        yield path
        return
    # By way of a file, so that a model over 2 GB works too.
    with scratch_folder() as folder:
        save_model(convert_file(path, options)[0], folder / "converted.onnx")
        yield folder / "converted.onnx"


def operators_without_bodies(file: Path) -> list[str]:
    """Those of users in an ONNX file, which plain onnxruntime then can't run."""
    if file.is_dir():
        return []
    model = read_model(file)
    roots = (model.graph.node, *(function.node for function in model.functions))
    nodes = (x for root in roots for x in all_nodes(root) if x.domain != DOMAIN and is_ours(x))
    bodies = {f"{function.domain}::{function.name}" for function in model.functions}
    return sorted({f"{node.domain}::{node.op_type}" for node in nodes} - bodies)


class Runner:
    """Runs a compiled folder, or an ONNX file: on our `kernels`, or else on plain onnxruntime.

    Errors name `origin`, the model that the user gave.
    """

    def __init__(self, origin: Path, file: Path, kernels: bool = True) -> None:
        self._origin = origin
        with nullcontext() if file == origin else located(origin):
            self._session = _open(file, kernels)
        self._inputs = (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        self.input_names = [value.name for value in self._inputs]
        self.output_names = [value.name for value in self._session.get_outputs()]
        self._notes = from_metadata(self._session.get_modelmeta().custom_metadata_map)
        defaults = (value.name for value in self._session.get_overridable_initializers())
        self.state = state_of(defaults, self.output_names)
        self._ranks = {  # Of the inputs that may have steps.
            x.name: len(x.shape) or _stated_ranks(file).get(x.name)
            for x in self._inputs
            if self.state and x.name not in self.state.values()
        }

    def is_unsigned(self, port: str) -> bool:
        return UNSIGNED in self._notes.get(port, ())

    def names_of(self, results: Sequence[Array]) -> list[str]:
        """Those of steps lack the state."""
        is_whole = len(results) == len(self.output_names)
        return [y for y in self.output_names if is_whole or y not in self.state]

    def __call__(self, tensors: Tensors) -> list[Array]:
        """Inputs that have a default come after the others, and may be left out.

        For a model with state they may have a leading axis of steps. The results then do too.
        """
        required = self._session.get_inputs()
        with located(self._origin):
            inputs = dict(map(_port, self._inputs))
            arrays = in_order(tensors, self.input_names, "input")
            if missing := [y.name for y, x in zip(required, arrays, strict=False) if x is None]:
                raise FerryError(f"the .npz file lacks the input {missing[0]!r}")
            if not len(required) <= len(arrays) <= len(inputs):
                listed = ", ".join(f"{x.name!r} {inputs[x.name]}" for x in required) or "none"
                raise FerryError(
                    f"got {len(arrays)} inputs, but the model takes {len(required)}: {listed}"
                )
            given = {name: x for name, x in zip(inputs, arrays, strict=False) if x is not None}
            stepped = [name for name, x in given.items() if x.ndim - 1 == self._ranks.get(name)]
            for name in stepped:
                inputs[name] = replace(inputs[name], shape=("steps", *(inputs[name].shape or ())))
            feeds = {
                name: fit(x, name, inputs[name], self.is_unsigned(name))
                for name, x in given.items()
            }
            for value in self._session.get_outputs():
                _port(value)  # Refuses what a file can't hold.
            if stepped:
                return self._run_steps(feeds, {name: feeds[name] for name in stepped})
            with _as_ferry_error():
                return run_feeds(self._session, feeds)

    def _run_steps(self, feeds: dict[str, Array], stepped: dict[str, Array]) -> list[Array]:
        """Any state among `feeds` is the first. The others, unless `stepped`, are for each step."""
        counts = {name: len(x) for name, x in stepped.items()}
        if len({*counts.values()}) > 1 or 0 in counts.values():
            raise FerryError(f"the inputs need one number of steps, at least 1, but have {counts}")
        stream, rows = Stream(self._session), []
        if not stream.output_names:
            raise FerryError("it has no output but its state, which a run of steps leaves out")
        for step in range(max(counts.values())):
            with located(f"step {step}"), _as_ferry_error():
                rows.append(stream.run(feeds | {name: x[step, ...] for name, x in stepped.items()}))
            feeds = {name: x for name, x in feeds.items() if name not in self.state.values()}
        columns = [*zip(*rows, strict=True)]
        for name, column in zip(stream.output_names, columns, strict=True):
            if len({y.shape for y in column}) > 1:
                raise FerryError(f"{name!r} changes shape between steps, so no file can hold it")
        return [np.stack(column) for column in columns]


@contextmanager
def _as_ferry_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise FerryError(str(error)) from None


def _stated_ranks(file: Path) -> dict[str, int]:
    """Of the inputs. onnxruntime can't tell a scalar from an unknown rank."""
    inputs = read_model(file / MODEL_FILE if file.is_dir() else file).graph.input
    types = {x.name: x.type.tensor_type for x in inputs}
    return {name: len(x.shape.dim) for name, x in types.items() if x.HasField("shape")}


def _open(path: Path, kernels: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # It would log each error besides raising it.
    if path.is_dir():
        return open_compiled(path, options)
    if kernels:
        try:
            return sessions.session(path, options)
        except FerryError as error:
            if COMPILED_PREFIX in str(error):
                raise FerryError(f"{path}: this model is compiled; give its folder") from None
            raise
    try:
        return onnxruntime.InferenceSession(path, options)
    except Exception as error:
        raise FerryError(f"plain onnxruntime cannot load the model: {error}") from None


def _port(value: Any) -> tuple[str, TensorType]:
    """onnxruntime lists no dimensions both for a scalar and for an unknown rank."""
    if not value.type.startswith("tensor("):
        raise FerryError(f"{value.name!r} is a {value.type}; files can hold only tensors")
    code = onnx.TensorProto.DataType.Value(value.type[len("tensor(") : -1].upper())
    return value.name, TensorType(as_dtype(code), tuple(value.shape) or None)
