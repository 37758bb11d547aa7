"""Replacing element-wise chains on an int8 tensor with one step.

Quantized graphs widen, scale, clamp and narrow their int8 tensors in many small steps. Such a
chain has only 256 possible results, so it is a table.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY, add_initializer, custom_node
from onnx_ferry.graphs.rewriting.inspection import constant_tensor, shape_of, standard_type
from onnx_ferry.graphs.types.tensor_type import Array, element_code, static
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup

_EVERY_INT8: Final = np.arange(256).astype(np.int8)
"""In the order in which a wrapping index finds them."""
_LOOKUP: Final = TableLookup()
_ARITHMETIC: Final[dict[str | None, Callable[..., Array]]] = {
    "Add": np.add,
    "BitwiseXor": np.bitwise_xor,
    "Clip": np.clip,
    "Mul": np.multiply,
    "Sub": np.subtract,
}
_LARGEST_OFFSET: Final = 2**16


@dataclass(frozen=True)
class _Table:
    """A tensor whose elements are, in order, `entries[root]`."""

    root: ir.Value
    entries: Array
    steps: int


class TabulateChains(ir.passes.InPlacePass):
    """Shorten each chain of static shape, and leave its old nodes for dead-code removal.

    - One that only adds a number to a Rescale's result becomes a Rescale with another zero point.
    - Any other of two steps or more becomes a TableLookup. Reshapes neither count nor end it.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        tables: dict[ir.Value, _Table] = {}
        # onnxruntime folds their chains, but would not fold our node.
        weights: set[ir.Value] = set()
        for node in model.graph.all_nodes():
            if all(x in weights or constant_tensor(x) is not None for x in node.inputs):
                weights.update(node.outputs)
            elif table := _extended(node, tables):
                tables[node.outputs[0]] = table
        ends = [
            value
            for value in tables
            if value.is_graph_output() or any(x.outputs[0] not in tables for x in value.consumers())
        ]
        name_uses = Counter(ir.convenience.create_value_mapping(model.graph).keys())
        constant = partial(add_initializer, model.graph, uses=name_uses)
        for value in ends:
            table = tables[value]
            step = _offset_rescale(table) if table.steps else None
            if step is None and table.steps > 1:
                step = custom_node(
                    _LOOKUP, [constant(table.entries, f"{value.name}/table"), table.root]
                )
            if step is not None:
                _replace(value, step, table.root, constant)
        return ir.passes.PassResult(model, modified=True)


def _replace(
    value: ir.Value, step: ir.Node, root: ir.Value, constant: Callable[[Array, str], ir.Value]
) -> None:
    """Compute `value` by `step`, whose result has the shape of `root`."""
    old, nodes = value.producer(), [step]
    assert old is not None
    assert old.graph is not None
    step.name, result = f"{value.name}/{step.op_type}", step.outputs[0]
    result.name, result.type, result.shape = f"{step.name}:0", value.type, root.shape
    if shape_of(value) != shape_of(root):
        sizes = constant(np.array(shape_of(value), np.int64), f"{value.name}/shape")
        nodes.append(ir.node("Reshape", [result, sizes], name=f"{value.name}/Reshape"))
    ir.convenience.replace_nodes_and_values(
        old.graph, old, [old], nodes, [value], nodes[-1].outputs
    )


def _extended(node: ir.Node, tables: dict[ir.Value, _Table]) -> _Table | None:
    """The table of the node's result, if all that it reads are constants and tables of one root."""
    if len(node.outputs) != 1 or not static(shape_of(node.outputs[0])):
        return None
    if standard_type(node) == "Reshape":
        return _table_of(node.inputs[0], tables)
    varying = [x for x in node.inputs if constant_tensor(x) is None]
    sources = [table for x in varying if (table := _table_of(x, tables))]
    if len(sources) < len(varying) or len({table.root for table in sources}) != 1:
        return None
    if len({shape_of(x) for x in varying}) > 1:  # Broadcasting pairs up different elements.
        return None
    columns = (table.entries for table in sources)
    tensors = map(constant_tensor, node.inputs)
    entries = _evaluate(node, [next(columns) if x is None else x.numpy() for x in tensors])
    if entries is None:
        return None
    return _Table(sources[0].root, entries, 1 + max(table.steps for table in sources))


def _table_of(value: ir.Value | None, tables: dict[ir.Value, _Table]) -> _Table | None:
    if value in tables:
        return tables[value]
    if value is None or value.dtype != ir.DataType.INT8 or static(shape_of(value)) is None:
        return None
    return _Table(value, _EVERY_INT8, 0)


def _evaluate(node: ir.Node, operands: Sequence[Array]) -> Array | None:
    """The node's results for the 256 entries, where it is certain what onnxruntime gives."""
    operator, op_type = node.meta.get(OPERATOR_KEY), standard_type(node)
    is_constant = [constant_tensor(value) is not None for value in node.inputs]
    if operator == _LOOKUP and is_constant == [True, False]:
        entries, indices = operands
        return entries[indices] if entries.shape == (256,) and indices.dtype == np.int8 else None
    if any(fixed and x.size != 1 for x, fixed in zip(operands, is_constant, strict=True)):
        return None
    x, *others = (operand.reshape(-1) for operand in operands)
    assert node.outputs[0].dtype is not None
    dtype = node.outputs[0].dtype.numpy()
    if isinstance(operator, Rescale) and all(is_constant[1:]) and x.dtype.itemsize <= 4:
        return _rescaled(operator, x, *(int(vector.item()) for vector in others))
    if op_type == "Cast" and x.dtype.kind in "iu" and (dtype.kind in "iu" or dtype == np.float32):
        return x.astype(dtype)
    if op_type == "Sub" and dtype == np.float32 and np.isfinite(operands[1]).all():
        return np.subtract(x, *others)
    if op_type in _ARITHMETIC and dtype.kind in "iu":
        return _ARITHMETIC[op_type](x, *others)
    return None


def _rescaled(operator: Rescale, x: Array, multiplier: int, shift: int, bias: int) -> Array | None:
    if not 0 <= shift <= 62:
        return None
    v = (x.astype(np.int64) + bias - operator.input_zero_point).astype(np.int32).astype(np.int64)
    nudge = 2**30 if operator.double_round and shift > 31 else 0
    y = (v * multiplier + (1 << shift >> 1) + np.where(v < 0, -nudge, nudge)) >> shift
    return np.asarray(
        np.clip(y + operator.output_zero_point, *operator.bounds), operator.output_dtype
    )


def _offset_rescale(table: _Table) -> ir.Node | None:
    producer = table.root.producer()
    operator = None if producer is None else producer.meta.get(OPERATOR_KEY)
    dtype = table.entries.dtype
    if not isinstance(operator, Rescale) or dtype not in Rescale.type_variables["Y"]:
        return None
    offsets = table.entries.astype(np.int64) - _EVERY_INT8
    offset, (low, high) = int(offsets[0]), operator.bounds
    if (offsets != offset).any() or abs(offset) > _LARGEST_OFFSET:
        return None
    moved = replace(
        operator,
        output_type=element_code(dtype),
        output_zero_point=operator.output_zero_point + offset,
        min=low + offset,
        max=high + offset,
    )
    assert producer is not None
    return custom_node(moved, [value for value in producer.inputs if value is not None])
