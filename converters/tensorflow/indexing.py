"""Rules that pick elements by position."""

from collections.abc import Sequence

from onnx_ferry.converters.common import shaping, slicing
from onnx_ferry.converters.common.arguments import as_perm
from onnx_ferry.converters.common.operands import integer, integers
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import INT32, INT64, cast
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import gather as batch_gather
from onnx_ferry.ops.permute import permute

RULES = RuleTable()


@RULES.add("Gather", "GatherV2")
def gather(x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    indices = indices if indices.dtype == INT64 else cast(indices, INT32)
    along = 0 if axis is None else integer(axis, "axis")
    return batch_gather(x, indices, along, batch_dims, wrap_negative=False, out_of_range="error")


@RULES.add("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    if perm.constant is not None:
        return permute(x, as_perm(integers(perm, "perm")))
    return shaping.transpose_at_run_time(x, perm)


@RULES.add("Unpack")
def unpack(x: Value, *, axis: int = 0, num: int | None = None) -> Sequence[Value]:
    size = x.shape[normalize_axis(axis, x.ndim)]
    count = size if isinstance(size, int) else num
    if count is None:
        raise FerryError(f"needs the attribute 'num' to unpack {x.type}")
    return slicing.unpack(x, axis, count)


@RULES.add("Split")
def split(axis: Value, x: Value, *, num_split: int = 1) -> Sequence[Value]:
    return slicing.split(x, num_split, integer(axis, "axis"))


@RULES.add("StridedSlice")
def strided_slice(context: Context, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = slicing.Masks.of(context.node)
    return slicing.strided_slice(x, begin, end, integers(strides, "strides"), masks)


@RULES.add("Reverse")
def reverse_marked(x: Value, marks: Value) -> Value:
    flags = integers(marks.astype(INT32), "dims")
    return slicing.reverse(x, [axis for axis, flag in enumerate(flags) if flag])
