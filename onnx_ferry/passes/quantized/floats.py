"""The report of all that a quantized model still computes in floats."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY, Editor, Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, layer_name
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.edges import input_edge, output_edge

REASON_KEY: Final = "onnx_ferry.stays_float"
"""In the `meta` of a QuantizeLinear: why what leads to it was not built in integers."""
_CONVERSIONS: Final = ("DequantizeLinear", "QuantizeLinear")
_OF_QUANTIZED_MODELS: Final = {
    *_CONVERSIONS,
    *"ConvInteger IntegerConv IntegerConvTranspose IntegerMatMul MatMulInteger Rescale".split(),
}
_AS_THE_SOURCE: Final = "the source computes it, or a part of it, in floats"
_LISTED: Final = 100


def warn_of_floats(
    model: ir.Model, is_integer: Callable[[Node], bool] = lambda node: False
) -> None:
    """Name each float layer of a quantized model, wherever it lies, in the model's warnings.

    The quantizing at its ports is none. `is_integer` tells the nodes that a target runs in integers
    though they have float operands here.
    """
    editor = Editor(model)
    nodes = [*map(editor.node, model.graph.all_nodes())]
    if not any(map(_is_quantized, nodes)):
        return
    edges = [
        *(input_edge(editor, editor.lookup(x)) for x in model.graph.inputs),
        *(output_edge(editor, editor.lookup(y)) for y in model.graph.outputs),
    ]
    at_ports = {node for edge in edges for node in edge.moves}
    at_ports |= {node for edge in edges for found in edge.conversions for node in found.nodes}
    reasons = _reasons(nodes)
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node in _on_floats(nodes):
        is_plain = node in at_ports or node.op_type in _CONVERSIONS or is_integer(node)
        if node in reasons or not is_plain:
            groups[reasons.get(node, _AS_THE_SOURCE)][layer_name(node.ir)].append(node.ir.op_type)
    warnings = model.meta.setdefault(WARNINGS_KEY, [])
    warnings += [f"{_subject(layers)} stays float: {reason}" for reason, layers in groups.items()]


def _subject(layers: Mapping[str, Sequence[str]]) -> str:
    # The parts of a layer that is spelled in several nodes would mean nothing to its author.
    names = [f"{name!r}{f' ({ops[0]})' * (len(ops) == 1)}" for name, ops in layers.items()]
    if len(names) > _LISTED:
        names[_LISTED:] = [f"and {len(names) - _LISTED} more"]
    return f"nodes {', '.join(names)}: each" if names[1:] else f"node {names[0]}: it"


def _is_quantized(node: Node) -> bool:
    records = (x.quantization for x in (*node.operands, *node.outputs))
    return node.op_type in _OF_QUANTIZED_MODELS or any(x and x.dtype.kind in "iu" for x in records)


def _on_floats(nodes: Sequence[Node]) -> Iterator[Node]:
    """Not those that only prepare weights, or that only hold or measure other nodes' floats."""
    weights: set[Value] = set()
    for node in nodes:
        if bodies_of(node.ir) or node.ir.op_type.title() in ("Identity", "Shape", "Size"):
            continue
        varying = [x for x in node.operands if x.constant is None and x not in weights]
        if not varying:
            weights.update(node.outputs)
        elif any(x.is_tensor and x.dtype in FLOATS for x in (*varying, *node.outputs)):
            yield node


def _reasons(nodes: Sequence[Node]) -> dict[Node, str]:
    """Why a quantization stayed goes back along its operands, as far as they were dequantized."""
    floats: list[Node] = []
    dequantized: set[Value] = set()
    for node in nodes:
        if node.op_type == "DequantizeLinear":
            dequantized.update(node.outputs if node.operands[0].constant is None else ())
        elif dequantized.intersection(node.operands):
            floats.append(node)
            dequantized.update(node.outputs if node.op_type != "QuantizeLinear" else ())
    found: dict[Node, str] = {}
    behind: dict[Value, str] = {}
    for node in reversed(floats):
        inherited = next((behind[y] for y in node.outputs if y in behind), None)
        if reason := node.ir.meta.get(REASON_KEY) or inherited:
            behind |= dict.fromkeys(dequantized.intersection(node.operands), reason)
            source = node.producer(node.operands[0])
            if inherited or (source and source.op_type == "DequantizeLinear"):
                found[node] = reason
    return found
