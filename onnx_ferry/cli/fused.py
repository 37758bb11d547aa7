"""What `inspect --fused` shows: the kernels that a session would run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import click
import onnx_ir as ir

from onnx_ferry.cli.terminal import show_table


@dataclass(frozen=True)
class BoundNode:
    name: str
    type: str
    passes: Sequence[Sequence[str]]
    """For each pass over memory, the operators that it stands for."""
    reason: str | None = None
    """Why it is no kernel of ours."""


def bound_nodes(model: ir.Model) -> list[BoundNode]:
    """This compiles nothing."""
    from onnx_ferry.runtime import direct
    from onnx_ferry.runtime.binding import bind_model
    from onnx_ferry.targets.native.pipeline import fusion_passes, why_it_stays

    def described(node: ir.Node) -> BoundNode:
        name, op_type = str(node.name or ""), str(node.op_type)
        if not direct.is_bound(node):
            return BoundNode(name, op_type, [], why_it_stays(node))
        return BoundNode(name, op_type, [x.split() for x in (node.doc_string or "").splitlines()])

    with direct.collected():
        bind_model(model, direct.bind_operator, fusion_passes(), always=True)
    return list(map(described, model.graph.all_nodes()))


def show_bound(nodes: Sequence[BoundNode]) -> None:
    passes = Counter(_abridged(operators) for node in nodes for operators in node.passes)
    if passes:
        click.echo()
        show_table(("Count", "Fused"), [(count, text) for text, count in passes.items()])
    click.echo()
    counts = sorted(Counter((node.type, node.reason or "") for node in nodes).items())
    show_table(("Bound node", "Count", "Why it stays"), [(x, n, why) for (x, why), n in counts])


def _abridged(operators: Sequence[str]) -> str:
    counts = Counter(operators).items()
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts)
