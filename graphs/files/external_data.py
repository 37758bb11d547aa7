"""Finding the files that hold a model's weights, by onnxruntime's rule."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.protos import all_graphs, all_nodes


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [x for x in _tensors(model) if x.data_location == onnx.TensorProto.EXTERNAL]


def resolve_locations(model: onnx.ModelProto, path: str | os.PathLike[str]) -> Path:
    """Follow the links in the locations of the model at `path`, and give their common folder.

    Data must lie under the model's folder or, if the model is a link, under its target's: in
    Hugging Face's cache, both files are links into one folder of blobs.
    """
    folder = Path(os.path.realpath(Path(path).parent))
    allowed = (folder, Path(os.path.realpath(path)).parent)

    @cache
    def resolve(location: str) -> Path:
        if location and "\0" not in location and not Path(location).is_absolute():
            file = Path(os.path.realpath(folder / location))
            if any(parent in file.parents for parent in allowed):
                return file
        raise FerryError(f"the external data {location!r} is not a file in the model's folder")

    fields = (field for tensor in external_tensors(model) for field in tensor.external_data)
    files = [(field, resolve(field.value)) for field in fields if field.key == "location"]
    common = Path(os.path.commonpath([file.parent for _, file in files] or [folder]))
    for field, file in files:
        field.value = str(file.relative_to(common))
    return common


def read_data(model: onnx.ModelProto, folder: Path) -> None:
    """Read all the external data into `model`, which then depends on no file."""
    for tensor in external_tensors(model):
        file, start, size = _span(tensor, folder)
        try:
            with file.open("rb") as stream:
                stream.seek(start)
                tensor.raw_data = stream.read(size)
        except OSError as error:
            raise FerryError(f"cannot read {file}: {error.strerror}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _span(tensor: onnx.TensorProto, folder: Path) -> tuple[Path, int, int]:
    """The file, offset and length of its bytes. Without a length, the shape tells."""
    fields = {field.key: field.value for field in tensor.external_data}
    file = folder / fields.get("location", "")
    offset, length = fields.get("offset", "0"), fields.get("length", "0")
    if offset.isdecimal() and length.isdecimal() and file.is_file():
        size = int(length) or _byte_count(tensor)
        if 0 <= size <= file.stat().st_size - int(offset):
            return file, int(offset), size
    raise FerryError(f"the data of {tensor.name!r} is missing from {file}")


def _byte_count(tensor: onnx.TensorProto) -> int:
    try:
        return ir.serde.deserialize_tensor(tensor).nbytes
    except (ir.serde.SerdeError, TypeError):
        raise FerryError(f"{tensor.name!r} has a type that can't be external") from None


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for root in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(root):
            yield from (item.t for item in node.attribute if item.HasField("t"))
            yield from (tensor for item in node.attribute for tensor in item.tensors)
    for graph in all_graphs(model):
        yield from graph.initializer
        yield from (
            x for sparse in graph.sparse_initializer for x in (sparse.values, sparse.indices)
        )
