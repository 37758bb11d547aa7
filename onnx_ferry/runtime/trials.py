"""Session options can't be asked what they hold, but what they do with a small model tells."""

from collections.abc import Sequence

import onnx
import onnxruntime

from onnx_ferry.graphs.files.protos import all_graphs
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.ops.compiler.lock import LOCK


def rejection(
    options: onnxruntime.SessionOptions,
    node: onnx.NodeProto,
    weights: Sequence[onnx.TensorProto] = (),
) -> str | None:
    """Why the model of this node, whose output is `y`, doesn't load."""
    graph = onnx.helper.make_graph([node], "probe", [], [onnx.ValueInfoProto(name="y")], weights)
    try:
        _open(graph, options)
    except Exception as error:  # onnxruntime's errors share no narrower class.
        return str(error)
    return None


def replaces_initializers(options: onnxruntime.SessionOptions, model: onnx.ModelProto) -> bool:
    """Whether `options.add_initializer` has given a value for one of `model`'s."""
    graph, flag = onnx.GraphProto(name="probe"), onnx.TensorProto.BOOL
    for name in {tensor.name for body in all_graphs(model) for tensor in body.initializer}:
        graph.initializer.add(name=name, data_type=flag, dims=[0])
        graph.output.add(name=name).type.tensor_type.elem_type = flag
    if not graph.output:
        return False
    try:
        return any(array.size for array in _open(graph, options).run(None, {}))
    except Exception:  # Such options insist on weights of their own, or suit no model.
        return False


def _open(
    graph: onnx.GraphProto, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    versions = {node.domain: 1 for node in graph.node} | {"": OPSET}
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in versions.items()],
        ir_version=onnx.IR_VERSION_2024_3_25,
    ).SerializeToString()
    with LOCK:
        profiling, options.enable_profiling = options.enable_profiling, False
        try:
            return onnxruntime.InferenceSession(model, options, enable_fallback=False)
        finally:
            options.enable_profiling = profiling
