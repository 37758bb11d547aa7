"""Session options can't be asked what they hold, but what they do with a small model tells."""

from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

from onnx_ferry.graphs.files.saving import scratch_folder
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.ops.compiler.lock import LOCK

_FLAG = onnx.TensorProto.BOOL


def has_operator(options: onnxruntime.SessionOptions, domain: str, op_type: str) -> bool:
    """One that needs an input. Without, the graph is invalid; an unknown one is another failure."""
    node = helper.make_node(op_type, [], ["y"], domain=domain)
    graph = helper.make_graph([node], "probe", [], [onnx.ValueInfoProto(name="y")])
    try:
        _open(_model(graph), options)
    except Exception as error:  # onnxruntime's errors share no narrower class.
        return isinstance(error, InvalidGraph)
    return True


def replaces_weights(
    options: onnxruntime.SessionOptions, names: Iterable[str], *, has_files: bool
) -> bool:
    """Whether `options` hold a tensor for one of these constants, or files of external data."""
    graph = onnx.GraphProto(name="probe")
    for name in names:
        graph.initializer.add(name=name, data_type=_FLAG, dims=[0])
        graph.output.append(helper.make_tensor_value_info(name, _FLAG, None))
    try:
        if graph.output and any(x.size for x in _open(_model(graph), options).run(None, {})):
            return True
        return has_files and _holds_files(options)
    except Exception:  # They insist on weights of their own, or on another folder.
        return True


def _holds_files(options: onnxruntime.SessionOptions) -> bool:
    """onnxruntime then takes every external tensor from them, and so finds none of this one."""
    weight = onnx.TensorProto(name="y", data_type=_FLAG, dims=[1], data_location="EXTERNAL")
    weight.external_data.add(key="location", value="probe.data")
    graph = helper.make_graph([], "probe", [], [helper.make_tensor_value_info("y", _FLAG, None)])
    graph.initializer.append(weight)
    with scratch_folder() as folder:
        (folder / "probe.data").write_bytes(b"\1")
        (folder / "probe.onnx").write_bytes(_model(graph))
        return not _open(folder / "probe.onnx", options).run(None, {})[0].all()


def _model(graph: onnx.GraphProto) -> bytes:
    versions = {node.domain: 1 for node in graph.node} | {"": OPSET}
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=onnx.IR_VERSION_2024_3_25)
    return model.SerializeToString()


def _open(model: bytes | Path, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    with LOCK:
        settings = options.enable_profiling, options.optimized_model_filepath
        options.enable_profiling, options.optimized_model_filepath = False, ""
        try:
            return onnxruntime.InferenceSession(model, options, enable_fallback=False)
        finally:
            options.enable_profiling, options.optimized_model_filepath = settings
