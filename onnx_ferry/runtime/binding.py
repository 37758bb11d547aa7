"""Replacing the nodes of our operators, and of those that users define, with the nodes of a bridge.

This works on the protocol buffer itself: importing the graph library would take longer than all
the rest of opening a session. Only unusual models need it.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    is_body,
    is_ours,
)
from onnx_ferry.graphs.types.tensor_type import TensorType, as_dtype
from onnx_ferry.ops import operator_of
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.passes.fusion.eligibility import may_fuse
from onnx_ferry.passes.fusion.plan import Node, Plan, Planner
from onnx_ferry.passes.fusion.settings import Setting
from onnx_ferry.runtime.direct import launch_node

Bridge: TypeAlias = Callable[
    [onnx.NodeProto, FerryOperator, Sequence[TensorType]], list[onnx.NodeProto]
]
"""Gives the nodes that replace one of ours; none if it can't take the node."""

_Scope: TypeAlias = ChainMap[str, TensorType]


def bind_nodes(
    model: onnx.ModelProto, bridge: Bridge, planners: Sequence[Planner] = ()
) -> onnx.ModelProto:
    """`model`, which this may change, with each node of ours bound or else given a body.

    `planners` first put kernels of the direct bridge in the place of whole sets of nodes.
    """
    _declare_domain(model)
    if any(not is_body(f) and any(_ours(f.node)) for f in model.functions):
        model = _inline_user_functions(model)
    planners = planners if planners and may_fuse(model) else ()
    setting = Setting.of(model, guessing=bool(planners))
    if not _inputs_are_typed(model.graph, ChainMap()):
        add_missing_stamps(model)
    _Binder(model, bridge, planners).bind(model.graph, ChainMap(), {}, setting)

    imported = {entry.domain for entry in model.opset_import}
    for domain in sorted({node.domain for node in all_nodes(model.graph.node)} - imported):
        if domain or "ai.onnx" not in imported:
            model.opset_import.add(domain=domain, version=1 if domain else OPSET)
    called = {_callee(node) for node in _ours(model.graph.node)}
    for index in reversed(range(len(model.functions))):
        function = model.functions[index]
        if is_body(function) and (function.domain, function.name, function.overload) not in called:
            del model.functions[index]
    if called <= _bodies(model):
        return model
    from onnx_ferry.passes.lowering import lower

    return lower(model)


class _Binder:
    def __init__(self, model: onnx.ModelProto, bridge: Bridge, planners: Sequence[Planner]) -> None:
        self._bridge, self._bodies, self._planners = bridge, _bodies(model), planners

    def bind(
        self,
        graph: onnx.GraphProto,
        outer: _Scope,
        constants: Mapping[str, onnx.TensorProto],
        setting: Setting,
    ) -> Plan:
        types = outer.new_child(_declared_types(graph))
        constants = {**constants, **{tensor.name: tensor for tensor in graph.initializer}}
        for value in graph.input:  # Its initializer is only a default.
            constants.pop(value.name, None)
        stamps = {value.name: value for value in (*graph.value_info, *graph.output)}
        nodes = []
        for node in graph.node:
            bodies = [
                self.bind(x, types, constants, setting.inside(node, constants))
                for x in subgraphs(node)
            ]
            if not is_ours(node) or not all(name in types for name in node.input):
                nodes.append(Node.of(node))
                nodes[-1].bodies = bodies
                continue
            node.name = node.name or f"{node.op_type} giving {', '.join(node.output[:1])}"
            with located(_title(node)):
                operator, inputs = operator_of(node), [types[name] for name in node.input]
                results = [x.with_dim(DATA_DEPENDENT, None) for x in operator.infer(inputs)]
                for index, result in enumerate(results):
                    node.output[index] = name = node.output[index] or next(setting.names)
                    types[name] = _stamp(
                        stamps.get(name) or graph.value_info.add(name=name), result
                    )
            nodes.append(Node.of(node, operator))
        plan = Plan(graph, nodes, types, constants, setting)
        for planner in self._planners:
            planner(plan)
        protos = [proto for node in plan.nodes() for proto in self._protos(plan, node)]
        graph.ClearField("node")
        graph.node.extend(protos)
        if self._planners:
            plan.update_tensors(graph)
        return plan

    def _protos(self, plan: Plan, node: Node) -> list[onnx.NodeProto]:
        if node.launch:
            bound = launch_node(node.op_type, node.launch, node.inputs, node.outputs, node.name)
            bound.doc_string = "\n".join(map(" ".join, node.passes))
            return [bound]
        assert node.proto
        node.proto.input[:], node.proto.output[:] = node.inputs, node.outputs
        # onnxruntime folds a portable body on constants, but never a kernel.
        folds = _callee(node.proto) in self._bodies and all(map(plan.is_constant, node.inputs))
        if node.operator is None or folds:
            return [node.proto]
        inputs = [plan.types[name] for name in node.inputs]
        with located(_title(node.proto)):
            return self._bridge(node.proto, node.operator, inputs) or [node.proto]


def _title(node: onnx.NodeProto) -> str:
    return f"node {node.name!r} ({node.op_type})"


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
        (not is_ours(node) or all(name in types for name in node.input))
        and all(_inputs_are_typed(body, types) for body in subgraphs(node))
        for node in graph.node
    )


def _ours(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    return (node for node in all_nodes(nodes) if is_ours(node))


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _bodies(model: onnx.ModelProto) -> set[tuple[str, str, str]]:
    return {(f.domain, f.name, f.overload) for f in model.functions if is_body(f)}
