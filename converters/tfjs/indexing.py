"""Rules that pick elements by position."""

from collections.abc import Sequence

from onnx_ferry.converters.common import scattering, shaping, slicing
from onnx_ferry.converters.common.elementwise import true_coordinates
from onnx_ferry.converters.common.operands import integer, integers
from onnx_ferry.converters.limits import check_output_count
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tfjs import functions
from onnx_ferry.converters.tfjs.element_types import INT32, INT64, cast
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import DType, normalize_axis
from onnx_ferry.graphs.value import Value

_SHORT_RULES: dict[str, Lowering] = {
    "GatherNd": lambda x, indices: slicing.gather_nd(x, scattering.not_negative(indices)),
    "ReverseV2": lambda x, axes: slicing.reverse(x, integers(axes, "axes")),
    "Slice": lambda x, begin, size: slicing.slice_by_size(x, begin, size),
    "SplitV": lambda x, sizes, axis: slicing.split(x, sizes, integer(axis, "axis")),
    "Where": true_coordinates,
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("Unique", "UniqueV2")
def unique(
    x: Value, axis: Value | None = None, *, result_type: DType = INT32
) -> tuple[Value, Value]:
    values, inverse = functions.unique(x, 0 if axis is None else integer(axis, "axis"))
    return values, cast(inverse, result_type)


@RULES.add("Gather", "GatherV2")
def gather(x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    indices = indices if indices.dtype == INT64 else cast(indices, INT32)
    return functions.gather(x, indices, 0 if axis is None else integer(axis, "axis"), batch_dims)


@RULES.add("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    if perm.constant is not None:
        return functions.transpose(x, integers(perm, "perm"))
    return shaping.transpose_at_run_time(x, perm)


@RULES.add("Unpack")
def unpack(context: Context, x: Value, *, axis: int = 0, num: int | None = None) -> Sequence[Value]:
    size = x.shape[normalize_axis(axis, x.ndim)]
    count = size if isinstance(size, int) else num
    if count is None:
        raise FerryError(f"needs the attribute 'num' to unpack {x.type}")
    check_output_count(count)
    if x.dims is not None:  # A shape's entries stay known through Gather.
        return [context.op.Gather(x, index, axis=axis) for index in range(count)]
    return functions.unstack(x, axis, count=count)


@RULES.add("Split")
def split(axis: Value, x: Value, *, num_split: int = 1) -> Sequence[Value]:
    check_output_count(num_split)
    return slicing.split(x, num_split, integer(axis, "axis"))


@RULES.add("StridedSlice")
def strided_slice(context: Context, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = slicing.Masks.of(context.node)
    return slicing.strided_slice(x, begin, end, integers(strides, "strides"), masks)


@RULES.add("Reverse")
def reverse_marked(x: Value, marks: Value) -> Value:
    flags = integers(marks.astype(INT32), "dims")
    return slicing.reverse(x, [axis for axis, flag in enumerate(flags) if flag])
