"""The first dense layer behind an image, for a target that works channels last."""

import math

from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.qdq import is_weight
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.permutations import channels_first
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value


def in_stored_order(node: Node, a: Value, b: Value) -> tuple[Value, Value]:
    """Constant weights take over the transpose between an image and the layer that flattens it."""
    step = node.producer(a)
    if not is_weight(b) or step is None or step.op_type not in ("Flatten", "Reshape"):
        return a, b
    image = step.operands[0]
    sizes = static(image.shape[1:])
    if image.ndim < 3 or a.ndim != 2 or sizes is None or a.shape[1] != math.prod(sizes):
        return a, b
    if not follows_layer(node, image):
        return a, b
    last = [*range(1, image.ndim - 1), 0, image.ndim - 1]
    b = transposed(b.reshape([*sizes, -1]), last).reshape(b.static_shape)
    return transposed(image, [0, *range(2, image.ndim), 1]), b


def follows_layer(node: Node, x: Value) -> bool:
    """Whether `x` was channels last before the steps that kept its axes."""
    while (step := node.producer(x)) is not None and step.op_type != "Transpose":
        alike = [
            item
            for item in step.operands
            if item.is_tensor and len(item.type.shape or ()) == x.ndim
        ]
        if not alike or step.op_type in RESHAPES:
            return False
        x = alike[0]
    return step is not None and step.attributes.get("perm") == [*channels_first(x.ndim)]
