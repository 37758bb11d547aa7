"""Asking onnxruntime about one node: what it gives, and whether it has a kernel at all."""

from collections.abc import Sequence
from functools import lru_cache

import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import as_dtype, type_name


def check_kernels(model: ir.Model) -> None:
    """Refuse a node that ONNX allows, but that onnxruntime lacks for its element types."""
    checked = set()
    for node in model.graph.all_nodes():
        types = [int(x.dtype) if x is not None and x.dtype else 0 for x in node.inputs]
        signature = (node.op_type, *types, *(y.dtype for y in node.outputs))
        if node.domain or node.op_type in ("If", "Loop") or signature in checked:
            continue
        checked.add(signature)
        names = [f"input{index}" if code else "" for index, code in enumerate(types)]
        inputs = [
            helper.make_tensor_value_info(name, code, None)
            for name, code in zip(names, types, strict=True)
            if code
        ]
        alone = onnx.NodeProto(
            op_type=node.op_type,
            input=names,
            output=[f"output{index}" for index in range(len(node.outputs))],
            attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
        )
        if reason := _refusal(_model(alone, inputs, [], model.opset_imports[""])):
            listed = ", ".join(dict.fromkeys(type_name(as_dtype(code)) for code in types if code))
            raise FerryError(
                f"node {node.name!r}: onnxruntime can't run {node.op_type} on {listed}: {reason}"
            )


@lru_cache(maxsize=1024)
def _refusal(model: bytes) -> str | None:
    try:
        _session(model)
    except errors.NotImplemented:
        return "it has no such kernel"
    except (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.RuntimeException,
    ) as error:
        return str(error)
    return None


def _model(
    node: onnx.NodeProto,
    inputs: Sequence[onnx.ValueInfoProto],
    constants: Sequence[onnx.TensorProto],
    opset: int,
) -> bytes:
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], node.op_type, inputs, outputs, constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    return model.SerializeToString()


def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], enable_fallback=False
    )
