"""Replacing a model's `onnx_ferry` nodes with the nodes of a bridge.

This works on the protocol buffer itself: importing the graph library would take longer than all
the rest of opening a session. Only unusual models need it.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import onnx

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.inference import add_missing_stamps, tensor_stamps
from onnx_ferry.graphs.files.protos import all_nodes, subgraphs
from onnx_ferry.graphs.operator import (
    DATA_DEPENDENT,
    DOMAIN,
    DOMAIN_VERSION,
    OPSET,
    check_domain_version,
)
from onnx_ferry.graphs.types.tensor_type import TensorType, as_dtype
from onnx_ferry.ops import operator_of
from onnx_ferry.ops.base import FerryOperator

Bridge: TypeAlias = Callable[
    [onnx.NodeProto, FerryOperator, Sequence[TensorType]], list[onnx.NodeProto]
]
"""Gives the nodes that replace one of ours; none if it can't take the node."""

_Scope: TypeAlias = ChainMap[str, TensorType]


def bind_nodes(model: onnx.ModelProto, bridge: Bridge) -> onnx.ModelProto:
    """`model`, which this may change, with each node of ours bound or else given a body."""
    _declare_domain(model)
    if any(f.domain != DOMAIN and any(_ours(f.node)) for f in model.functions):
        model = _inline_user_functions(model)
    if not _inputs_are_typed(model.graph, ChainMap()):
        add_missing_stamps(model)
    _Binder(model, bridge).bind(model.graph, ChainMap())

    imported = {entry.domain for entry in model.opset_import}
    for domain in sorted({node.domain for node in all_nodes(model.graph.node)} - imported):
        if domain or "ai.onnx" not in imported:
            model.opset_import.add(domain=domain, version=1 if domain else OPSET)
    called = {_callee(node) for node in _ours(model.graph.node)}
    for index in reversed(range(len(model.functions))):
        function = model.functions[index]
        if function.domain == DOMAIN and (function.name, function.overload) not in called:
            del model.functions[index]
    if called <= _bodies(model):
        return model
    from onnx_ferry.passes.lowering import lower

    return lower(model)


class _Binder:
    def __init__(self, model: onnx.ModelProto, bridge: Bridge) -> None:
        self._bridge = bridge
        self._bodies = _bodies(model)
        self._numbers = itertools.count()
        overridable = {value.name for value in model.graph.input}
        self._constants = {tensor.name for tensor in model.graph.initializer} - overridable

    def bind(self, graph: onnx.GraphProto, outer: _Scope) -> None:
        types = outer.new_child(_declared_types(graph))
        stamps = {value.name: value for value in (*graph.value_info, *graph.output)}
        followers: dict[int, list[onnx.NodeProto]] = {}
        for position, node in enumerate(graph.node):
            for body in subgraphs(node):
                self.bind(body, types)
            if node.domain != DOMAIN or not all(name in types for name in node.input):
                continue
            node.name = node.name or f"{node.op_type} giving {', '.join(node.output[:1])}"
            with located(f"node {node.name!r} ({node.op_type})"):
                operator, inputs = operator_of(node), [types[name] for name in node.input]
                results = [x.with_dim(DATA_DEPENDENT, None) for x in operator.infer(inputs)]
                for index, result in enumerate(results):
                    name = node.output[index] or f"{DOMAIN}/unused_{next(self._numbers)}"
                    node.output[index] = name
                    types[name] = _stamp(
                        stamps.get(name) or graph.value_info.add(name=name), result
                    )
            # onnxruntime folds a portable body on constants, but never a kernel.
            if _callee(node) in self._bodies and self._constants.issuperset(node.input):
                continue
            if replacement := self._bridge(node, operator, inputs):
                node.CopyFrom(replacement[0])
                followers[position + 1] = replacement[1:]
        for position, nodes in reversed(followers.items()):
            for node in reversed(nodes):
                graph.node.insert(position, node)


def _stamp(value: onnx.ValueInfoProto, inferred: TensorType) -> TensorType:
    """onnxruntime can't infer a kernel's outputs, and allocates whatever type they claim."""
    if not value.type.tensor_type.elem_type:
        value.type.CopyFrom(inferred.to_proto())
    declared = TensorType.from_proto(value.type)
    if declared.dtype != inferred.dtype:
        raise FerryError(f"{value.name!r} is declared as {declared}, but is {inferred}")
    return inferred


def _declare_domain(model: onnx.ModelProto) -> None:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    if DOMAIN not in versions:
        model.opset_import.add(domain=DOMAIN, version=DOMAIN_VERSION)
    check_domain_version(versions.get(DOMAIN, DOMAIN_VERSION))


def _inline_user_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """A kernel is chosen by type, and a function's nodes have types only where it is called."""
    from onnx_ferry.graphs.files.inlining import inline
    from onnx_ferry.graphs.files.maps import from_proto, to_proto
    from onnx_ferry.passes.preparing import user_functions

    graph = from_proto(model)
    inline(graph, user_functions(graph))
    return to_proto(graph)


def _declared_types(graph: onnx.GraphProto) -> dict[str, TensorType]:
    types = {x.name: TensorType(as_dtype(x.data_type), tuple(x.dims)) for x in graph.initializer}
    return types | dict(tensor_stamps(graph))


def _inputs_are_typed(graph: onnx.GraphProto, outer: _Scope) -> bool:
    types = outer.new_child(_declared_types(graph))
    return all(
        (node.domain != DOMAIN or all(name in types for name in node.input))
        and all(_inputs_are_typed(body, types) for body in subgraphs(node))
        for node in graph.node
    )


def _ours(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    return (node for node in all_nodes(nodes) if node.domain == DOMAIN)


def _callee(node: onnx.NodeProto) -> tuple[str, str]:
    return node.op_type, node.overload


def _bodies(model: onnx.ModelProto) -> set[tuple[str, str]]:
    return {(f.name, f.overload) for f in model.functions if f.domain == DOMAIN}
