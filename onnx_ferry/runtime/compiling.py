"""A model and its kernels as two files, for any onnxruntime in any language."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import onnx_ir as ir
import onnxruntime
from onnxruntime_extensions import default_opset_domain

from onnx_ferry.converters.formats import convert_file
from onnx_ferry.converters.options import DEFAULT_OPTIONS, ConversionOptions
from onnx_ferry.converters.sniffing import is_onnx, model_file
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.loading import ModelSource, graph_of, release_files, view_model
from onnx_ferry.graphs.files.protos import copy_model
from onnx_ferry.graphs.files.saving import (
    external_files,
    make_folder,
    refuse_overwriting,
    save_model,
    scratch_folder,
    staged,
    stored_tensors,
)
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops.compiler.cache import object_code
from onnx_ferry.ops.compiler.code import Code, Compiled, Loaded
from onnx_ferry.ops.compiler.linker import LIBRARY_FORMATS
from onnx_ferry.ops.compiler.processor import Processor, targeting
from onnx_ferry.runtime import direct, library, pyop_ports, registrar
from onnx_ferry.runtime.binding import Passes, RefusalError, bind_model, fused_if_possible
from onnx_ferry.runtime.custom_op_layout import NATIVE_HALF
from onnx_ferry.runtime.opening import Arguments, open_bound
from onnx_ferry.runtime.registration import registration_code
from onnx_ferry.targets.native.pipeline import fusion_passes

MODEL_FILE = "model.onnx"
COMPILED_PREFIX = f"{DOMAIN}.compiled."
_PLATFORM_KEY = f"{COMPILED_PREFIX}platform"


def compile(
    model: ModelSource,
    folder: str | os.PathLike[str],
    *,
    cpu: str = "host",
    member: str | None = None,
) -> None:
    """Write `folder/model.onnx`, bound to the kernels in the library `folder/kernels.so`.

    `model` is a ModelProto, or the path of an ONNX model or a source. The kernels run on the
    processor that `cpu` names ("host", "x86-64-v3", "cortex-a76", ...), and on any with all its
    features. That may be of another architecture than this machine's. `member` picks one of a
    bundle's models.
    """
    if member is not None and (not isinstance(model, (str, os.PathLike)) or is_onnx(Path(model))):
        raise FerryError("member applies to a bundle, and this model is ONNX")
    if isinstance(model, (str, os.PathLike)):
        compile_file(Path(model), Path(folder), cpu, ConversionOptions(member=member))
    else:  # Any external data is in the working folder.
        _compile(lambda: graph_of(copy_model(model), MODEL_FILE), Path(folder), cpu, [])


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
            _compile(lambda: view_model(file), folder, cpu, inputs)
        release_files()


def library_file(cpu: str) -> str:
    return LIBRARY_FORMATS[Processor.named(cpu).object_format].file


def is_compiled(path: Path) -> bool:
    """Whether it is a folder that `compile` wrote, and no TensorFlow.js model's."""
    return not model_file(path).exists() and (path / MODEL_FILE).is_file()


def open_compiled(
    folder: Path, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """A session on what `compile` wrote. It runs the library's code, so a user must ask."""
    with located(folder):
        model, here = view_model(folder / MODEL_FILE), Processor.named("host").platform
        if (there := model.metadata_props.get(_PLATFORM_KEY, here)) != here:
            raise FerryError(
                f"it is compiled for {there}, and this is {here}; "
                "run it there, or compile the model again without --cpu"
            )
        if not (kernels := folder / library_file("host")).is_file():
            raise FerryError(f"there is no {kernels.name}; to run {MODEL_FILE}, give that file")
        if default_opset_domain() in model.opset_imports:
            library.load(options)
        try:
            options.register_custom_ops_library(str(kernels.resolve()))
        except Exception as error:  # onnxruntime's errors share no narrower class.
            raise FerryError(f"cannot load {kernels.name}: {error}") from None
        session: onnxruntime.InferenceSession = Arguments(options).open(folder / MODEL_FILE)
    return session


def _compile(load: Callable[[], ir.Model], folder: Path, cpu: str, inputs: Sequence[Path]) -> None:
    processor = Processor.named(cpu).checked()
    link = LIBRARY_FORMATS[processor.object_format].linker(processor)

    def attempt(fusion: Passes) -> tuple[ir.Model, dict[int, Code], list[bytes]]:
        model = load()
        if any(map(_is_bound, model.graph.all_nodes())):
            raise RefusalError("this model is bound to kernels already; compile the original")
        refuse_overwriting(targets, [*inputs, *external_files(model)])
        with targeting(processor), direct.collected() as kernels:
            bind_model(model, partial(direct.bind_operator, standalone=True), fusion, always=True)
        objects = [_object_code(code, processor) for code in kernels.values()]
        _require_loading(model.clone())
        return model, kernels, objects

    targets = [folder / name for name in (MODEL_FILE, f"{MODEL_FILE}.data", library_file(cpu))]
    model, kernels, objects = fused_if_possible(attempt, fusion_passes())
    if kernels:
        objects.append(object_code(NATIVE_HALF, processor))

    # With a domain of its own, a model can't meet another model's library, or an older one.
    domain = COMPILED_PREFIX + _digest(model, objects)
    model.metadata_props[_PLATFORM_KEY] = processor.platform
    node_types = _move_to_domain(model, domain)
    symbols = {key: code.symbol for key, code in kernels.items()}
    linked = link([registration_code(domain, node_types, symbols, processor), *objects])
    make_folder(folder)
    with staged(folder, last=MODEL_FILE) as scratch:
        save_model(model, scratch / MODEL_FILE)
        (scratch / library_file(cpu)).write_bytes(linked)


def _require_loading(model: ir.Model) -> None:
    """The kernels may be for another processor. Loading calls none, so any code stands in."""
    for node in filter(direct.is_bound, model.graph.all_nodes()):
        node.attributes.add(ir.AttrInt64s("kernels", [direct.provide(NATIVE_HALF)]))
    open_bound(model, Arguments())


def _digest(model: ir.Model, objects: Sequence[bytes]) -> str:
    """Weights count too: onnxruntime refuses options that have one domain from two libraries."""
    digest = hashlib.sha256(b"".join(objects))
    for node in model.graph:
        digest.update(ir.serde.serialize_node(node).SerializeToString(deterministic=True))
    for tensor in stored_tensors(model):
        is_text = tensor.dtype == ir.DataType.STRING
        digest.update(repr(tensor.numpy().tolist()).encode() if is_text else tensor.tobytes())
    return digest.hexdigest()[:16]


def _is_bound(node: ir.Node) -> bool:
    return direct.is_bound(node) or node.domain.startswith((pyop_ports.DOMAIN, COMPILED_PREFIX))


def _object_code(code: Code, processor: Processor) -> bytes:
    if isinstance(code, Loaded):
        raise FerryError(f"the kernel {code} can't join a library: {code.reason}")
    return code.object_code if isinstance(code, Compiled) else object_code(code, processor)


def _move_to_domain(model: ir.Model, domain: str) -> list[str]:
    """Take the bound nodes out of the bridge's domain. Returns their types."""
    bound = list(filter(direct.is_bound, model.graph.all_nodes()))
    for node in bound:
        node.domain, model.opset_imports[domain] = domain, 1
    if all(node.domain != registrar.DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(registrar.DOMAIN, None)
    return sorted({node.op_type for node in bound})
