"""What `inspect --fused` shows: the kernels that a session would run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from onnx_ferry.cli.terminal import show_table
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.sniffing import is_onnx


@dataclass(frozen=True)
class BoundNode:
    name: str
    type: str
    passes: Sequence[Sequence[str]]
    """For each pass over memory, the operators that it stands for."""


def bound_nodes(path: Path, options: ConversionOptions) -> list[BoundNode]:
    """This compiles nothing."""
    from onnx_ferry.converters.formats import convert_file
    from onnx_ferry.graphs.files.maps import to_proto
    from onnx_ferry.graphs.files.protos import all_nodes, read_model
    from onnx_ferry.passes.fusion.planners import PLANNERS
    from onnx_ferry.runtime import direct
    from onnx_ferry.runtime.binding import bind_nodes

    model = read_model(path) if is_onnx(path) else to_proto(convert_file(path, options)[0])
    with direct.collected():
        model = bind_nodes(model, direct.kernel_nodes, PLANNERS)
    return [
        BoundNode(
            str(node.name),
            str(node.op_type),
            [x.split() for x in node.doc_string.splitlines()] if direct.is_bound(node) else [],
        )
        for node in all_nodes(model.graph.node)
    ]


def show_bound(nodes: Sequence[BoundNode]) -> None:
    passes = Counter(_abridged(operators) for node in nodes for operators in node.passes)
    if passes:
        click.echo()
        show_table(("Count", "Fused"), [(count, text) for text, count in passes.items()])
    click.echo()
    show_table(("Bound node", "Count"), sorted(Counter(node.type for node in nodes).items()))


def _abridged(operators: Sequence[str]) -> str:
    counts = Counter(operators).items()
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts)
