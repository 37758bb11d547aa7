"""The inspect command."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import click
import onnx

from onnx_ferry.cli.fused import BoundNode, bound_nodes, show_bound
from onnx_ferry.cli.options import PATH, conversion_options, refuse_for_onnx
from onnx_ferry.cli.terminal import say, show_table, working
from onnx_ferry.converters.driver import build_graph, finish_model
from onnx_ferry.converters.formats import read_source
from onnx_ferry.converters.notes import Notes, from_metadata
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.sniffing import ONNX, is_onnx
from onnx_ferry.converters.source import SourceGraph, TensorKey, reachable
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.protos import all_nodes, read_model
from onnx_ferry.graphs.operator import is_ours, operator_name
from onnx_ferry.graphs.rewriting.inspection import tensor_type_of
from onnx_ferry.graphs.types.tensor_type import DType, Shape, TensorType, show_shape, type_name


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
    with working(f"Reading {file}"), located(file):
        report = (_onnx_report if is_onnx(file) else _source_report)(file, options)
        if fused and not report.obstacles:
            report = replace(report, bound=bound_nodes(file, options))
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


def _source_report(path: Path, options: ConversionOptions) -> Report:
    """Converts the file, since only that shows unsupported attributes and true shapes."""

    dialect, source = read_source(path, options)
    graph, obstacles = source.graph, dialect.obstacles(source)
    inputs, outputs = (
        [_port(name, graph.tensor(key).dtype, graph.tensor(key).shape) for name, key in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    types: Mapping[TensorKey, TensorType] = {}
    notes: Notes = {}
    if not obstacles:
        try:
            typed = build_graph(dialect, source, options)
            types, notes = typed.types, typed.notes
            converted = finish_model(typed, options).graph
        except FerryError as error:
            obstacles = [str(error)]
        else:
            inputs, outputs = (
                [_typed_port(value.name or "", tensor_type_of(value)) for value in ports]
                for ports in (converted.inputs, converted.outputs)
            )
    counts = dict(sorted(Counter(node.op for node in graph.all_nodes()).items()))
    unsupported = [op for op in counts if op not in dialect.rules]
    tensors = _computed_tensors(graph, types)
    return Report(
        dialect.name,
        source.version,
        inputs,
        outputs,
        counts,
        unsupported,
        obstacles,
        tensors,
        notes,
        list(source.signatures),
    )


def _computed_tensors(graph: SourceGraph, types: Mapping[TensorKey, TensorType]) -> list[Tensor]:
    """In the file's order. Weights, and what follows from them alone, would bury the rest."""
    results: dict[TensorKey | None, list[TensorKey]] = {}
    for node in graph.nodes:
        for operand in set(node.inputs):
            results.setdefault(operand, []).extend(node.outputs)
    computed = reachable([key for _, key in graph.inputs], results)
    operators = {key: node.op for node in graph.nodes for key in node.outputs if key in computed}
    tensors = []
    for name, key in graph.named_tensors().items():
        if key in operators:
            declared, inferred = graph.tensor(key), types.get(key)
            dtype = inferred.dtype if inferred and declared.dtype is None else declared.dtype
            port = _port(name, dtype, (inferred or declared).shape)
            tensors.append(Tensor(name, port.type, port.shape, operators[key]))
    return tensors


def _onnx_report(path: Path, options: ConversionOptions) -> Report:

    refuse_for_onnx(options)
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
    )


def _operator(node: onnx.NodeProto) -> str:
    name = operator_name(node.op_type, node.domain) if is_ours(node) else node.op_type
    return f"{node.domain}::{name}".removeprefix("::")


def _onnx_port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.tensor_type.elem_type:
        return Port(str(value.name), value.type.WhichOneof("value"), None)
    return _typed_port(str(value.name), TensorType.from_proto(value.type))


def _typed_port(name: str, tensor_type: TensorType) -> Port:
    return _port(name, tensor_type.dtype, tensor_type.shape)


def _port(name: str, dtype: DType | None, shape: Shape | None) -> Port:
    return Port(name, None if dtype is None else type_name(dtype), shape)
