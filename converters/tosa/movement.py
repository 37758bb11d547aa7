"""Constants, and the operators that move elements without changing them."""

import numpy as np

from onnx_ferry.converters.common import shaping, slicing
from onnx_ferry.converters.common.operands import integers, required, size_of
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tosa import free_sizes, functions
from onnx_ferry.converters.tosa.operands import checked_axis, scalar
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import intersect_shapes
from onnx_ferry.graphs.value import Value

_SHORT_RULES: dict[str, Lowering] = {
    "CONCAT": lambda x, *others, axis: shaping.concat([x, *others], checked_axis(axis, x)),
    "GATHER": functions.gather,
    "IDENTITY VARIABLE_READ VARIABLE_WRITE": lambda x: x,
    "RESHAPE": lambda x, shape: x.reshape(free_sizes.reshape_target(x, integers(shape, "shape"))),
    "REVERSE": lambda x, *, axis: slicing.reverse(x, [checked_axis(axis, x)]),
    "TILE": lambda x, multiples: shaping.tile(x, integers(multiples, "multiples")),
    "TRANSPOSE": lambda x, *, perms: functions.transpose(x, perms),
    "VARIABLE": lambda: (),
}
RULES = RuleTable(_SHORT_RULES)

_LARGE_BYTES = 2**16


@RULES.add("CONST", "CONST_SHAPE")
def const(context: Context) -> Value:
    tensor = context.declared_output()
    if tensor.data is None:
        raise FerryError("the file holds no contents for it")
    # A view keeps the whole file in memory, which a bias or a zero point isn't worth.
    data = tensor.data if tensor.data.nbytes > _LARGE_BYTES else tensor.data.copy()
    return context.builder.constant(data, tensor.name)


@RULES.add("SCATTER")
def scatter(context: Context, values: Value, indices: Value, rows: Value) -> Value:
    op = context.op
    with located(f"input {rows.type} must fit values {values.type} and indices {indices.type}"):
        shape = intersect_shapes(rows.shape, (*indices.shape, None))
        intersect_shapes(shape, (values.shape[0], None, values.shape[2]))
    positions = op.Unsqueeze(indices, [2]).astype(np.int64)
    inside = (positions >= 0) & (positions < size_of(values, 1))
    batches = op.Range(0, size_of(values, 0), 1).reshape([-1, 1, 1])
    coordinates = op.Concat(op.Expand(batches, op.Shape(positions)), positions, axis=2)
    return op.ScatterND(values, required(coordinates, [inside], "an index is out of range"), rows)


@RULES.add("PAD")
def pad(x: Value, padding: Value, pad_const: Value) -> Value:
    return shaping.pad(x, integers(padding, "padding"), value=scalar(pad_const, "pad_const"))


@RULES.add("SLICE")
def slice_(context: Context, x: Value, start: Value, size: Value) -> Value:
    sizes = integers(size, "size")
    if 0 in sizes or (-1 in sizes and x.type.size is not None):
        raise FerryError(f"size must be positive, got {sizes}")
    sizes = free_sizes.slice_sizes(context, x, sizes) if len(sizes) == x.ndim else sizes
    return slicing.slice_by_size(x, integers(start, "start"), sizes)
