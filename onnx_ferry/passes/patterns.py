"""The standard nodes that mean the same as one of ours, in any opset."""

from collections.abc import Callable, Sequence
from typing import Final, Protocol

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import (
    input_at,
    integers,
    rank_of,
    shape_of,
    standard_type,
)
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, STRING, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.unstack import Unstack
from onnx_ferry.passes.opsets.spelling import respell


class Judge(Protocol):
    trusts_sizes: bool
    """Whether the sizes that inference finds in this model, onnxruntime's too, are true."""

    def accepts(
        self,
        node: Node,
        operator: FerryOperator,
        inputs: Sequence[Value],
        results: Sequence[ir.Value],
    ) -> bool:
        """Whether `operator` on `inputs` should give `results`, in place of the pattern."""


def _unique(node: Node, judge: Judge) -> Replacement:
    x, is_read = node.operands[0], [bool(y.uses()) or y.is_graph_output() for y in node.ir.outputs]
    _, has_first, _, has_counts = (*is_read, False, False, False)[:4]
    operator = Distinct(
        axis=node.attributes.get("axis"),
        sorted=int(node.attributes["sorted"] != 0),
        equal_nan=1,
        index_type=TensorProto.INT64,
        output_count=4 if has_counts else 3 if has_first else 2,
    )
    if not judge.accepts(node, operator, [x], node.ir.outputs):
        return None
    if not judge.trusts_sizes and x.dtype != BFLOAT16:
        x = _with_hidden_shape(x)
    values, inverse, *others = _add(node, operator, [x])
    if operator.axis is None and rank_of(x.ir) != 1:
        inverse = node.op.Reshape(inverse, [-1])
    first_index, counts = (*others, None, None)[:2]
    results = zip((values, first_index, inverse, counts), is_read, strict=False)
    return [result if wanted else None for result, wanted in results]


def _with_hidden_shape(x: Value) -> Value:
    """The body reads the shape, and onnxruntime would put the one that it infers in its place."""
    op = x.builder.op
    other = np.array("" if x.dtype == STRING else 0, x.dtype)
    return op.SequenceAt(op.SequenceConstruct(x, other), 0)


def _transpose(node: Node, judge: Judge) -> Replacement:
    operator = Permute(perm=tuple(node.attributes.get("perm") or ()) or None)
    if not judge.accepts(node, operator, node.operands, node.ir.outputs):
        return None
    return _add(node, operator, node.operands)


def _gather_nd(node: Node, judge: Judge) -> Replacement:
    """With one coordinate an index, and batches that are equal: onnxruntime takes others too."""
    batch_dims = node.attributes["batch_dims"]
    data, indices = map(shape_of, node.ir.inputs)
    if not judge.trusts_sizes or not data or not indices or indices[-1] != 1:
        return None
    if not 0 <= batch_dims < min(len(data), len(indices)):
        return None
    if data[:batch_dims] != indices[:batch_dims] or None in data[:batch_dims]:
        return None
    operator = BatchGather(axis=batch_dims, batch_dims=batch_dims, wrap_negative=1)
    inputs = [node.operands[0], node.op.Squeeze(node.operands[1], [-1])]
    if not judge.accepts(node, operator, inputs, node.ir.outputs):
        return None
    if squeeze := inputs[1].ir.producer():
        respell(squeeze, OPSET, node.builder.model.opset_imports[""])
    return _add(node, operator, inputs)


def _split(node: Node, judge: Judge) -> Replacement:
    """Into slices of size 1, which nothing reads but a Squeeze of that axis."""
    x, axis, count = node.operands[0], node.attributes["axis"], len(node.outputs)
    shape = shape_of(x.ir)
    if not judge.trusts_sizes or not shape:
        return None
    if not -len(shape) <= axis < len(shape) or shape[axis] != count:
        return None
    if _numbers(node.ir, "split", default=[1] * count) != [1] * count:
        return None
    if not all(_is_only_squeezed(piece, axis, len(shape)) for piece in node.ir.outputs):
        return None
    squeezed = {
        index: reader.output
        for index, piece in enumerate(node.outputs)
        for reader in node.readers(piece)
    }
    operator = Unstack(axis=axis % len(shape), output_count=count)
    if not judge.accepts(node, operator, [x], [y.ir for y in squeezed.values()]):
        return None
    slices = _add(node, operator, [x])
    for index, y in squeezed.items():
        node.builder.replace(y, slices[index])
    return [None] * count


def _is_only_squeezed(piece: ir.Value, axis: int, rank: int) -> bool:
    readers = piece.consumers()
    if piece.is_graph_output() or len(readers) > 1:
        return False
    return all(
        standard_type(reader) == "Squeeze"
        and reader.graph is piece.graph
        and _numbers(reader, "axes") in ([axis % rank], [axis % rank - rank])
        for reader in readers
    )


def _numbers(node: ir.Node, name: str, default: list[int] | None = None) -> list[int] | None:
    """The second input if it is constant, which before opset 13 was an attribute."""
    if name in node.attributes:
        return list(node.attributes[name].as_ints())
    return default if input_at(node, 1) is None else integers(node.inputs[1])


def _add(node: Node, operator: FerryOperator, inputs: Sequence[Value]) -> Sequence[Value]:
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


PATTERNS: Final[dict[str, Callable[[Node, Judge], Replacement]]] = {
    "Unique": _unique,
    "Transpose": _transpose,
    "GatherND": _gather_nd,
    "Split": _split,
}
"""By the operator of a pattern's first node."""
