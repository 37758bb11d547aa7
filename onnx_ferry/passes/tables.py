"""Replacing element-wise chains on an 8-bit tensor with one step.

Quantized graphs widen, scale, clamp and narrow their tensors in many small steps. Such a chain has
only 256 possible results, so it is a table. A step is evaluated by building it again on those.
"""

import functools
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, element_code
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup

_OURS: Final = {LeadingZeros.op_type, Rescale.op_type, TableLookup.op_type}
_STEPS: Final = sorted(ELEMENTWISE - {"Identity"} | _OURS)
_BYTES: Final = (np.dtype(np.int8), np.dtype(np.uint8))
_LARGEST_OFFSET: Final = 2**16
_LONGEST_CHAIN: Final = 64

_CHAINS, _OFFSETS = Rewrites(), Rewrites()
TABLES: Final = ir.passes.Sequential(_CHAINS, _OFFSETS)
BYTE_TABLES: Final = Rewrites()
"""For a target whose tables hold only bytes."""


@_CHAINS.add(*_STEPS)
def two_steps(node: Node) -> Value | None:
    """Earlier steps have become one already. Reshapes between the two don't matter."""
    operands = _varying(node)
    if not operands or len({x.type.shape for x in operands}) > 1:
        return None  # Broadcasting would pair up different elements.
    steps = {x: _step_behind(node, x) for x in operands}
    roots = {x if step is None else _varying(step)[0] for x, step in steps.items()}
    root, y = roots.pop(), node.output
    if roots or root.dtype not in _BYTES or not any(steps.values()):
        return None
    if y.dtype in FLOATS and all(step is None or step.op_type == "Cast" for step in steps.values()):
        return None  # Float arithmetic is faster than a lookup.
    if y.type.shape != root.type.shape and y.type.size is None:
        return None
    columns = {x: _every(root) if step is None else _results(step) for x, step in steps.items()}
    if (entries := _results(node, columns)) is None:
        return None
    looked_up: Value = TableLookup()(entries, root)[0]
    return looked_up if y.type.shape == root.type.shape else looked_up.reshape(y.static_shape)


@BYTE_TABLES.add(*_STEPS)
def from_bytes_to_bytes(node: Node) -> Value | None:
    """A whole chain that widens on its way. Steps on bytes alone are as cheap as a table."""
    y, pending, roots = node.output, [node.output], set()
    steps: dict[Value, Node] = {}
    while pending and y.dtype in _BYTES:
        step = node.producer(x := pending.pop())
        operands = _varying(step) if step is not None and step.op_type in _STEPS else []
        if x.dtype in _BYTES and x is not y and (len(x.ir.uses()) > 1 or not _is_inner(operands)):
            roots.add(x)
        elif step is None or not operands or len(steps) > _LONGEST_CHAIN:
            return None
        elif x not in steps:
            steps[x] = step
            pending += operands
    if len(roots) != 1 or all(x.dtype in _BYTES for x in steps):
        return None

    @functools.cache
    def column(x: Value) -> Array | None:
        if x not in steps:
            return _every(x)
        return _results(steps[x], {item: column(item) for item in _varying(steps[x])})

    (root,), entries = roots, column(y)
    return None if entries is None or root.shape != y.shape else TableLookup()(entries, root)[0]


def _is_inner(operands: list[Value]) -> bool:
    """Whether bytes made of these are still a function of one 8-bit tensor, at a glance."""
    return len({*operands}) == 1 and operands[0].dtype in _BYTES


@_OFFSETS.add(*_STEPS)
def offset_joins_rescale(node: Node) -> tuple[Value, ...] | None:
    """A step that only widens a Rescale's result and adds a number moves its zero point."""
    operands = _varying(node)
    scaled = node.producer(operands[0]) if len({*operands}) == 1 else None
    if scaled is None or not isinstance(scaled.operator, Rescale):
        return None
    x, y = scaled.output, node.output
    if (
        x.dtype not in _BYTES
        or y.dtype not in Rescale.type_variables["Y"]
        or x.type.shape != y.type.shape
    ):
        return None
    if y.dtype in _BYTES or (entries := _results(node)) is None:
        return None
    offsets = entries.astype(np.int64) - _every(x)
    offset, (low, high) = int(offsets[0]), scaled.operator.bounds
    if (offsets != offset).any() or abs(offset) > _LARGEST_OFFSET:
        return None
    return scaled.again(
        *scaled.operands,
        output_type=element_code(y.dtype),
        output_zero_point=scaled.operator.output_zero_point + offset,
        min=low + offset,
        max=high + offset,
    )


def _varying(node: Node) -> list[Value]:
    """The inputs that aren't constants, if the node treats each of their elements alike."""
    operands = node.operands
    if isinstance(node.operator, TableLookup):
        return operands[1:] if operands[0].constant is not None else []
    if any(x.constant is not None and x.constant.size != 1 for x in operands):
        return []
    varying = [x for x in operands if x.constant is None]
    ranks = (len(x.type.shape or ()) for x in operands)
    if node.operator is None and node.output.type.shape is None and any(ranks):
        return []  # A constant may add axes, and nothing would show it.
    return varying if node.operator is None or {*varying} == {operands[0]} else []


def _step_behind(node: Node, x: Value) -> Node | None:
    """The one step that makes `x` from an 8-bit tensor."""
    step = node.producer(x)
    while step is not None and step.op_type == "Reshape" and x.type.size is not None:
        step = node.producer(step.operands[0])
    roots = {*_varying(step)} if step is not None and step.op_type in _STEPS else set()
    return step if len(roots) == 1 and roots.pop().dtype in _BYTES else None


def _every(x: Value) -> Array:
    """Each value of the type, in the order of a table."""
    return np.arange(256).astype(x.dtype)


def _results(step: Node, columns: dict[Value, Array | None] | None = None) -> Array | None:
    """What `step` gives for these inputs, or else for every value of its one input."""
    columns = columns or {x: _every(x) for x in _varying(step)}
    inputs: list[Value | Array | None] = []
    for x in step.inputs:
        if x is None or x not in columns:
            inputs.append(x)
        elif (column := columns[x]) is None:
            return None
        else:  # Of the same rank, so that an axis still means something.
            inputs.append(column.reshape(*[1] * (len(x.type.shape or ()) - 1), -1))
    try:
        entries = step.again(*inputs)[0].constant
    except FerryError:  # For a value that the tensor may never hold, such as a divisor of 0.
        return None
    return None if entries is None else entries.ravel()
