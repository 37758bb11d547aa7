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
_MAX_SIZES_BYTES = 2**15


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
    large = sum(tensor.nbytes for tensor in _tensors(model)) > MAX_EMBEDDED_BYTES
    data = f"{path.name}.data" if large or external_files(model) else None
    with staged(path.parent, last=path.name) as scratch:
        try:
            _embed_function_constants(model)
            ir.save(
                model,
                scratch / path.name,
                format="protobuf",
                external_data=data,
                size_threshold_bytes=_least_external_bytes(model),
            )
        except (ir.serde.SerdeError, ValueError) as error:  # External data is first read here.
            raise FerryError(f"cannot write {path}: {error.__cause__ or error}") from None


def external_files(model: ir.Model) -> set[Path]:
    """The files that hold the model's external data."""
    import onnx_ir as ir

    return {Path(x.path) for x in _tensors(model) if isinstance(x, ir.ExternalTensor)}


def _embed_function_constants(model: ir.Model) -> None:
    """onnx_ir moves no external data of functions, which would be left pointing nowhere."""
    import onnx_ir as ir

    for node in (node for function in model.functions.values() for node in function.all_nodes()):
        for name, item in list(node.attributes.items()):
            if isinstance(item.value, ir.ExternalTensor):
                (tensor,) = ir.external_data.convert_tensors_from_external([item.value])
                node.attributes[name] = ir.AttrTensor(name, tensor)


def _least_external_bytes(model: ir.Model) -> int:
    """Above what may be a list of sizes, since onnxruntime's shape rules read no external data."""
    lists = (x for x in _tensors(model) if x.dtype.name == "INT64" and len(x.shape) == 1)
    return max([256, *(x.nbytes + 1 for x in lists if x.nbytes <= _MAX_SIZES_BYTES)])


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Those of initializers and attributes, in subgraphs and functions too."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            constants = (value.const_value for value in graph.initializers.values())
            yield from (tensor for tensor in constants if tensor is not None)
            attributes = (item for node in graph for item in node.attributes.values())
            yield from (x.value for x in attributes if x.type.name == "TENSOR" and not x.is_ref())
