"""onnxruntime sessions in which our nodes run on our kernels."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import onnx
import onnxruntime
from google.protobuf.message import EncodeError

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.external_data import embed_data, external_tensors, resolve_locations
from onnx_ferry.graphs.files.protos import all_nodes, copy_model, read_model
from onnx_ferry.ops.user import hosting
from onnx_ferry.passes.fusion.plan import Planner
from onnx_ferry.passes.fusion.planners import PLANNERS
from onnx_ferry.passes.fusion.sequences import join_sequences
from onnx_ferry.runtime import direct, library, pyop, pyop_ports
from onnx_ferry.runtime.binding import Bridge, bind_nodes
from onnx_ferry.runtime.data_folder import DATA_FOLDER_KEY, SessionWithDataFolder, supplies_weights
from onnx_ferry.runtime.interrupts import InterruptibleSession
from onnx_ferry.runtime.plan_cache import bind_with_cache
from onnx_ferry.runtime.trials import replaces_initializers

BridgeName: TypeAlias = Literal["auto", "direct", "pyop"]

_CPU = "CPUExecutionProvider"
_AZURE = "AzureExecutionProvider"  # First among the available ones, though it takes no nodes.
_NO_OPTIMIZATION = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_MAX_EMBEDDED_BYTES = 2**27  # A session keeps such weights twice; it maps larger ones from disk.
_LOADED_TOO_EARLY = (
    "these options loaded onnxruntime-extensions before onnx-ferry's kernels joined it; "
    "call onnx_ferry.register(options) in place of register_custom_ops_library"
)

_log = logging.getLogger("onnx_ferry")


@hosting.owning
def session(
    model: onnx.ModelProto | str | os.PathLike[str],
    options: onnxruntime.SessionOptions | None = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
    bridge: BridgeName = "auto",
) -> onnxruntime.InferenceSession:
    """Open a model, or the ONNX file at a path, with our nodes bound to our kernels.

    `options` and `providers` are onnxruntime's. "auto" is the direct bridge where there is one.
    """
    chosen = _choose(bridge)
    if options is not None and not library.ensure_loaded(options):
        _log.warning("running portable bodies: %s", _LOADED_TOO_EARLY)
        chosen = _take_nothing
    planners = _planners(chosen, options, providers)

    def bind(model: onnx.ModelProto) -> onnx.ModelProto:
        if not planners or (options is not None and replaces_initializers(options, model)):
            return bind_nodes(model, chosen)  # Fused kernels would keep the model's own weights.
        return bind_with_cache(model, planners)

    if not isinstance(model, (str, os.PathLike)):
        bound = bind(copy_model(model))
        return _open(bound, options or library.options_for(bound), providers)
    with located(model):
        bound = bind(read_model(model))
        folder = resolve_locations(bound, model)
        if options is None:
            options = library.options_for(bound)
            options.add_session_config_entry(DATA_FOLDER_KEY, str(folder))
            return _open(bound, options, providers)
        if not supplies_weights(options, bound):
            embed_data(bound, folder, _MAX_EMBEDDED_BYTES)  # Then the options need no folder.
        return _open(bound, options, providers, folder if external_tensors(bound) else None)


def bind(model: onnx.ModelProto, bridge: BridgeName = "auto") -> onnx.ModelProto:
    """A copy of `model` that runs on our kernels, given options that `register` has prepared.

    The copy is for this process only: save `model` itself.
    """
    chosen = _choose(bridge)
    return bind_nodes(copy_model(model), chosen, _planners(chosen))


def register(options: onnxruntime.SessionOptions) -> onnxruntime.SessionOptions:
    """Load onnxruntime-extensions, with our kernels, into `options` unless they have it.

    Returns `options`. Declare any PyOps of your own first; they are loaded too.
    """
    if not library.ensure_loaded(options):
        raise FerryError(_LOADED_TOO_EARLY)
    return options


def _choose(bridge: str) -> Bridge:
    if bridge not in ("auto", "direct", "pyop"):
        raise FerryError(f"bridge must be 'auto', 'direct' or 'pyop', got {bridge!r}")
    if bridge != "pyop" and direct.available():
        return direct.kernel_nodes
    if bridge == "direct":
        raise FerryError(
            "there is no direct bridge in this build of onnxruntime-extensions, "
            "or before onnxruntime 1.18; use 'pyop'"
        )
    return pyop.kernel_nodes


def _planners(
    bridge: Bridge,
    options: onnxruntime.SessionOptions | None = None,
    providers: Sequence[Any] | None = None,
) -> Sequence[Planner]:
    """Fused kernels would take nodes from another provider, and spoil a saved optimized model."""
    names = (item if isinstance(item, str) else item[0] for item in providers or ())
    first = next((name for name in names if name != _AZURE), _CPU)
    if bridge is not direct.kernel_nodes or first != _CPU:
        return ()
    if options is None:
        return PLANNERS
    unoptimized = options.graph_optimization_level == _NO_OPTIMIZATION
    has_provider = not providers and getattr(options, "has_providers", bool)()  # Since 1.22.
    if unoptimized or has_provider or options.optimized_model_filepath:
        return ()
    return [x for x in PLANNERS if x is not join_sequences or not options.enable_profiling]


def _take_nothing(*_: object) -> list[onnx.NodeProto]:
    return []


def _is_kernel(node: onnx.NodeProto) -> bool:
    return node.domain == pyop_ports.DOMAIN or direct.is_bound(node)


def _open(
    model: onnx.ModelProto,
    options: onnxruntime.SessionOptions,
    providers: Sequence[Any] | None,
    folder: Path | None = None,
) -> onnxruntime.InferenceSession:
    if options.optimized_model_filepath and any(map(_is_kernel, all_nodes(model.graph.node))):
        _log.warning(
            "%s will hold the names of this process's kernels, and no other process can open it; "
            "save the original model instead",
            options.optimized_model_filepath,
        )
    try:
        serialized = model.SerializeToString()
    except (EncodeError, ValueError):
        raise FerryError("a model over 2 GB must be saved, and opened by its path") from None
    try:
        if folder:
            return SessionWithDataFolder(serialized, options, providers, folder)
        if direct.has_user_kernels(model):
            return InterruptibleSession(serialized, options, providers)
        return onnxruntime.InferenceSession(serialized, options, providers)
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise FerryError(f"onnxruntime cannot load the model: {error}") from error
