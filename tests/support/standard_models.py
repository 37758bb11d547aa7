"""Models as other tools write them: from text, with no help from our builder."""

import onnx
from onnx.reference import ReferenceEvaluator

from onnx_ferry.graphs.files.protos import all_nodes
from onnx_ferry.graphs.operator import operator_name


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "onnx_ferry": 1, "local": 1]>'
    return onnx.parser.parse_model(header + text)


def op_types(graph):
    """Every node's operator, through subgraphs."""
    return [operator_name(node.op_type) for node in all_nodes(graph.node)]


def run_reference(model, *arrays):
    feeds = {info.name: x for info, x in zip(model.graph.input, arrays, strict=True)}
    return ReferenceEvaluator(model).run(None, feeds)
