"""onnxruntime sessions in which our nodes run on our kernels."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.message import EncodeError

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.loading import load_model, release_files, view_model
from onnx_ferry.graphs.files.prefixes import MENDED_KEY
from onnx_ferry.graphs.files.protos import copy_model
from onnx_ferry.graphs.files.saving import tensors_on_disk
from onnx_ferry.graphs.rewriting.inspection import all_nodes, all_values, stored_tensor
from onnx_ferry.graphs.rewriting.scopes import EachGraph
from onnx_ferry.ops.kernels.layers.lending import lending
from onnx_ferry.ops.user import hosting
from onnx_ferry.runtime import direct, library, pyop, pyop_ports
from onnx_ferry.runtime.binding import (
    FALLBACKS,
    Bridge,
    Passes,
    RefusalError,
    bind_model,
    fused_if_possible,
    root_cause,
)
from onnx_ferry.runtime.opening import Arguments, Providers, Source, open_bound
from onnx_ferry.runtime.probes import replaces_weights
from onnx_ferry.runtime.sole_kernel import SoleKernel
from onnx_ferry.targets.native.pipeline import fusion_passes

BridgeName: TypeAlias = Literal["auto", "direct", "pyop"]

_CPU = "CPUExecutionProvider"
_AZURE = "AzureExecutionProvider"  # First among the available ones, though it takes no nodes.
_NO_OPTIMIZATION = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_LOADED_TOO_EARLY = (
    "these options loaded onnxruntime-extensions before onnx-ferry's kernels joined it; "
    "call onnx_ferry.register(options) in place of register_custom_ops_library"
)

_log = logging.getLogger("onnx_ferry")


def session(
    model: onnx.ModelProto | Source,
    options: onnxruntime.SessionOptions | None = None,
    providers: Providers | None = None,
    bridge: BridgeName = "auto",
    *,
    sess_options: onnxruntime.SessionOptions | None = None,
    provider_options: Any = None,
    **others: Any,
) -> onnxruntime.InferenceSession:
    """Open a model, its bytes or its file, with our nodes bound to our kernels.

    "auto" is the direct bridge where there is one. The other arguments are `InferenceSession`'s,
    and `options` is short for `sess_options`.
    """
    if options is not None and sess_options is not None:
        raise FerryError("give options or sess_options, not both")
    arguments = Arguments(options or sess_options, providers, provider_options, others)
    chosen = _choose(bridge)
    if arguments.options is not None and not library.ensure_loaded(arguments.options):
        _log.warning("running portable bodies: %s", _LOADED_TOO_EARLY)
        chosen = _take_nothing
    return _open(_source_of(model), chosen, arguments)


def bind(model: onnx.ModelProto, bridge: BridgeName = "auto") -> onnx.ModelProto:
    """A copy of `model` that runs on our kernels, given options that `register` has prepared.

    The copy is for this process only: save `model` itself.
    """
    chosen, copy = _choose(bridge), copy_model(model)
    copy.ClearField("training_info")

    def attempt(fusion: Passes) -> onnx.ModelProto:
        graph = load_model(copy)
        changed = bind_model(graph, chosen, fusion, always=graph.meta[MENDED_KEY])
        return to_proto(graph) if changed else copy

    return fused_if_possible(attempt, _fusion(chosen, Arguments()))


def register(options: onnxruntime.SessionOptions) -> onnxruntime.SessionOptions:
    """Load onnxruntime-extensions, with our kernels, into `options` unless they have it.

    Returns `options`. Declare any PyOps of your own first; they are loaded too.
    """
    if not library.ensure_loaded(options):
        raise FerryError(_LOADED_TOO_EARLY)
    return options


def _source_of(model: onnx.ModelProto | Source) -> Source:
    if isinstance(model, (bytes, str, os.PathLike)):
        return model
    if not isinstance(model, onnx.ModelProto):
        raise FerryError(f"expected a ModelProto, bytes or a path, got {type(model).__name__}")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise FerryError("a model over 2 GB must be saved, and opened by its path") from None


@hosting.owning
def _open(source: Source, bridge: Bridge, arguments: Arguments, session: Any = None) -> Any:
    """Fused if that works; else bound; else, unless we refuse it, just as onnxruntime would."""

    def reopen(providers: Providers | None, provider_options: Any, session: Any) -> None:
        changed = replace(arguments, providers=providers, provider_options=provider_options)
        _open(source, bridge, changed, session)

    def attempt(fusion: Passes) -> onnxruntime.InferenceSession:
        model = view_model(source)
        is_final = arguments.options is None or not _replaces_weights(arguments.options, model)
        fusion, on_cpu = fusion if is_final else (), _is_on_cpu(arguments)
        with lending() as weights:
            sole = SoleKernel(weights)
            changed = bind_model(
                model,
                bridge,
                fusion and [*fusion, EachGraph(sole.find)],
                has_final_weights=is_final,
                on_cpu=on_cpu,
                always=model.meta[MENDED_KEY],
            )
        if not changed:
            complete = arguments.with_options_for(model)
            del model
            return complete.open(source, session)
        _warn_if_saved(model, arguments.options)
        opened = open_bound(model, arguments, session, reopen=reopen, may_embed=is_final)
        opened._lent_weights, opened._sole_kernel = weights, sole
        return opened

    with nullcontext() if isinstance(source, bytes) else located(source), _without_collections():
        try:
            return fused_if_possible(attempt, _fusion(bridge, arguments))
        except RefusalError:
            raise
        except Exception as error:
            try:
                options = arguments.options or register(onnxruntime.SessionOptions())
                plain = replace(arguments, options=options).open(source, session)
            except FerryError as failure:
                raise (error if isinstance(error, FerryError) else failure) from error.__cause__
            FALLBACKS.warning("running without our kernels: %s", root_cause(error))
            return plain


@contextmanager
def _without_collections() -> Iterator[None]:
    """Searching a growing graph for garbage would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        release_files(generation=0)  # Nothing has aged meanwhile.
        if was_enabled:
            gc.enable()


