"""Writing files whole or not at all."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_ferry.errors import FerryError

if TYPE_CHECKING:
    import onnx_ir as ir

# Protocol buffers end at 2 GiB; the difference is room for the nodes.
MAX_EMBEDDED_BYTES = 2**31 - 2**26


@contextmanager
def staged(folder: Path, last: str = "") -> Iterator[Path]:
    """A scratch folder whose files move into `folder` on success, the one named `last` last."""
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".onnx-ferry-") as scratch:
            yield Path(scratch)
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == last):
                file.replace(folder / file.name)
    except OSError as error:
        raise FerryError(f"cannot write {folder / last}: {error.strerror or error}") from None


def save_model(model: ir.Model, path: str | os.PathLike[str]) -> None:
    """Write `model`, with its weights in `<path>.data` if they are large or external already."""
    import onnx_ir as ir

    path = Path(path)
    large = sum(tensor.nbytes for tensor in _weights(model)) > MAX_EMBEDDED_BYTES
    data = f"{path.name}.data" if large or external_files(model) else None
    with staged(path.parent, last=path.name) as scratch:
        try:
            ir.save(model, scratch / path.name, format="protobuf", external_data=data)
        except (ir.serde.SerdeError, ValueError) as error:  # External data is first read here.
            raise FerryError(f"cannot write {path}: {error.__cause__ or error}") from None


def external_files(model: ir.Model) -> set[Path]:
    """The files that hold the model's external data."""
    import onnx_ir as ir

    return {Path(x.path) for x in _weights(model) if isinstance(x, ir.ExternalTensor)}


def _weights(model: ir.Model) -> list[ir.TensorProtocol]:
    values = (value for graph in model.graphs() for value in graph.initializers.values())
    return [value.const_value for value in values if value.const_value is not None]
