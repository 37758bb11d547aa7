"""From a loaded model to one whose nodes run on our kernels: read, repair, fuse, check, bind."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias, TypeVar

import onnx_ir as ir

from onnx_ferry.converters.onnx.reader import Original, read
from onnx_ferry.converters.onnx.writer import lacks_bodies, write
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.legal import FAULTS, supply_kernels, without_kernels
from onnx_ferry.graphs.legal.integer_products import (
    KEPT_FLOATS,
    UNSIGNED_EXTREMES,
    UNSIGNED_FACTORS,
)
from onnx_ferry.graphs.operator import DOMAIN, DOMAIN_VERSION, check_domain_version
from onnx_ferry.graphs.rewriting.checking import check_structure, ports_of
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.compiler.processor import Processor, target
from onnx_ferry.passes.lowering import OLDEST_OPSET
from onnx_ferry.passes.opsets.stand_ins import replace_older_nodes
from onnx_ferry.runtime import direct, packed_pyop, pyop
from onnx_ferry.targets.native.kernels import is_folded, kernel_of, title

Bridge: TypeAlias = Callable[[Node, FerryOperator], bool]
"""Makes a node of ours run its kernel, or says that it can't."""
Passes: TypeAlias = Sequence[ir.passes.PassBase]
_ResultT = TypeVar("_ResultT")

FALLBACKS = logging.getLogger("onnx_ferry.fallbacks")
"""Hears of each model that runs slower than it should, since something failed."""


class RefusalError(FerryError):
    """The user is to hear of this, even if onnxruntime alone could run the model."""


def bind_model(
    model: ir.Model,
    bridge: Bridge,
    fusion: Passes,
    *,
    has_final_weights: bool = True,
    on_cpu: bool = True,
    always: bool = False,
) -> bool:
    """In place. If nothing changes, `model` is used up and its source will do, unless `always`."""
    original, changed = _transform(model, fusion, has_final_weights, on_cpu)
    if on_cpu:
        changed |= run_passes(model, _product_repairs())
    if bridge is pyop.bind_operator:
        packed_pyop.prepare(model)
    changed |= run_passes(model, [EachGraph(partial(_bind_nodes, bridge))])
    if changed := changed or always or lacks_bodies(model, original):
        write(model, original)
    return changed


def _product_repairs() -> Passes:
    """onnxruntime picks its kernels by the real processor, which may be this one."""
    runners = [x.isa for x in (target(), Processor.named("host")) if x.triple == target().triple]
    return [
        KEPT_FLOATS,
        *[UNSIGNED_FACTORS] * any(x.saturates_onnxruntime for x in runners),
        *[UNSIGNED_EXTREMES] * any(x.overflows_onnxruntime for x in runners),
    ]


def _transform(
    model: ir.Model, fusion: Passes, has_final_weights: bool = True, on_cpu: bool = True
) -> tuple[Original, bool]:
    """Give `model` its kernel nodes, compiling nothing yet. Also says whether that changed it."""
    with _refusing():
        check_domain_version(model.opset_imports.get(DOMAIN, DOMAIN_VERSION))
    original = read(model, has_final_weights=has_final_weights, expands_quantized=bool(fusion))
    ports = ports_of(model)
    if lacking := on_cpu and without_kernels(model, original.opset):
        replace_older_nodes(model, set(lacking))
        supply_kernels(model)
        original.opset = max(original.opset, OLDEST_OPSET)  # Older ones have fewer kernels.
    changed = run_passes(model, [FAULTS, *fusion]) or bool(lacking)
    check_structure(model, ports)
    return original, changed


def fused_if_possible(attempt: Callable[[Passes], _ResultT], fusion: Passes) -> _ResultT:
    """A failure that only fusion meets is ours, and costs the user no more than speed."""
    try:
        return attempt(fusion)
    except Exception as error:
        if not fusion or isinstance(error, RefusalError):
            raise
        reason = root_cause(error)
    result = attempt(())
    FALLBACKS.warning("running without fusion, which failed: %s", reason)
    return result


def root_cause(error: BaseException) -> str:
    while isinstance(error, ir.passes.PassError) and error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}"


def _bind_nodes(bridge: Bridge, scope: Scope) -> bool:
    changed = False
    for node in scope.nodes():
        if kernel := kernel_of(node):
            direct.bind_launch(node.ir, node.ir.op_type, kernel.launch)
            node.ir.doc_string, changed = "\n".join(map(" ".join, kernel.passes)), True
        elif isinstance(operator := node.operator, FerryOperator):
            # onnxruntime folds a portable body on constants, but never a kernel.
            has_body = node.ir.op_identifier() in scope.editor.model.functions
            if has_body and all(map(is_folded, node.operands)):
                continue
            with (
                located(f"node {title(node)!r} ({node.ir.op_type})"),
                scope.before(node),
                _refusing(),
            ):
                changed |= bridge(node, operator)
            scope.editor.remove_unread([])
    return changed


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except FerryError as error:
        raise RefusalError(*error.args) from error.__cause__
