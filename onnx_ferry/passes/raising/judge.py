"""What a pattern asks before it replaces anything, and how it adds one of our nodes."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import STRING, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator


class Judge(Protocol):
    has_disputed_sizes: bool
    """Whether onnxruntime may infer other sizes in this model than its kernels give."""

    def accepts(
        self,
        node: Node,
        operator: FerryOperator,
        inputs: Sequence[Value],
        results: Sequence[ir.Value],
    ) -> bool:
        """Whether `operator` on `inputs` should give `results`, in place of the pattern."""


Raise: TypeAlias = Callable[[Node, Judge], Replacement]


def add_ours(node: Node, operator: FerryOperator, inputs: Sequence[Value]) -> Sequence[Value]:
    """Our node, under the old one's name. It isn't folded, which might leave nodes of our opset."""
    results = Builder.apply(node.builder, operator, inputs)
    for old in node.outputs:  # Exporters declare wrong shapes too, which onnxruntime forgives.
        if old.is_tensor:
            old.value_type = TensorType(old.dtype, None)
    added = results[0].ir.producer()
    assert added is not None
    added.name, added.doc_string = node.ir.name or added.name, node.ir.doc_string
    added.metadata_props.update(node.ir.metadata_props)
    return results


def with_hidden_shape(x: Value) -> Value:
    """`x`, through a sequence that shape inference can't see into."""
    op = x.builder.op
    other = np.array("" if x.dtype == STRING else 0, x.dtype)
    return op.SequenceAt(op.SequenceConstruct(x, other), 0)
