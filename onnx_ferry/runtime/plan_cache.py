"""Bound models, kept beside their kernels: planning takes longer than the rest of a warm start."""

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Final

import onnx
from google.protobuf.message import EncodeError

from onnx_ferry.graphs.files.protos import all_nodes
from onnx_ferry.graphs.operator import DOMAIN, is_ours
from onnx_ferry.ops import base
from onnx_ferry.ops.compiler import cache
from onnx_ferry.ops.compiler.code import Compiled, Staged
from onnx_ferry.ops.compiler.processor import default_processor, target
from onnx_ferry.passes.fusion.plan import Plan, Planner
from onnx_ferry.runtime import direct
from onnx_ferry.runtime.binding import bind_nodes

_FEWEST_NODES: Final = 12
_MOST_BYTES: Final = 1 << 25
"""A larger model takes onnxruntime long to load anyway, and would soon fill the disk."""
_FIXED_DOMAINS: Final = {"", "ai.onnx", DOMAIN}
"""A user's operator can mean something else in the next process."""


def bind_with_cache(model: onnx.ModelProto, planners: Sequence[Planner]) -> onnx.ModelProto:
    """As `bind_nodes` on the direct bridge."""
    name = _entry_name(model, planners)
    if name and (bound := _recall(name)):
        return bound
    with direct.collected() as kernels:
        bound = bind_nodes(model, direct.kernel_nodes, planners)
    for code in kernels.values():
        direct.provide(code)
    staged = {code.symbol: code.module for code in kernels.values() if isinstance(code, Staged)}
    if name and kernels and len(staged) == len(kernels):
        entry = json.dumps(staged).encode() + b"\n" + bound.SerializeToString()
        cache.write(name, entry)  # It holds the weights.
    return bound


def _entry_name(model: onnx.ModelProto, planners: Sequence[Planner]) -> str | None:
    if os.environ.get("ONNX_FERRY_NO_MODEL_CACHE"):
        return None
    nodes = list(all_nodes(model.graph.node))
    if len(nodes) < _FEWEST_NODES or not {node.domain for node in nodes} <= _FIXED_DOMAINS:
        return None
    try:
        source = model.SerializeToString()
    except (EncodeError, ValueError):  # Over 2 GB.
        return None
    if len(source) > _MOST_BYTES:
        return None
    modules = base.__name__, is_ours.__module__, __name__
    sources = [cache.fingerprint(module, target()) for module in modules]
    digest = hashlib.sha256(source)
    digest.update(repr((onnx.__version__, sources, [x.__name__ for x in planners])).encode())
    return cache.entry_name(f"plan_{digest.hexdigest()}", Plan.__module__, target())


def _recall(name: str) -> onnx.ModelProto | None:
    if not (stored := cache.read(name)):
        return None
    kernels, _, bound = stored.partition(b"\n")
    for symbol, module in json.loads(kernels).items():
        if not (object_code := cache.read(cache.entry_name(symbol, module, default_processor()))):
            return None
        direct.provide(Compiled(symbol, object_code))
    return onnx.ModelProto.FromString(bound)
