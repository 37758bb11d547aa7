"""What a model needs before it can take portable bodies: no calls, a recent opset, and types."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Final

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DOMAIN

OLDEST_BODY_OPSET: Final = 18


def describe(node: ir.Node) -> str:
    """How messages name a node. One without a name goes by its first output."""
    if node.name or not node.outputs:
        return f"node {node.name or ''!r} ({node.op_type})"
    return f"the {node.op_type} that gives {node.outputs[0].name!r}"


def user_functions(model: ir.Model) -> list[ir.Function]:
    """The model's functions, portable bodies aside."""
    return [function for function in model.functions.values() if function.domain != DOMAIN]


def inline(model: ir.Model, functions: Collection[ir.Function]) -> list[str]:
    """Put the bodies of `functions` in place of their calls, and remove them."""
    if not functions:
        return []
    for function in functions:
        _adopt_opsets(function, model)
    chosen = {function.identifier() for function in functions}
    for node in _all_nodes(model):
        if node.op_identifier() in chosen:  # The body computes the outputs that a call omits.
            declared = len(model.functions[node.op_identifier()].outputs)
            node.resize_outputs(max(declared, len(node.outputs)))
            for value in node.outputs:
                value.name = value.name or None
    try:
        passes.InlinePass(lambda function: function.identifier() in chosen)(model)
    except ir.passes.InvariantError as error:
        raise FerryError(f"cannot inline a function: {error.__cause__ or error}") from None
    for identifier in chosen:
        model.functions.pop(identifier, None)
    rename_clashes(model)
    return [f"inlined the function {f.domain}::{f.name}" for f in functions if f.domain != DOMAIN]


def rename_clashes(model: ir.Model) -> None:
    """Give each value a name of its own, but leave out the optional outputs that are left out."""
    omitted = [x for node in _all_nodes(model) for x in node.outputs if x.name == ""]
    passes.NameFixPass()(model)
    for value in omitted:
        value.name = ""


def upgrade_opset(model: ir.Model) -> list[str]:
    """Bring an older model to the first opset that portable bodies are written for."""
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    old = model.opset_imports.setdefault("", OLDEST_BODY_OPSET)
    if old >= OLDEST_BODY_OPSET:
        return []
    changes = inline(model, user_functions(model))  # The converter skips functions.
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), OLDEST_BODY_OPSET)
    except (
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
    ) as error:
        raise FerryError(f"cannot convert opset {old} to {OLDEST_BODY_OPSET}: {error}") from None
    graph = ir.from_proto(proto.graph)
    _carry_over(model.graph, graph)
    graph.opset_imports.update({**model.opset_imports, "": OLDEST_BODY_OPSET})
    model.graph = graph
    return [*changes, f"converted opset {old} to {OLDEST_BODY_OPSET}"]


@contextmanager
def inferred_types(model: ir.Model) -> Iterator[None]:
    """Stamp every value for a while. Afterwards only the new stamps around our nodes stay."""
    stamps = {(graph, x.name): (x.type, x.shape) for graph, x in _values(model.graph)}
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    yield
    # Inference takes an input's default for its value, and onnxruntime would trust the result.
    has_defaults = any(value.is_initializer() for value in model.graph.inputs)
    for graph, value in _values(model.graph):
        old_type, old_shape = stamps.get((graph, value.name), (None, None))
        nodes = (value.producer(), *value.consumers())
        if old_type or not any(node and node.domain == DOMAIN for node in nodes):
            value.type, value.shape = old_type, old_shape
        elif has_defaults:
            value.shape = None


def _all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield from graph.all_nodes()


def _values(main: ir.Graph) -> Iterator[tuple[ir.Graph, ir.Value]]:
    for graph in (main, *main.subgraphs()):
        outputs = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *outputs):
            yield graph, value


def _carry_over(old: ir.Graph, new: ir.Graph) -> None:
    """Undo the version converter's side effects on stamps, metadata and external tensors."""
    counterparts = dict(zip((new, *new.subgraphs()), (old, *old.subgraphs()), strict=True))
    originals = {(graph, value.name): value for graph, value in _values(old)}
    for graph, value in _values(new):
        if (original := originals.get((counterparts[graph], value.name))) is None:
            continue
        value.type, value.shape = original.type, original.shape
        value.const_value, value.doc_string = original.const_value, original.doc_string
        value.metadata_props.update(original.metadata_props)
        node, source = value.producer(), original.producer()
        if node and source and node.op_type == source.op_type == "Constant":
            node.attributes.update(source.attributes)


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """ONNX lets a function import another opset than its model, if its operators are the same."""
    for domain, version in function.opset_imports.items():
        wanted = model.opset_imports.setdefault(domain, version)
        for node in function.all_nodes() if wanted != version else ():
            revisions = {_revision(node, opset) for opset in (version, wanted)}
            if node.domain == domain and len(revisions) > 1:
                raise FerryError(
                    f"the function {function.domain}::{function.name} uses {node.op_type} of "
                    f"opset {version}, which differs from the model's opset {wanted}"
                )
        function.opset_imports[domain] = wanted


def _revision(node: ir.Node, opset: int) -> int | None:
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    return onnx.defs.get_schema(node.op_type, opset, node.domain).since_version
