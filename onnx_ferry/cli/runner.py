"""A model file of any format, opened for running on arrays."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import takewhile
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
from onnx_ferry.converters.sniffing import model_file
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.protos import all_nodes, read_model
from onnx_ferry.graphs.files.saving import save_model, scratch_folder
from onnx_ferry.graphs.operator import DOMAIN, is_ours
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, Array, TensorType, as_dtype, element_code
from onnx_ferry.runtime import sessions
from onnx_ferry.runtime.compiling import COMPILED_PREFIX, MODEL_FILE, open_compiled

_FATAL_ONLY = 4


@contextmanager
def runnable(path: Path, options: ConversionOptions) -> Iterator[Path]:
    """`path` if it is an ONNX model or compiled, or else a converted file, for the block."""
    is_compiled = not model_file(path).exists() and (path / MODEL_FILE).is_file()
    if not is_source(path / MODEL_FILE if is_compiled else path, options):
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

    def is_unsigned(self, port: str) -> bool:
        return UNSIGNED in self._notes.get(port, ())

    @property
    def state_count(self) -> int:
        """How many outputs are the `v_next` of an input `v`. They come last."""
        following = {f"{name}_next" for name in self.input_names}
        return len(list(takewhile(following.__contains__, reversed(self.output_names))))

    def __call__(self, tensors: Tensors) -> list[Array]:
        """Inputs that have a default come after the others, and may be left out."""
        required = self._session.get_inputs()
        with located(self._origin):
            inputs, arrays = (
                [*map(_port, self._inputs)],
                in_order(tensors, self.input_names, "input"),
            )
            if missing := [y.name for y, x in zip(required, arrays, strict=False) if x is None]:
                raise FerryError(f"the .npz file lacks the input {missing[0]!r}")
            if not len(required) <= len(arrays) <= len(inputs):
                listed = ", ".join(f"{name!r} {x}" for name, x in inputs[: len(required)]) or "none"
                raise FerryError(
                    f"got {len(arrays)} inputs, but the model takes {len(required)}: {listed}"
                )
            feeds = {
                name: fit(x, name, wanted, self.is_unsigned(name))
                for (name, wanted), x in zip(inputs, arrays, strict=False)
                if x is not None
            }
            for value in self._session.get_outputs():
                _port(value)  # Refuses what a file can't hold.
            try:
                return run_feeds(self._session, feeds)
            except Exception as error:  # onnxruntime's errors share no narrower class.
                raise FerryError(str(error)) from None


def run_feeds(session: onnxruntime.InferenceSession, feeds: Mapping[str, Array]) -> list[Array]:
    """`session.run`, except that bfloat16 passes too: its bits go by way of OrtValue."""
    gives_bfloat16 = any(value.type == "tensor(bfloat16)" for value in session.get_outputs())
    if not gives_bfloat16 and all(x.dtype != BFLOAT16 for x in feeds.values()):
        return list(session.run(None, feeds))
    values = {name: _to_ort(x) for name, x in feeds.items()}
    return [_from_ort(value) for value in session.run_with_ort_values(None, values)]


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


def _to_ort(array: Array) -> onnxruntime.OrtValue:
    bits = np.asarray(array.view(np.uint16) if array.dtype == BFLOAT16 else array, order="C")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_code(array.dtype))


def _from_ort(value: onnxruntime.OrtValue) -> Array:
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return np.array(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, BFLOAT16).reshape(value.shape())
