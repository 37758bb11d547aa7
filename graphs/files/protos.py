"""Reading and walking ONNX protocol buffers, before they become graphs in memory."""

import os
from collections.abc import Iterable, Iterator
from typing import Final

import onnx
from google.protobuf.message import DecodeError

from onnx_ferry.errors import FerryError

OVERRIDABLE_IR_VERSION: Final = 4
"""Before this every initializer had to be listed as an input, and was a constant all the same."""


def read_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model in a file. External data stays on disk."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise FerryError(f"cannot read it: {error.strerror}") from None
    except DecodeError:
        raise FerryError("not an ONNX model, or a damaged one") from None
    if not model.graph.output:
        raise FerryError("not an ONNX model, or one without outputs")
    return model


def copy_model(model: onnx.ModelProto) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto):
        raise FerryError(f"expected an onnx.ModelProto, got {type(model).__name__}")
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [item.g for item in node.attribute if item.type == onnx.AttributeProto.GRAPH]


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """`nodes`, and the nodes of every subgraph inside them."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body.node)


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The main graph, and every subgraph of it or of a function."""
    roots = (model.graph.node, *(function.node for function in model.functions))
    return [
        model.graph,
        *(body for x in roots for node in all_nodes(x) for body in subgraphs(node)),
    ]
