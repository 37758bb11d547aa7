"""Rewrites a quantized graph so that each node computes in floats, between standard pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey

_ON_RAW_INTEGERS: Final = frozenset(
    """
    ASSIGN_VARIABLE BITCAST BITWISE_XOR CAST DENSIFY EMBEDDING_LOOKUP FILL IF RANK READ_VARIABLE
    RIGHT_SHIFT SHAPE STABLEHLO_COMPOSITE WHILE
    """.split()
)
_BIAS_POSITIONS: Final = {  # Elsewhere, a scale on wide integers means nothing.
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (2,)),
    **dict.fromkeys(("SVDF", "TRANSPOSE_CONV"), (3,)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (3, 12, 13, 14, 15, 17)),
    "QUANTIZE": (0,),
}
_STANDARD: Final = {"standard": True}


def as_qdq(graph: SourceGraph) -> SourceGraph:
    tensors = dict(graph.tensors)

    def real(key: TensorKey | None, label: str, wide: bool = False) -> TensorKey | None:
        """A new float tensor that stands for `key`, if that is quantized."""
        tensor = graph.tensor(key) if key is not None else SourceTensor("")
        quantization = tensor.quantization
        if quantization is None or (quantization.dtype.itemsize > 2 and not wide):
            return None
        tensors[f"{key} {label}"] = SourceTensor(
            f"{tensor.name}/{label}", np.dtype(np.float32), stored_shape=tensor.stored_shape
        )
        return f"{key} {label}"

    dequantized: set[TensorKey] = set()
    read_as_floats = set(_inputs_of_float_layers(graph))

    def wrapped(node: SourceNode) -> Iterator[SourceNode]:
        if node.op in _ON_RAW_INTEGERS or _has_hybrid_weights(graph, node):
            yield node.with_attributes(**{role: as_qdq(x) for role, x in node.bodies.items()})
            return
        if node.op == "DEQUANTIZE":
            yield replace(
                node, attributes=_STANDARD if read_as_floats.isdisjoint(node.outputs) else {}
            )
            return
        inputs, outputs = list(node.inputs), list(node.outputs)
        for index, key in enumerate(node.inputs):
            if new := real(key, "dequantized", index in _BIAS_POSITIONS.get(node.op, ())):
                inputs[index] = new
                if new not in dequantized:
                    dequantized.add(new)
                    yield SourceNode("DEQUANTIZE", node.name, [key], [new], _STANDARD)
        if node.op == "QUANTIZE":
            yield replace(node, inputs=inputs, attributes=_STANDARD)
            return
        for index, result in enumerate(node.outputs):
            if new := real(result, "real"):
                outputs[index] = new
                yield SourceNode("QUANTIZE", node.name, [new], [result], _STANDARD)
        marked = {**node.attributes, **_STANDARD} if outputs != node.outputs else node.attributes
        yield replace(node, inputs=inputs, outputs=outputs, attributes=marked)

    nodes = [new for node in graph.nodes for new in wrapped(node)]
    return replace(graph, nodes=nodes, tensors=tensors)


def _inputs_of_float_layers(graph: SourceGraph) -> Iterator[TensorKey | None]:
    """Behind a DequantizeLinear, onnxruntime would quantize such a layer's weights itself."""
    for node in graph.nodes:
        if ("CONV" in node.op or node.op == "FULLY_CONNECTED") and len(node.inputs) > 1:
            weights = None if node.inputs[1] is None else graph.tensor(node.inputs[1]).data
            if weights is not None and weights.dtype.kind == "f":
                yield from node.inputs


def _has_hybrid_weights(graph: SourceGraph, node: SourceNode) -> bool:
    """Such a layer has no scales for its activations, so there is nothing to write."""
    given = [graph.tensor(key) for key in node.outputs[:1]]
    is_layer = "asymmetric" in node.attributes or "CONV" in node.op
    return is_layer and all(tensor.quantization is None for tensor in given)
