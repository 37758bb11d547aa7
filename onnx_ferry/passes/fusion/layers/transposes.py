"""Making, joining and dropping the nodes that reorder axes."""

from collections.abc import Iterable

import onnx

from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.ops.permute import Permute
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.terms import TYPES

Order = tuple[int, ...]


def to_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def to_first(rank: int) -> Order:
    return 0, rank - 1, *range(1, rank - 1)


def order_of(node: Node | None) -> Order | None:
    """The permutation that a node states, if it is one."""
    if node and isinstance(node.operator, Permute):
        return node.operator.axes
    order = tuple(node.attributes.get("perm", ())) if node and node.op_type == "Transpose" else ()
    return order if order and sorted(order) == list(range(len(order))) else None


def can_permute(plan: Plan, name: str) -> bool:
    """Whether our kernel moves its type, and onnxruntime wouldn't rather fold it."""
    return name in plan.types and plan.types[name].dtype in TYPES and not plan.is_folded(name)


def permute(source: str, result: str, order: Order) -> Node:
    proto = onnx.helper.make_node(Permute.op_type, [source], [result], domain=DOMAIN, perm=order)
    return Node.of(proto, Permute(perm=order))


def join_permutations(plan: Plan) -> None:
    """Two in a row become one, or none."""
    for node in plan.nodes():
        if not (second := order_of(node)):
            continue
        earlier = plan.producer(node.inputs[0])
        if not earlier or not (first := order_of(earlier)) or len(first) != len(second):
            continue
        (source,), (result,) = earlier.inputs, node.outputs
        order = tuple(first[axis] for axis in second)
        if order != tuple(sorted(order)) and can_permute(plan, source):
            plan.replace([node], [permute(source, result, order)])
        elif order == tuple(sorted(order)):
            for reader in plan.readers(result):
                plan.rewire(
                    reader, [source if x == result else x for x in reader.inputs], reader.outputs
                )
            kept = plan.is_kept(result)
            plan.replace([node], [Node.standard("Identity", [source], result)] if kept else [])
        drop_unread(plan, earlier.outputs)


def drop_unread(plan: Plan, names: Iterable[str]) -> None:
    """Drop what gives these tensors if nothing needs that, and so on backwards."""
    pending = list(names)
    while pending:
        node = plan.producer(pending.pop())
        if node and not any(plan.is_needed_beyond(name, ()) for name in node.outputs if name):
            plan.replace([node], [])
            pending += node.inputs