def _choose(bridge: str) -> Bridge:
    if bridge not in ("auto", "direct", "pyop"):
        raise FerryError(f"bridge must be 'auto', 'direct' or 'pyop', got {bridge!r}")
    if bridge != "pyop" and direct.available():
        return direct.bind_operator
    if bridge == "direct":
        raise FerryError(
            "there is no direct bridge where its library can't be loaded, "
            "or before onnxruntime 1.18; use 'pyop'"
        )
    return pyop.bind_operator


def _take_nothing(*_: object) -> bool:
    return False


def _is_on_cpu(arguments: Arguments) -> bool:
    if not arguments.providers:
        return not getattr(arguments.options, "has_providers", bool)()  # Since 1.22.
    names = (item if isinstance(item, str) else item[0] for item in arguments.providers)
    return next((x for x in names if x != _AZURE), _CPU) == _CPU


def _fusion(bridge: Bridge, arguments: Arguments) -> Passes:
    """Fused kernels would take nodes from another provider, and spoil a saved optimized model."""
    if bridge is not direct.bind_operator or not _is_on_cpu(arguments):
        return ()
    if (options := arguments.options) is None:
        return fusion_passes()
    unoptimized = options.graph_optimization_level == _NO_OPTIMIZATION
    if unoptimized or options.optimized_model_filepath:
        return ()
    return fusion_passes(sequences=not options.enable_profiling)


def _replaces_weights(options: onnxruntime.SessionOptions, model: ir.Model) -> bool:
    values = all_values(model)
    names = {x.name or "" for x in values if x.is_initializer() or stored_tensor(x) is not None}
    return replaces_weights(options, names, has_files=bool(tensors_on_disk(model)))


def _warn_if_saved(model: ir.Model, options: onnxruntime.SessionOptions | None) -> None:
    kernels = (
        x for x in all_nodes(model.graph) if x.domain == pyop_ports.DOMAIN or direct.is_bound(x)
    )
    if options is not None and options.optimized_model_filepath and any(True for _ in kernels):
        _log.warning(
            "%s will hold the names of this process's kernels, and no other process can open it; "
            "save the original model instead",
            options.optimized_model_filepath,
        )
