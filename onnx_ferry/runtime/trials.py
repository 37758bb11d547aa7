"""Session options can't be asked what they hold, but the way that they reject a model tells."""

from collections.abc import Sequence

import onnx
import onnxruntime

from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.ops.compiler.lock import LOCK


def rejection(
    options: onnxruntime.SessionOptions,
    node: onnx.NodeProto,
    weights: Sequence[onnx.TensorProto] = (),
) -> str | None:
    """Why the model of this node, whose output is `y`, doesn't load."""
    versions = {"": OPSET, node.domain: 1} if node.domain else {"": OPSET}
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "probe", [], [onnx.ValueInfoProto(name="y")], weights),
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in versions.items()],
        ir_version=onnx.IR_VERSION_2024_3_25,
    )
    with LOCK:
        profiling, options.enable_profiling = options.enable_profiling, False
        try:
            onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no narrower class.
            return str(error)
        finally:
            options.enable_profiling = profiling
    return None
