"""Handing a model to onnxruntime, with as few copies of its weights as can be."""

import gc
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeAlias

import onnx_ir as ir
import onnxruntime

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files import wire
from onnx_ferry.graphs.files.loading import MappedTensor
from onnx_ferry.graphs.files.saving import tensors_on_disk
from onnx_ferry.graphs.rewriting.inspection import all_initializers, all_nodes, root_graphs
from onnx_ferry.graphs.state import model_state
from onnx_ferry.runtime import direct, library
from onnx_ferry.runtime.interrupts import InterruptibleSession

Source: TypeAlias = bytes | str | os.PathLike[str]
Providers: TypeAlias = Sequence[str | tuple[str, dict[Any, Any]]]
Reopen: TypeAlias = Callable[[Providers | None, Any, onnxruntime.InferenceSession], object]

DATA_FOLDER_KEY: Final = "session.model_external_initializers_file_folder_path"
"""The one way to say where the weights of a model in memory are. An empty entry means nowhere."""
_MAX_EMBEDDED_BYTES = 2**27
_MAX_KEPT_BYTES = 2**24
"""A session keeps the bytes that it was made of. It is done with a file once it has loaded."""
_UNSET_SEVERITY, _ERRORS_ONLY = -1, 3
_ADVICE: Final = (
    ". To give another tool's node a kernel, define it with onnx_ferry.operator first; "
    "on the command line, --import runs such a definition"
)

_lock = threading.RLock()


@dataclass(frozen=True)
class Arguments:
    """Those of `InferenceSession`, after the model."""

    options: onnxruntime.SessionOptions | None = None
    providers: Providers | None = None
    provider_options: Sequence[dict[Any, Any]] | None = None
    others: Mapping[str, Any] = field(default_factory=dict)
    has_state: bool = False

    def open(self, source: Source, session: onnxruntime.InferenceSession | None = None) -> Any:
        """A new session, or `session` anew."""
        session = session or onnxruntime.InferenceSession.__new__(onnxruntime.InferenceSession)
        arguments = self.options, self.providers, self.provider_options
        try:
            with _without_warnings(self.options) if self.has_state else nullcontext():
                onnxruntime.InferenceSession.__init__(session, source, *arguments, **self.others)
        except Exception as error:  # onnxruntime's errors share no narrower class.
            advice = _ADVICE if "is not a registered function/op" in str(error) else ""
            raise FerryError(f"onnxruntime cannot load the model: {error}{advice}") from error
        return session

    def with_options_for(self, model: ir.Model) -> "Arguments":
        domains = {node.domain for graph in root_graphs(model) for node in all_nodes(graph)}
        options = self.options or library.options_for(domains)
        return replace(self, options=options, has_state=bool(model_state(model)))


class _ReopeningSession(InterruptibleSession):
    """What it was loaded from is gone, so other providers mean starting from the source again."""

    reopen: Reopen

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        self.reopen(providers, provider_options, self)


def open_bound(
    model: ir.Model,
    arguments: Arguments,
    session: onnxruntime.InferenceSession | None = None,
    *,
    reopen: Reopen | None = None,
    may_embed: bool = False,
) -> onnxruntime.InferenceSession:
    """This uses `model` up. A caller's options are left as they were."""
    is_borrowed, arguments = arguments.options is not None, arguments.with_options_for(model)
    if is_borrowed and may_embed:
        _embed_if_small(model)
    on_disk = tensors_on_disk(model)
    folder = str(on_disk[0].base_dir) if on_disk else ""
    user_type = direct.NODE_PREFIX + direct.USER_TYPE
    runs_python = any(node.op_type == user_type for node in all_nodes(model.graph))
    pieces = wire.serialize(model)
    as_file = (
        sum(map(len, pieces)) > _MAX_KEPT_BYTES and hasattr(os, "memfd_create") and not on_disk
    )
    if session is None and reopen and (as_file or (folder and is_borrowed)):
        session = _ReopeningSession.__new__(_ReopeningSession)
        session.reopen = reopen
    elif session is None and runs_python:
        session = InterruptibleSession.__new__(InterruptibleSession)
    if as_file:
        with open(os.memfd_create("model"), "wb") as file:  # noqa: PTH123
            file.writelines(pieces)
            file.flush()
            pieces.clear()
            gc.collect(0)  # A graph is full of cycles, and its weights would add to the peak.
            return arguments.open(f"/proc/self/fd/{file.fileno()}", session)
    with _data_folder(arguments.options, folder, is_borrowed):
        return arguments.open(b"".join(pieces), session)


def _embed_if_small(model: ir.Model) -> None:
    """Then the options need no folder."""
    values = all_initializers(model)
    mapped = {x: x.const_value for x in values if isinstance(x.const_value, MappedTensor)}
    if sum(tensor.nbytes for tensor in mapped.values()) <= _MAX_EMBEDDED_BYTES:
        for value, tensor in mapped.items():
            value.const_value = ir.Tensor(tensor.numpy(), name=value.name)


@contextmanager
def _without_warnings(options: onnxruntime.SessionOptions) -> Iterator[None]:
    """onnxruntime warns of each input that has a default. A level that the caller set stays."""
    with _lock:
        if (level := options.log_severity_level) == _UNSET_SEVERITY:
            options.log_severity_level = _ERRORS_ONLY
        try:
            yield
        finally:
            options.log_severity_level = level


@contextmanager
def _data_folder(options: onnxruntime.SessionOptions, folder: str, restore: bool) -> Iterator[None]:
    """Options can't be copied, or lose an entry. A folder of the caller's own goes first."""
    if not folder:
        yield
        return
    with _lock:
        try:
            is_set = bool(options.get_session_config_entry(DATA_FOLDER_KEY))
        except RuntimeError:
            is_set = False
        if not is_set:
            options.add_session_config_entry(DATA_FOLDER_KEY, folder)
        try:
            yield
        finally:
            if restore and not is_set:
                options.add_session_config_entry(DATA_FOLDER_KEY, "")
