"""TOSA has no unsigned types: only a RESCALE says that a tensor's bits mean unsigned numbers."""

from onnx_ferry.converters.notes import UNSIGNED
from onnx_ferry.converters.source import SourceGraph, TensorKey, reachable

_MOVING = "CONCAT GATHER IDENTITY PAD RESHAPE REVERSE SLICE TILE TRANSPOSE".split()


def port_notes(graph: SourceGraph) -> dict[TensorKey, dict[str, str]]:
    """Notes each tensor that an unsigned side of RESCALE reads or writes, however it is moved."""
    rescales = [node for node in graph.nodes if node.op == "RESCALE"]
    read = [node.inputs[0] for node in rescales if node.attributes.get("input_unsigned")]
    written = [node.outputs[0] for node in rescales if node.attributes.get("output_unsigned")]
    sources: dict[TensorKey | None, list[TensorKey | None]] = {}
    targets: dict[TensorKey | None, list[TensorKey | None]] = {}
    for node in (node for node in graph.nodes if node.op in _MOVING):
        for key in node.inputs if node.op == "CONCAT" else node.inputs[:1]:
            sources.setdefault(node.outputs[0], []).append(key)
            targets.setdefault(key, []).append(node.outputs[0])
    unsigned = *reachable(read, sources.get), *reachable(written, targets.get)
    return {key: {UNSIGNED: "true"} for key in unsigned}
