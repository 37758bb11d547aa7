"""A model and its kernels as two files, for any onnxruntime in any language."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from onnxruntime_extensions import default_opset_domain

from onnx_ferry.converters.formats import convert_file
from onnx_ferry.converters.options import DEFAULT_OPTIONS, ConversionOptions
from onnx_ferry.converters.sniffing import is_onnx
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.external_data import external_tensors, resolve_locations
from onnx_ferry.graphs.files.loading import ModelSource
from onnx_ferry.graphs.files.maps import from_proto
from onnx_ferry.graphs.files.protos import all_nodes, copy_model, read_model
from onnx_ferry.graphs.files.saving import (
    external_files,
    make_folder,
    refuse_overwriting,
    save_model,
    scratch_folder,
    staged,
)
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops.compiler.cache import object_code
from onnx_ferry.ops.compiler.code import Code, Compiled, Loaded
from onnx_ferry.ops.compiler.linker import find_linker, link_library
from onnx_ferry.ops.compiler.processor import Processor, targeting
from onnx_ferry.passes.fusion.planners import PLANNERS
from onnx_ferry.passes.lowering import lower
from onnx_ferry.runtime import direct, pyop_ports
from onnx_ferry.runtime.binding import bind_nodes
from onnx_ferry.runtime.custom_op_layout import NATIVE_HALF
from onnx_ferry.runtime.registration import registration_code

MODEL_FILE, LIBRARY_FILE = "model.onnx", "kernels.so"
_DOMAIN_PREFIX = f"{DOMAIN}.compiled."


def compile(model: ModelSource, folder: str | os.PathLike[str], *, cpu: str = "host") -> None:
    """Write `folder/model.onnx`, bound to the kernels in the library `folder/kernels.so`.

    `model` is a ModelProto, or the path of an ONNX model or a source. The kernels run on the
    processor that `cpu` names ("host", "x86-64-v3", ...), and on any with all its features.
    """
    if isinstance(model, (str, os.PathLike)):
        compile_file(Path(model), Path(folder), cpu)
    else:
        copy = copy_model(model)  # Any external data is in the working folder.
        _compile(copy, resolve_locations(copy, MODEL_FILE), Path(folder), cpu, [])


def compile_file(
    path: Path, folder: Path, cpu: str, options: ConversionOptions = DEFAULT_OPTIONS
) -> None:
    with located(path):
        needs_converting = not is_onnx(path)
    with scratch_folder() as scratch:  # By way of a file, so that a model over 2 GB works too.
        file, inputs = path, [path]
        if needs_converting:
            converted, inputs = convert_file(path, options)
            save_model(converted, file := scratch / MODEL_FILE)
        with located(path):
            model = read_model(file)
            _compile(model, resolve_locations(model, file), folder, cpu, inputs)


def _compile(
    model: onnx.ModelProto, data_folder: Path, folder: Path, cpu: str, inputs: Sequence[Path]
) -> None:
    processor, linker = Processor.named(cpu).checked(), find_linker()
    if any(map(_is_bound, all_nodes(model.graph.node))):
        raise FerryError("this model is bound to kernels already; compile the original")
    with targeting(processor), direct.collected() as kernels:
        model = bind_nodes(model, partial(direct.kernel_nodes, standalone=True), PLANNERS)
    if any(function.overload for function in model.functions):  # Some releases ignore those.
        model = lower(model)
    objects = [_object_code(code, processor) for code in kernels.values()]
    if kernels:
        objects.append(object_code(NATIVE_HALF, processor))

    # With a domain of its own, a model can't meet another model's library, or an older one.
    domain = _DOMAIN_PREFIX + _digest(model, data_folder, objects)
    node_types = _move_to_domain(model, domain)
    symbols = {key: code.symbol for key, code in kernels.items()}
    library = link_library(
        linker, [registration_code(domain, node_types, symbols, processor), *objects]
    )
    _write(model, data_folder, library, folder, inputs)


def _digest(model: onnx.ModelProto, data_folder: Path, objects: Sequence[bytes]) -> str:
    """Weights count too: onnxruntime refuses options that have one domain from two libraries."""
    digest = hashlib.sha256(b"".join(objects))
    for part in (*model.graph.node, *model.graph.initializer):
        digest.update(part.SerializeToString(deterministic=True))
    fields = (field for tensor in external_tensors(model) for field in tensor.external_data)
    for location in sorted({field.value for field in fields if field.key == "location"}):
        try:
            with (data_folder / location).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise FerryError(f"cannot read {data_folder / location}: {error.strerror}") from None
    return digest.hexdigest()[:16]


def _is_bound(node: onnx.NodeProto) -> bool:
    return direct.is_bound(node) or node.domain.startswith((pyop_ports.DOMAIN, _DOMAIN_PREFIX))


def _object_code(code: Code, processor: Processor) -> bytes:
    if isinstance(code, Loaded):
        raise FerryError(f"the kernel {code} can't join a library: {code.reason}")
    return code.object_code if isinstance(code, Compiled) else object_code(code, processor)


def _move_to_domain(model: onnx.ModelProto, domain: str) -> list[str]:
    """Take the bound nodes out of the extensions' domain. Returns their types."""
    nodes = list(all_nodes(model.graph.node))
    bound = list(filter(direct.is_bound, nodes))
    for node in bound:
        node.domain = domain
    if bound:
        model.opset_import.add(domain=domain, version=1)
    if all(node.domain != default_opset_domain() for node in nodes):
        for entry in [x for x in model.opset_import if x.domain == default_opset_domain()]:
            model.opset_import.remove(entry)
    return sorted({node.op_type for node in bound})


def _write(
    proto: onnx.ModelProto, data_folder: Path, library: bytes, folder: Path, inputs: Sequence[Path]
) -> None:
    has_external_data, model = bool(external_tensors(proto)), from_proto(proto)
    if has_external_data:
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            ir.external_data.set_base_dir(graph, data_folder)
    targets = [folder / name for name in (MODEL_FILE, f"{MODEL_FILE}.data", LIBRARY_FILE)]
    refuse_overwriting(targets, [*inputs, *external_files(model)])
    make_folder(folder)
    with staged(folder, last=MODEL_FILE) as scratch:
        save_model(model, scratch / MODEL_FILE)
        (scratch / LIBRARY_FILE).write_bytes(library)
