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
from onnx_ferry.cli.terminal import STATE_ADVICE, say, show_table, working
from onnx_ferry.converters.bundles import members_of, models_among
from onnx_ferry.converters.driver import build_graph, finish_model
from onnx_ferry.converters.formats import parse_source
from onnx_ferry.converters.notes import LABELS, Notes, from_metadata, source_metadata
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.sniffing import BUNDLE, is_bundle, read_file
from onnx_ferry.converters.source import SourceGraph, SourceTensor, TensorKey, reachable
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.loading import graph_of, view_model
from onnx_ferry.graphs.files.protos import all_nodes, read_model
from onnx_ferry.graphs.files.suffixes import ONNX
from onnx_ferry.graphs.operator import is_ours, operator_name
from onnx_ferry.graphs.rewriting.inspection import tensor_type_of
from onnx_ferry.graphs.state import model_state, state_of
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, show_shape, type_name

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Port:
    name: str
    type: str | None
    shape: Shape | None


@dataclass(frozen=True)
class Tensor(Port):
    operator: str


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    format: str | None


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
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What a source says of itself."""
    members: Sequence[Member] = ()
    """A bundle's files, by the names that `--member` takes."""
    state: Sequence[str] = ()
    """The inputs that a stream carries."""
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
        report = _file_report(file, options, fused) if converts else _onnx_report(file, fused)
    if as_json:
        click.echo(json.dumps(asdict(report), indent=2))
        return
    if report.members:
        say(f"{file}: a bundle")
        click.echo()
        rows = [(x.name, x.format or "", x.size) for x in report.members]
        show_table(("Member", "Format", "Bytes"), rows)
        click.echo()
    if report.format == BUNDLE:
        say("Pick one of its models with --member.")
        return
    subject = (options.member or "Its model") if report.members else file
    say(f"{subject}: {report.format}, version {report.version or 'not stated'}")
    for key, text in report.metadata.items():
        say(f"{key}: {_abridged(key, text)}")
    if report.signatures:
        say(f"Signatures: {', '.join(report.signatures)}")
    click.echo()
    notes = {
        port: ", ".join(f"{key}={_abridged(key, text)}" for key, text in entries.items())
        for port, entries in report.notes.items()
    }
    ports = [("input", x) for x in report.inputs] + [("output", x) for x in report.outputs]
    show_table(
        ("Role", "Name", "Type", "Shape", ""),
        [
            (role, x.name, x.type or "?", show_shape(x.shape), notes.get(x.name, ""))
            for role, x in ports
        ],
    )
    if report.state:
        click.echo(f"\nIt {STATE_ADVICE}")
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


def _abridged(subject: str, text: str) -> str:
    """`--json` has the whole."""
    if subject.startswith(LABELS):
        labels = text.split("\n")
        return f"{len(labels)} ({_abridged('', ', '.join(labels))})"
    text = " ".join(text.split())
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _file_report(path: Path, options: ConversionOptions, fused: bool) -> Report:
    data = read_file(path)
    found = members_of(data) if is_bundle(data) else []
    members = [Member(x.name, x.size, x.format) for x in found]
    if options.member is None and len(models_among(found)) > 1:
        obstacle = "the bundle holds several models; pick one with --member"
        return Report(BUNDLE, "", [], [], {}, obstacles=[obstacle], members=members)
    return replace(_source_report(data, path, options, fused), members=members)


def _source_report(data: bytes, path: Path, options: ConversionOptions, fused: bool) -> Report:
    """Converts the file, since only that shows unsupported attributes and true shapes."""
    dialect, source = parse_source(data, path, options)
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
        notes=source.port_notes(),
        metadata=source.metadata,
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
    state = [*model_state(model).values()]
    return replace(report, inputs=inputs, outputs=outputs, state=state, bound=bound)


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
    defaults = {x.name for x in inputs} & {x.name for x in model.graph.initializer}
    names = map(_operator, all_nodes(model.graph.node))
    opsets = ", ".join(f"{entry.domain or 'opset'} {entry.version}" for entry in model.opset_import)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return Report(
        ONNX,
        f"{model.ir_version} ({opsets})",
        inputs,
        outputs,
        dict(sorted(Counter(names).items())),
        notes=from_metadata(metadata),
        metadata=source_metadata(metadata),
        state=[*state_of(defaults, (y.name for y in outputs)).values()],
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
