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
    reason: str | None = None
    """Why it is no kernel of ours."""


def bound_nodes(path: Path, options: ConversionOptions) -> list[BoundNode]:
    """This compiles nothing."""
    from onnx_ferry.converters.formats import convert_file
    from onnx_ferry.graphs.files.disguises import to_proto
    from onnx_ferry.graphs.files.loading import graph_of, view_model
    from onnx_ferry.runtime import direct
    from onnx_ferry.runtime.binding import bind_model
    from onnx_ferry.targets.native.pipeline import fusion_passes, why_it_stays

    model = (
        view_model(path)
        if is_onnx(path)
        else graph_of(to_proto(convert_file(path, options)[0]), None)
    )
    with direct.collected():
        bind_model(model, direct.bind_operator, fusion_passes(), always=True)
    return [
        BoundNode(
            str(x.name or ""), str(x.op_type), [*map(str.split, (x.doc_string or "").splitlines())]
        )
        if direct.is_bound(x)
        else BoundNode(str(x.name or ""), str(x.op_type), [], why_it_stays(x))
        for x in model.graph.all_nodes()
    ]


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
