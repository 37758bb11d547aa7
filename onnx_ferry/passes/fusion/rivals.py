"""The nodes that onnxruntime runs better itself, as a part of their neighbours."""

from collections.abc import Iterable
from typing import Final

from onnx_ferry.passes.fusion.plan import Node, Plan

_CONVOLUTIONS: Final = ("Conv", "ConvTranspose")
_AFTER_CONVOLUTION: Final = frozenset(
    "Add Clip HardSigmoid LeakyRelu Mul Relu Sigmoid Tanh".split()
)
_BLOCKED: Final = frozenset(
    """
    Add AveragePool BatchNormalization Concat GlobalAveragePool GlobalMaxPool HardSigmoid MaxPool
    Mul Relu Resize Sigmoid Sum Tanh
    """.split()
)
"""These keep the layout in which its convolutions run. A kernel between two costs two copies."""


def left_to_onnxruntime(plan: Plan, nodes: Iterable[Node]) -> set[Node]:
    left: set[Node] = set()
    blocked: set[str] = set()
    sums: set[str] = set()
    for node in nodes:
        varying = [name for name in node.inputs if not plan.is_folded(name)]
        if node.op_type in _CONVOLUTIONS:
            blocked.update(node.outputs)
            sums.update(node.outputs)
        elif varying and blocked.issuperset(varying):
            joins = any(name in sums and plan.only_reader(name) for name in varying)
            if node.op_type in _BLOCKED or (joins and node.op_type in _AFTER_CONVOLUTION):
                left.add(node)
                blocked.update(node.outputs)
                if joins and node.op_type in ("Add", "BatchNormalization", "Mul"):
                    sums.update(node.outputs)
        elif node.op_type == "QuantizeLinear" and (before := plan.producer(node.inputs[0])):
            left.add(before)  # The two may become one integer kernel.
    return left


def reads_dequantized(plan: Plan, node: Node) -> bool:
    """Whether onnxruntime may run this layer on integers."""
    return any(x and x.op_type == "DequantizeLinear" for x in map(plan.producer, node.inputs))
