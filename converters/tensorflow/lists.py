"""Rules for tensor lists, and for tensor arrays, whose "flow" stands for their contents.

In TensorFlow.js, a list reaches as far as it has been written. In TensorFlow it has at least the
size that was reserved, and zeros where it has not been written.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from onnx_ferry.converters.common import scattering, shaping
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import (
    Int,
    dim_of,
    is_number,
    known,
    required,
    size_of,
    sizes_of,
)
from onnx_ferry.converters.compounds import Compound
from onnx_ferry.converters.limits import MAX_RANK, check_shape
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import (
    FLOAT32,
    INT32,
    INT64,
    as_declared,
    working_type,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.idioms import flatten, zeros
from onnx_ferry.graphs.types.tensor_type import DType, Shape, TensorType
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_ONE_SHAPE = "a list's items must have one shape"


class TensorList(Compound):
    """Its one part is its items, stacked. Until the first is written, it has no part."""

    description = "a tensor list"
    declared = TensorType(FLOAT32, None)
    """What the file says of the items of a list without a part."""
    reserved: Int = 0

    @classmethod
    def empty(cls, builder: Builder, dtype: DType, shape: Shape | None, reserved: Int = 0) -> Self:
        blank = cls(builder)
        blank.declared, blank.reserved = TensorType(dtype, shape), reserved
        return blank

    def with_parts(self, parts: Sequence[Value]) -> Self:
        changed = super().with_parts(parts) if parts else self
        changed.reserved = self.reserved
        return changed

    def is_like(self, other: Value) -> bool:
        """Control flow carries only the part, so both paths must have reserved alike."""
        if not (isinstance(other, TensorList) and super().is_like(other)):
            return False
        size = self.reserved
        return is_number(other.reserved, size) if isinstance(size, int) else size is other.reserved

    def settled_like(self, other: Self) -> Self:
        if not other.parts:
            return self
        return self.with_parts([self._no_items(other.items.dtype, other.items.shape[1:])])

    @property
    def items(self) -> Value:
        if self.parts:
            return self.parts[0]
        if self.declared.shape is None:
            raise FerryError("reads a list that is still empty, and whose items have no known rank")
        return self._no_items(self.declared.dtype, self.declared.shape)

    @property
    def length(self) -> Int:
        return size_of(self.items, 0) if self.parts else 0

    @property
    def whole_length(self) -> Int:
        if is_number(self.reserved, 0):
            return self.length
        sizes = self.builder.vector(self.length, self.reserved)
        return known(self.builder.op.ReduceMax(sizes, keepdims=0))

    @property
    def whole(self) -> Value:
        """The items, and zeros for those that are only reserved."""
        if is_number(self.reserved, 0):
            return self.items
        if not self.parts and (self.declared.shape is None or None in self.declared.shape):
            raise FerryError(
                "reads a list that is not written yet, and whose items have no known shape"
            )
        return shaping.with_size(self.items, 0, self.whole_length)

    def read(self, positions: Value) -> Value:
        op, positions = self.builder.op, positions.astype(INT64)
        # Cheaper than a check, for a node that runs at each turn of a loop.
        return op.Gather(self.whole, op.Where(positions < 0, np.iinfo(np.int32).max, positions))

    def written(self, positions: Value, rows: Value) -> Self:
        """An item that is skipped holds zeros."""
        builder, op = self.builder, self.builder.op
        rows = as_declared(rows, self.items.dtype if self.parts else self.declared.dtype)
        positions, (count, *sizes) = flatten(positions.astype(INT64)), _stacked_sizes(rows)
        given = positions.constant
        in_order = given is not None and np.array_equal(given, np.arange(len(given)))
        if not self.parts and in_order and rows.shape[:1] == positions.shape:
            return self.with_parts([rows])
        paired = op.Equal(op.Size(positions), count)
        positions = required(positions, [paired], "each item needs one index")
        size = known(op.ReduceMax(builder.vector(positions + 1, self.length), keepdims=0))
        held = [self._fitting(rows)] if self.parts else []
        held.append(zeros(builder.vector(1, *sizes), rows.dtype))
        items = scattering.overwrite_rows(shaping.concat(held, 0), positions, rows, size)
        return self.with_parts([builder.refine(items, (dim_of(size), *rows.shape[1:]))])

    def with_item(self, position: Int, item: Value) -> Self:
        return self.written(self.builder.vector(position), shaping.expand_dims(item, 0))

    def _fitting(self, rows: Value) -> Value:
        """The items in the shape of `rows`, which they must have already if there are any."""
        op, items = self.builder.op, self.items
        if items.ndim != rows.ndim:
            raise FerryError(f"{_ONE_SHAPE}, got {items.type}, {rows.type}")
        fits = op.Equal(self.length, 0) | (op.Shape(items, start=1) == op.Shape(rows, start=1))
        length = required(self.builder.vector(self.length), [fits], _ONE_SHAPE)
        return items.reshape([length, *sizes_of(rows)[1:]])

    def _no_items(self, dtype: DType, shape: Shape) -> Value:
        sizes = (0, *(size if isinstance(size, int) else 0 for size in shape))
        check_shape(sizes)
        return self.builder.constant(np.empty(sizes, dtype))


def _stacked_sizes(x: Value) -> list[Int]:
    if not x.ndim:
        raise FerryError(f"needs an axis along which the items lie, got {x.type}")
    return sizes_of(x)


def _count(size: Value) -> Int:
    return known(scalar(size).astype(INT64))


def _shape(sizes: Sequence[int] | None) -> Shape | None:
    return None if sizes is None else tuple(size if size >= 0 else None for size in sizes)


@RULES.add("EmptyTensorList", "TensorListReserve")
def reserve(
    context: Context,
    shape: Value,
    size: Value,
    *,
    result_type: DType = FLOAT32,
    as_tensorflow: bool = False,
) -> Value:
    """A scalar `shape` stands for any rank."""
    sizes, rank = shape.constant, shape.type.size if shape.ndim == 1 else None
    declared = None
    if rank is not None and rank <= MAX_RANK and shape.dtype.kind == "i":
        declared = _shape([-1] * rank if sizes is None else sizes.tolist())
    if not as_tensorflow:
        return TensorList.empty(context.builder, working_type(result_type), declared)
    reserved = _count(size) if context.node.op == "TensorListReserve" else 0
    return TensorList.empty(context.builder, result_type, declared, reserved)


@RULES.add("TensorArrayV3")
def array(
    context: Context,
    size: Value,
    *,
    result_type: DType = FLOAT32,
    element_shape: Sequence[int] | None = None,
    as_tensorflow: bool = False,
) -> list[Value]:
    dtype, reserved = (
        (result_type, _count(size)) if as_tensorflow else (working_type(result_type), 0)
    )
    return [TensorList.empty(context.builder, dtype, _shape(element_shape), reserved)] * 2


@RULES.add("TensorListFromTensor")
def from_tensor(context: Context, x: Value, shape: Value) -> Value:
    _stacked_sizes(x)
    return TensorList(context.builder, x)


@RULES.add("TensorListScatter", "TensorListScatterV2")
def scatter(
    context: Context,
    x: Value,
    positions: Value,
    shape: Value,
    size: Value | None = None,
    *,
    as_tensorflow: bool = False,
) -> Value:
    reserved = _count(size) if as_tensorflow and size is not None else 0
    return TensorList.empty(context.builder, x.dtype, None, reserved).written(positions, x)


@RULES.add("TensorListSplit")
def split(context: Context, x: Value, shape: Value, lengths: Value) -> Value:
    op, (total, *rest) = context.op, _stacked_sizes(x)
    lengths = flatten(lengths.astype(INT64))
    count = op.Size(lengths)
    even = lengths * count == total
    count = required(count, [even], _ONE_SHAPE)
    items = x.reshape([known(count), known(total / op.Max(count, 1)), *rest])
    return TensorList(context.builder, items)


@RULES.add("TensorListSetItem")
def set_item(target: Value, position: Value, item: Value) -> Value:
    return TensorList.expected(target).with_item(scalar(position), item)


@RULES.add("TensorListPushBack")
def push(target: Value, item: Value) -> Value:
    return TensorList.expected(target).with_item(TensorList.expected(target).whole_length, item)


@RULES.add("TensorListPopBack")
def pop(context: Context, source: Value, shape: Value) -> list[Value]:
    items = TensorList.expected(source).whole
    return [TensorList(context.builder, items[:-1]), context.op.Gather(items, -1)]


@RULES.add("TensorListResize")
def resize(context: Context, source: Value, size: Value) -> Value:
    items, length = TensorList.expected(source).whole, scattering.not_negative(scalar(size))
    spare = zeros(context.builder.vector(length, *sizes_of(items)[1:]), items.dtype)
    return TensorList(context.builder, shaping.concat([items, spare], 0)[:length])


@RULES.add("TensorListGetItem")
def get_item(source: Value, position: Value, shape: Value | None = None) -> Value:
    return TensorList.expected(source).read(scalar(position))


@RULES.add("TensorListGather")
def gather(
    source: Value, positions: Value, shape: Value | None = None, *, as_tensorflow: bool = False
) -> Value:
    """TensorFlow.js reads no more items than the list has."""
    held = TensorList.expected(source)
    return held.read(flatten(positions) if as_tensorflow else flatten(positions)[: held.length])


@RULES.add("TensorListStack")
def stack(source: Value, shape: Value, *, num_elements: int = -1) -> Value:
    items = TensorList.expected(source).whole
    if num_elements < 0:
        return items
    count, *sizes = sizes_of(items)
    if isinstance(count, int) and count != num_elements:
        raise FerryError(f"needs a list of {num_elements} items, got {count}")
    return items if isinstance(count, int) else items.reshape([num_elements, *sizes])


@RULES.add("TensorListConcat", "TensorListConcatV2")
def concat(source: Value, *ignored: Value) -> Value:
    items = TensorList.expected(source).whole
    if items.ndim == 1:
        return items
    count, length, *rest = sizes_of(items)
    return items.reshape([count * length, *rest])


@RULES.add("TensorListLength")
def length(context: Context, source: Value) -> Value:
    return context.builder.value(TensorList.expected(source).whole_length).astype(INT32)


@RULES.add("TensorArrayScatterV3")
def scatter_into(handle: Value, positions: Value, x: Value, flow: Value) -> Value:
    return TensorList.expected(flow).written(positions, x)


@RULES.add("TensorArraySplitV3")
def split_into(context: Context, handle: Value, x: Value, lengths: Value, flow: Value) -> Value:
    if TensorList.expected(flow).parts:
        raise FerryError("needs an array that is still empty")
    return split(context, x, handle, lengths)


RULES.add("TensorArrayConcatV3")(lambda handle, flow: concat(flow))
RULES.add("TensorArrayGatherV3")(
    lambda handle, at, flow, *, as_tensorflow=False: gather(flow, at, as_tensorflow=as_tensorflow)
)
RULES.add("TensorArrayReadV3")(lambda handle, at, flow: get_item(flow, at))
RULES.add("TensorArraySizeV3")(lambda context, handle, flow: length(context, flow))
RULES.add("TensorArrayWriteV3")(lambda handle, at, x, flow: set_item(flow, at, x))
