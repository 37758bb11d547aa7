"""Telling onnxruntime where the weights of a model in memory are, and then letting it forget.

The only way is an entry in the session options, which can be neither copied nor have an entry
removed. An empty entry means none.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import onnx
import onnxruntime

from onnx_ferry.graphs.files.external_data import external_tensors
from onnx_ferry.runtime.interrupts import InterruptibleSession
from onnx_ferry.runtime.trials import rejection

DATA_FOLDER_KEY: Final = "session.model_external_initializers_file_folder_path"

_lock = threading.RLock()


def supplies_weights(options: onnxruntime.SessionOptions, model: onnx.ModelProto) -> bool:
    """Whether `options` hold tensors or files that stand in for `model`'s external ones."""
    fields = (field for tensor in external_tensors(model) for field in tensor.external_data)
    weights = []
    for location in {field.value for field in fields if field.key == "location"}:
        weight = onnx.TensorProto(name=f"probe {location}", dims=[1], data_location="EXTERNAL")
        weight.data_type = onnx.TensorProto.FLOAT
        weight.external_data.add(key="location", value=location)
        weight.external_data.add(key="offset", value=str(2**60))
        weights.append(weight)
    node = onnx.helper.make_node("Sum", [weight.name for weight in weights], ["y"])
    reason = rejection(options, node, weights) if weights else None
    return any(sign in (reason or "") for sign in ("InjectExternal", "existing initializer"))


class SessionWithDataFolder(InterruptibleSession):
    """Has its folder in the caller's options only while it loads the model."""

    def __init__(
        self,
        model: bytes,
        options: onnxruntime.SessionOptions,
        providers: Sequence[Any] | None,
        folder: Path,
    ) -> None:
        self._borrowed_options, self._data_folder = options, folder
        with self._folder_in_options():
            super().__init__(model, options, providers)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        with self._folder_in_options():  # It loads the model again.
            super().set_providers(providers, provider_options)

    @contextmanager
    def _folder_in_options(self) -> Iterator[None]:
        options = self._borrowed_options
        with _lock:
            try:
                before = options.get_session_config_entry(DATA_FOLDER_KEY)
            except RuntimeError:
                before = ""
            options.add_session_config_entry(DATA_FOLDER_KEY, str(self._data_folder))
            try:
                yield
            finally:
                options.add_session_config_entry(DATA_FOLDER_KEY, before)
