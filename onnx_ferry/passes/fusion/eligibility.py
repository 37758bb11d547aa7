"""The models in which nothing is fused."""

from typing import Final

import onnx

from onnx_ferry.graphs.files.inference import has_outdated_sizes
from onnx_ferry.graphs.files.protos import OVERRIDABLE_IR_VERSION, all_nodes
from onnx_ferry.graphs.operator import is_body, is_ours

_QUANTIZERS: Final = frozenset({"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})
"""onnxruntime runs the float nodes between these on integers, which rounds otherwise. And a last
bit of any float before one may decide a whole step."""


def may_fuse(model: onnx.ModelProto) -> bool:
    inside = (node for f in model.functions if not is_body(f) for node in f.node)
    nodes = list(all_nodes([*model.graph.node, *inside]))
    if model.ir_version < OVERRIDABLE_IR_VERSION or any(map(_misleads_inference, nodes)):
        return False
    ours = [node.op_type for node in nodes if is_ours(node)]
    has_integer_layers = any(op_type.startswith("Integer") for op_type in ours)
    if not has_integer_layers and any(node.op_type in _QUANTIZERS for node in nodes):
        return False
    # onnx can't infer the sizes after our own nodes. Their kernels check them.
    return bool(ours) or not has_outdated_sizes(model)


def _misleads_inference(node: onnx.NodeProto) -> bool:
    """onnx counts a pool's last window even if it starts beyond the image; onnxruntime doesn't."""
    if not any(item.name == "ceil_mode" and item.i for item in node.attribute):
        return False
    lists = {item.name: item.ints for item in node.attribute}
    kernel = lists.get("kernel_shape", ())
    ends = lists.get("pads", ())[len(kernel) :] or [0] * len(kernel)
    axes = zip(kernel, lists.get("strides", ()), ends, strict=False)
    return any(stride + end > size for size, stride, end in axes)
