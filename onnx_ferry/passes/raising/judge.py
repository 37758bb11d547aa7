"""What a pattern asks before it replaces anything, and how it adds one of our nodes."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.protos import OVERRIDABLE_IR_VERSION
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import shape_of, standard_type
from onnx_ferry.graphs.types.families import POOLS
from onnx_ferry.graphs.types.tensor_type import STRING, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.passes.bodies import body_obstacle
from onnx_ferry.passes.raising.neighbors import Neighbors
from onnx_ferry.passes.raising.policy import is_better


class Judge:
    """For a model whose types are proven. It keeps notes of what it has decided."""

    def __init__(self, model: ir.Model) -> None:
        self.changes: list[str] = []
        self.notices: list[str] = []
        self.op_types: set[str] = set()
        self.opset = model.opset_imports.get("", OPSET)
        self.has_disputed_sizes = any(map(_is_disputed, model.graph.all_nodes()))
        """Whether onnxruntime may infer other sizes in this model than its kernels give."""
        self._neighbors = Neighbors(model.graph, model.ir_version >= OVERRIDABLE_IR_VERSION)

    def accepts(
        self,
        node: Node,
        operator: FerryOperator,
        inputs: Sequence[Value],
        results: Iterable[Value] | None = None,
    ) -> bool:
        """Whether `operator` on `inputs` should give `results`, or else the node's outputs."""
        given = node.ir.outputs if results is None else [y.ir for y in results]
        if not is_better(node.ir, operator, inputs[0].type, given, self._neighbors):
            return False
        types, opset = [x.type for x in inputs], self.opset
        operator.infer(types)
        if opset < OPSET and (obstacle := body_obstacle(operator, types, opset)):
            self.notices.append(f"kept {node}: in the body of {operator.op_type}, {obstacle}")
            return False
        self.changes.append(f"replaced {node} with {operator.op_type}")
        self.op_types.add(node.ir.op_type)
        return True


def _is_disputed(node: ir.Node) -> bool:
    """Whether it turns a fixed size into one that can't be proven."""
    if standard_type(node) not in (*POOLS, "ConvTranspose", "Resize", "Upsample"):
        return False
    old, new = (shape_of(ports[0]) or () for ports in (node.inputs, node.outputs))
    return any(
        isinstance(a, int) and not isinstance(b, int) for a, b in zip(old, new, strict=False)
    )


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
