"""The inspect command."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import click
import onnx

from onnx_ferry.cli.fused import BoundNode, bound_nodes, show_bound
from onnx_ferry.cli.options import PATH, conversion_options, is_source
from onnx_ferry.cli.terminal import say, show_table, working
from onnx_ferry.converters.driver import build_graph, finish_model
from onnx_ferry.converters.formats import read_source
from onnx_ferry.converters.notes import Notes, from_metadata
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.source import SourceGraph, SourceTensor, TensorKey, reachable
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.loading import graph_of, view_model
from onnx_ferry.graphs.files.protos import all_nodes, read_model
from onnx_ferry.graphs.files.suffixes import ONNX
from onnx_ferry.graphs.operator import is_ours, operator_name
from onnx_ferry.graphs.rewriting.inspection import tensor_type_of
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, show_shape, type_name


@dataclass(frozen=True)
class Port:
    name: str
    type: str | None
    shape: Shape | None


@dataclass(frozen=True)
class Tensor(Port):
    operator: str


@dataclass(frozen=True)
class Report:
    """Its fields are the keys of `--json`."""

    format: str
    version: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    operators: dict[str, int]
    unsupported: Sequence[str] = ()
    """The operators that have no rule."""
    obstacles: Sequence[str] = ()
    """Every reason why the file can't be converted."""
    tensors: Sequence[Tensor] = ()
    """What a source computes from its inputs, by the names that `--until` takes."""
    notes: Notes = field(default_factory=dict)
    signatures: Sequence[str] = ()
    """The names that `--signature` takes."""
    bound: Sequence[BoundNode] = ()
    """With `--fused`, the nodes that a session would run."""


@conversion_options
@click.command()
@click.argument("file", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
@click.option("--tensors", is_flag=True, help="List the tensors too, by their names for --until.")
@click.option("--fused", is_flag=True, help="List what a session would fuse into kernels.")
def inspect(
    file: Path, as_json: bool, tensors: bool, fused: bool, options: ConversionOptions
) -> None:
    """Describe a source or ONNX model, and what keeps it from being converted."""
    converts = is_source(file, options)
    with working(f"Reading {file}"), located(file):
        report = _source_report(file, options, fused) if converts else _onnx_report(file, fused)
    if as_json:
        click.echo(json.dumps(asdict(report), indent=2))
        return
    say(f"{file}: {report.format}, version {report.version or 'not stated'}")
    if report.signatures:
        say(f"Signatures: {', '.join(report.signatures)}")
    click.echo()
    notes = {
        port: ", ".join(map("=".join, entries.items())) for port, entries in report.notes.items()
    }
    ports = [("input", x) for x in report.inputs] + [("output", x) for x in report.outputs]
    show_table(
        ("Role", "Name", "Type", "Shape", ""),
        [
            (role, x.name, x.type or "?", show_shape(x.shape), notes.get(x.name, ""))
            for role, x in ports
        ],
    )
    click.echo()
    show_table(
        ("Operator", "Count", ""),
        [(op, n, "unsupported" * (op in report.unsupported)) for op, n in report.operators.items()],
    )
    if tensors and report.tensors:
        click.echo()
        show_table(
            ("Tensor", "Operator", "Type", "Shape"),
            [(x.name, x.operator, x.type or "?", show_shape(x.shape)) for x in report.tensors],
        )
    if report.bound:
        show_bound(report.bound)
    if report.format != ONNX:
        click.echo("\nIt can't be converted:" if report.obstacles else "\nIt can be converted.")
    for obstacle in report.obstacles:
        say(f"- {obstacle}")


def _source_report(path: Path, options: ConversionOptions, fused: bool) -> Report:
    """Converts the file, since only that shows unsupported attributes and true shapes."""
    dialect, source = read_source(path, options)
    graph = source.graph
    counts = dict(sorted(Counter(node.op for node in graph.all_nodes()).items()))
    report = Report(
        dialect.name,
        source.version,
        [_port(name, graph.tensor(key)) for name, key in graph.inputs],
        [_port(name, graph.tensor(key)) for name, key in graph.outputs],
        counts,
        unsupported=[op for op in counts if op not in dialect.rules],
        tensors=_computed_tensors(graph, {}),
        signatures=list(source.signatures),
    )
    try:
        typed = build_graph(dialect, source, options)
        report = replace(report, tensors=_computed_tensors(graph, typed.types), notes=typed.notes)
        model = finish_model(typed, options)
    except FerryError as error:
        return replace(report, obstacles=dialect.obstacles(source) or [str(error)])
    inputs, outputs = (
        [_port(value.name or "", tensor_type_of(value)) for value in ports]
        for ports in (model.graph.inputs, model.graph.outputs)
    )
    bound = bound_nodes(graph_of(to_proto(model), None)) if fused else ()
    return replace(report, inputs=inputs, outputs=outputs, bound=bound)


def _computed_tensors(graph: SourceGraph, types: Mapping[TensorKey, TensorType]) -> list[Tensor]:
    """In the file's order. Weights, and what follows from them alone, would bury the rest."""
    results: dict[TensorKey | None, list[TensorKey]] = {}
    for node in graph.nodes:
        for operand in set(node.inputs):
            results.setdefault(operand, []).extend(node.outputs)
    computed = set(reachable([key for _, key in graph.inputs], results.get))
    operators = {key: node.op for node in graph.nodes for key in node.outputs if key in computed}
    tensors = []
    for name, key in graph.named_tensors().items():
        if key in operators:
            declared = _port(name, graph.tensor(key))
            known = _port(name, types[key]) if key in types else declared
            tensors.append(Tensor(name, declared.type or known.type, known.shape, operators[key]))
    return tensors


def _onnx_report(path: Path, fused: bool) -> Report:
    model = read_model(path)
    inputs, outputs = (list(map(_onnx_port, x)) for x in (model.graph.input, model.graph.output))
    names = map(_operator, all_nodes(model.graph.node))
    opsets = ", ".join(f"{entry.domain or 'opset'} {entry.version}" for entry in model.opset_import)
    return Report(
        ONNX,
        f"{model.ir_version} ({opsets})",
        inputs,
        outputs,
        dict(sorted(Counter(names).items())),
        notes=from_metadata({entry.key: entry.value for entry in model.metadata_props}),
        bound=bound_nodes(view_model(path)) if fused else (),
    )


def _operator(node: onnx.NodeProto) -> str:
    name = operator_name(node.op_type, node.domain) if is_ours(node) else node.op_type
    return f"{node.domain}::{name}".removeprefix("::")


def _onnx_port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.tensor_type.elem_type:
        return Port(str(value.name), value.type.WhichOneof("value"), None)
    return _port(str(value.name), TensorType.from_proto(value.type))


def _port(name: str, known: SourceTensor | TensorType) -> Port:
    return Port(name, None if known.dtype is None else type_name(known.dtype), known.shape)
