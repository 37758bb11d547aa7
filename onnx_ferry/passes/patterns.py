"""The standard nodes that mean the same as one of ours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import onnx_ir as ir
from onnx import TensorProto

from onnx_ferry.graphs.rewriting.inspection import (
    input_at,
    integers,
    rank_of,
    shape_of,
    standard_type,
)
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.unstack import Unstack


@dataclass(frozen=True)
class Match:
    """`operator`, on the leading inputs of the first of `nodes`, does the work of them all."""

    nodes: Sequence[ir.Node]
    operator: FerryOperator
    results: Sequence[ir.Value | None]
    """What each of the operator's outputs stands for."""
    squeezed_input: int | None = None
    """An input that must lose its last axis first."""
    flattened_output: int | None = None
    """An output that must be flattened afterwards."""


def _unique(node: ir.Node) -> Match:
    outputs = [x if x.uses() or x.is_graph_output() else None for x in node.outputs]
    values, first_index, inverse, counts = (*outputs, None, None, None)[:4]
    results = [values, inverse, first_index, counts][: 4 if counts else 3 if first_index else 2]
    operator = Distinct(
        axis=node.attributes.get_int("axis"),
        sorted=int(node.attributes.get_int("sorted", 1) != 0),
        equal_nan=1,
        index_type=TensorProto.INT64,
        output_count=len(results),
    )
    is_flat = inverse is None or operator.axis is not None or rank_of(node.inputs[0]) == 1
    return Match([node], operator, results, flattened_output=None if is_flat else 1)


def _transpose(node: ir.Node) -> Match:
    perm = node.attributes.get_ints("perm")
    return Match([node], Permute(perm=tuple(perm) if perm else None), node.outputs)


def _gather_nd(node: ir.Node) -> Match | None:
    """With one coordinate an index, and batches that are equal: onnxruntime takes others too."""
    batch_dims = node.attributes.get_int("batch_dims", 0)
    data, indices = map(shape_of, node.inputs)
    if not data or not indices or indices[-1] != 1:
        return None
    if not 0 <= batch_dims < min(len(data), len(indices)):
        return None
    if data[:batch_dims] != indices[:batch_dims] or None in data[:batch_dims]:
        return None
    operator = BatchGather(axis=batch_dims, batch_dims=batch_dims, wrap_negative=1)
    return Match([node], operator, node.outputs, squeezed_input=1)


def _split(node: ir.Node) -> Match | None:
    """Into slices of size 1, which nothing reads but a Squeeze of that axis."""
    shape, axis = shape_of(node.inputs[0]), node.attributes.get_int("axis", 0)
    count = len(node.outputs)
    if not shape or not -len(shape) <= axis < len(shape) or shape[axis] != count:
        return None
    if input_at(node, 1) is not None and integers(node.inputs[1]) != [1] * count:
        return None
    if "split" in node.attributes or not all(_is_only_squeezed(x, axis) for x in node.outputs):
        return None
    squeezes = [next(iter(piece.consumers()), None) for piece in node.outputs]
    results = [None if squeeze is None else squeeze.outputs[0] for squeeze in squeezes]
    operator = Unstack(axis=axis, output_count=count)
    return Match([node, *(x for x in squeezes if x is not None)], operator, results)


def _is_only_squeezed(piece: ir.Value, axis: int) -> bool:
    readers, rank = piece.consumers(), rank_of(piece)
    if piece.is_graph_output() or len(readers) > 1 or not rank:
        return False
    return all(
        standard_type(reader) == "Squeeze"
        and reader.graph is piece.graph
        and integers(input_at(reader, 1)) in ([axis % rank], [axis % rank - rank])
        for reader in readers
    )


PATTERNS: Final[dict[str | None, Callable[[ir.Node], Match | None]]] = {
    "Unique": _unique,
    "Transpose": _transpose,
    "GatherND": _gather_nd,
    "Split": _split,
}
"""By the operator of a match's first node."""
