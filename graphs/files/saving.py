"""Writing files whole or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.disguises import restore_in_file
from onnx_ferry.graphs.files.suffixes import ONNX, refuse_misleading_name
from onnx_ferry.graphs.rewriting.inspection import root_graphs

# Protocol buffers end at 2 GiB; the difference is room for the nodes.
MAX_EMBEDDED_BYTES = 2**31 - 2**26
_MAX_SIZES_BYTES = 2**15
SCRATCH_PREFIX = ".onnx-ferry-"

scratch_guard: ContextVar[Callable[[Path], AbstractContextManager[object]]] = ContextVar(
    "scratch_guard", default=nullcontext
)
"""Entered for the life of each scratch folder. Signals are the program's, so it sets this."""


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder that only its owner can read.

    On Windows, one in `parent` inherits its permissions: a file that moves out keeps its folder's.
    """
    folder = Path(parent or tempfile.gettempdir(), SCRATCH_PREFIX + os.urandom(8).hex())
    with scratch_guard.get()(folder):
        try:
            folder.mkdir(0o777 if parent and os.name == "nt" else 0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged(folder: Path, last: str = "") -> Iterator[Path]:
    """A scratch folder whose files go into `folder` on success, the one named `last` last."""
    target = folder / last
    try:
        place = Path(os.path.realpath(target)).parent if last else folder
        with scratch_folder(None if _is_stream(target) else place) as scratch:
            yield scratch
            for file in sorted(scratch.iterdir(), key=lambda file: file.name == last):
                _deliver(file, target := folder / file.name)
    except OSError as error:
        raise FerryError(f"cannot write {target}: {error.strerror or error}") from None


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Links and other spellings of an input's path count too."""
    existing = [path for path in inputs if path.exists()]
    for output in filter(Path.exists, outputs):
        if any(output.samefile(path) for path in existing):
            raise FerryError(f"{output} is also an input; choose another place for the result")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FerryError(f"cannot make the folder {folder}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _deliver(file: Path, target: Path) -> None:
    """Give `target` the contents of `file`, and change nothing else about it.

    A rename does that in one step, unless `target` is a pipe or a device, or has other hard
    links, another owner or another disk.
    """
    real, new = Path(os.path.realpath(target)), file.stat()
    try:
        old = target.stat()
    except FileNotFoundError:
        shutil.move(file, real)
        return
    traits = attrgetter("st_nlink", "st_uid", "st_gid", "st_dev")
    if stat.S_ISREG(old.st_mode) and traits(old) == traits(new):
        file.chmod(stat.S_IMODE(old.st_mode))
        file.replace(real)
        return
    with file.open("rb") as source, target.open("wb") as sink:
        shutil.copyfileobj(source, sink)


def save_model(model: ir.Model, path: str | os.PathLike[str]) -> None:
    """Write `model`, with its weights in `<path>.data` if they are large or external already."""
    refuse_misleading_name(path := Path(path), ONNX)
    large = sum(tensor.nbytes for tensor in stored_tensors(model)) > MAX_EMBEDDED_BYTES
    data = f"{path.name}.data" if large or external_files(model) else None
    with staged(path.parent, last=path.name) as scratch:
        if data and _is_stream(path):
            raise FerryError(f"cannot write {path}: the weights need a second file beside it")
        try:
            _embed_function_constants(model)
            ir.save(
                model,
                scratch / path.name,
                format="protobuf",
                external_data=data,
                size_threshold_bytes=_least_external_bytes(model),
            )
            restore_in_file(scratch / path.name, model)
        except (ir.serde.SerdeError, ValueError) as error:  # External data is first read here.
            raise FerryError(f"cannot write {path}: {error.__cause__ or error}") from None


def external_files(model: ir.Model) -> set[Path]:
    """The files that hold the model's external data."""
    return {Path(x.path) for x in tensors_on_disk(model)}


def tensors_on_disk(model: ir.Model) -> list[ir.ExternalTensor]:
    return [x for x in stored_tensors(model) if isinstance(x, ir.ExternalTensor)]


def _embed_function_constants(model: ir.Model) -> None:
    """onnx_ir moves no external data of functions, which would be left pointing nowhere."""
    for node in (node for function in model.functions.values() for node in function.all_nodes()):
        for name, item in list(node.attributes.items()):
            if isinstance(item.value, ir.ExternalTensor):
                (tensor,) = ir.external_data.convert_tensors_from_external([item.value])
                node.attributes[name] = ir.AttrTensor(name, tensor)


def _least_external_bytes(model: ir.Model) -> int:
    """Above what may be a list of sizes, since onnxruntime's shape rules read no external data."""
    lists = (x for x in stored_tensors(model) if x.dtype.name == "INT64" and len(x.shape) == 1)
    return max([256, *(x.nbytes + 1 for x in lists if x.nbytes <= _MAX_SIZES_BYTES)])


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Those of initializers and attributes, in subgraphs and functions too."""
    for root in root_graphs(model):
        for graph in (root, *root.subgraphs()):
            constants = (value.const_value for value in graph.initializers.values())
            yield from (tensor for tensor in constants if tensor is not None)
            attributes = (item for node in graph for item in node.attributes.values())
            yield from (x.value for x in attributes if x.type.name == "TENSOR" and not x.is_ref())
