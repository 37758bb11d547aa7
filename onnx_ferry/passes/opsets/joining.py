"""One version of each domain, for a graph whose nodes come from several models."""

from collections.abc import Sequence
from typing import Final

import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.inference import find_schema
from onnx_ferry.graphs.rewriting.inspection import all_nodes, describe, rank_of
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.passes.opsets.spelling import NEWEST_OPSET, respell, respell_all
from onnx_ferry.passes.opsets.stand_ins import replace_older_nodes

_FIRST_OPSET: Final = 7
"""That onnxruntime supports, and `respell` knows."""
_IDLE: Final = ("broadcast", "consumed_inputs", "is_test", "output_sequence")
_MEANT_OTHERWISE: Final = {
    "Cast": 6,
    "Clip": 6,
    "Concat": 4,
    "GlobalLpPool": 2,
    "LpPool": 2,
    "Pad": 2,
    "PRelu": 7,
    "Selu": 6,
    "Split": 2,
    "Tile": 6,
    "Upsample": 7,
}
"""Before these opsets."""


def leave_first_opsets(model: ir.Model) -> None:
    """Before any type is known. Most nodes from before opset 7 only have idle attributes."""
    old = model.opset_imports.get("", _FIRST_OPSET)
    for node in all_nodes(model.graph) if old == 8 else ():
        if node.op_identifier()[:2] == ("", "Scan") and node.inputs[0] is None:
            _scan_over_batches(node)
    for node in all_nodes(model.graph) if old < _FIRST_OPSET else ():
        if node.domain or old < _MEANT_OTHERWISE.get(node.op_type, 0):
            continue
        if node.op_type == "Dropout" and not node.attributes.get_int("is_test"):
            continue
        if node.attributes.get_int("broadcast") and "axis" in node.attributes:
            node.version = _FIRST_OPSET - 1  # It has a stand-in, once the ranks are known.
            continue
        for name in (*_IDLE, *["axis"] * (node.op_type in ELEMENTWISE)):
            node.attributes.pop(name, None)
        if node.op_type == "Reshape" and (shape := node.attributes.pop("shape", None)):
            node.prepend(sizes := ir.node("Constant", [], {"value": ir.tensor(shape.value)}))
            node.resize_inputs(2)
            node.replace_input_with(1, sizes.outputs[0])
        node.version = _FIRST_OPSET


def _scan_over_batches(scan: ir.Node) -> None:
    """The first Scan had a batch axis, which a second one around it can take."""
    inputs, attributes = scan.inputs[1:], {key: x.value for key, x in scan.attributes.items()}
    attributes["scan_input_directions"] = attributes.pop("directions", None)
    rows = [ir.val(f"row{index}") for index in range(len(inputs))]
    inner = ir.node("Scan", rows, attributes, num_outputs=len(scan.outputs), version=9)
    body = ir.Graph(rows, inner.outputs, nodes=[inner], name="batch")
    scan.attributes.clear()
    scan.attributes.add(ir.AttrGraph("body", body))
    scan.attributes.add(ir.AttrInt64("num_scan_inputs", len(inputs)))
    scan.resize_inputs(len(inputs))
    for index, x in enumerate(inputs):
        scan.replace_input_with(index, x)
    scan.version = 9


def join_opset(model: ir.Model, opset: int) -> None:
    """Bring a typed model's standard nodes to `opset`.

    One that only a later opset can express keeps that of its revision, as its `version`.
    """
    for node in all_nodes(model.graph):
        if node.version == NEWEST_OPSET + 1 and _gained_nothing(node):
            node.version = NEWEST_OPSET
    respell_all(model, opset)
    replaced = set()
    for node in all_nodes(model.graph):
        if node.domain or (version := node.version) is None:
            continue
        if (schema := find_schema(node.op_type, version)) is None:
            node.version = None  # onnxruntime has operators of its own among the standard ones.
        elif version < opset or node.op_type == "Swish":
            replaced.add(node)
        elif schema.since_version <= NEWEST_OPSET:
            node.version = schema.since_version
        else:
            raise FerryError(f"{describe(node)}: we know no opset after {NEWEST_OPSET}")
    replace_older_nodes(model, replaced)


def _gained_nothing(node: ir.Node) -> bool:
    """onnx's helper writes opset 29 by default. These operators only took more in it."""
    schema = find_schema(node.op_type, NEWEST_OPSET)
    if schema is None or node.attributes.keys() - schema.attributes.keys():
        return False
    if node.op_type in ("GatherND", "ScatterElements", "ScatterND") and (indices := node.inputs[1]):
        is_mean = node.attributes.get_string("reduction") == "mean"
        return not is_mean and indices.dtype == ir.DataType.INT64
    return node.op_type == "Gemm" and rank_of(node.inputs[0]) == 2


def settle_opset(model: ir.Model) -> None:
    """Raise a model to the latest `version` that `join_opset` has left on its nodes."""
    nodes, old = [x for x in all_nodes(model.graph) if not x.domain], model.opset_imports[""]
    new = model.opset_imports[""] = max([old, *(node.version or old for node in nodes)])
    for node in nodes if new != old else ():
        if node.op_type != "Constant" and find_schema(node.op_type, node.version or old):
            with located(describe(node)):
                respell(node, node.version or old, new)
        node.version = None


def join_domains(model: ir.Model, graphs: Sequence[ir.Graph]) -> None:
    """Let the first of `graphs`, which holds the others, import the domains of a model's nodes."""
    imports, joined = graphs[0].opset_imports, {}
    for domain in dict.fromkeys(node.domain for node in all_nodes(model.graph) if node.domain):
        own = model.opset_imports.get(domain, 1)
        if (present := imports.get(domain, own)) != own:
            sides = ((model.graph, own), *((graph, present) for graph in graphs))
            nodes = {x: n for graph, n in sides for x in all_nodes(graph) if x.domain == domain}
            shared = (x for x in range(1, max(own, present) + 1) if _suits(x, nodes))
            if (version := next(shared, None)) is None:
                raise FerryError(
                    f"it has version {own} of the domain {domain!r}, and the graph has {present}"
                )
            own = version
        joined[domain] = own
    imports.update(joined)


def _suits(version: int, nodes: dict[ir.Node, int]) -> bool:
    """A later revision of an operator in ai.onnx.ml means the same, if it has the attributes."""
    for node, own in nodes.items():
        old, new = (find_schema(node.op_type, x, node.domain) for x in (own, version))
        if old is None or new is None or new.deprecated or new.since_version < old.since_version:
            return False
        if node.attributes.keys() - new.attributes.keys():
            return False
    return True
