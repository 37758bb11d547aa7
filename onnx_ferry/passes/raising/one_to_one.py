"""The single standard nodes that mean the same as one of ours, in any opset."""

from onnx import TensorProto

from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import rank_of
from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.permute import Permute
from onnx_ferry.passes.raising.judge import Judge, add_ours, with_hidden_shape


def unique(node: Node, judge: Judge) -> Replacement:
    x, is_read = node.operands[0], [bool(y.uses()) or y.is_graph_output() for y in node.ir.outputs]
    _, has_first, _, has_counts = (*is_read, False, False, False)[:4]
    operator = Distinct(
        axis=node.attributes.get("axis"),
        sorted=int(node.attributes["sorted"] != 0),
        equal_nan=1,
        index_type=TensorProto.INT64,
        output_count=4 if has_counts else 3 if has_first else 2,
    )
    if not judge.accepts(node, operator, [x]):
        return None
    if judge.has_disputed_sizes and x.dtype != BFLOAT16:
        # The body reads the shape, and onnxruntime would put the one that it infers in its place.
        x = with_hidden_shape(x)
    values, inverse, *others = add_ours(node, operator, [x])
    if operator.axis is None and rank_of(x.ir) != 1:
        inverse = node.op.Reshape(inverse, [-1])
    first_index, counts = (*others, None, None)[:2]
    results = zip((values, first_index, inverse, counts), is_read, strict=False)
    return [result if wanted else None for result, wanted in results]


def transpose(node: Node, judge: Judge) -> Replacement:
    operator = Permute(perm=tuple(node.attributes.get("perm") or ()) or None)
    if not judge.accepts(node, operator, node.operands):
        return None
    return add_ours(node, operator, node.operands)
