"""BatchScatter. Variant: the element type, the indices' type, and the reduction.

Parameters: the axis.
"""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.memory import Pointer, memcpy
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Value, select
from onnx_ferry.ops.kernels.accumulating import Combine, Rows, accumulate
from onnx_ferry.ops.kernels.host import Call, entry_point

_COMBINE: dict[str, Combine] = {
    "none": lambda old, new: new,
    "add": lambda old, new: old + new,
    "mul": lambda old, new: old * new,
    "max": lambda old, new: select(old > new, old, new),
    "min": lambda old, new: select(old < new, old, new),
}


@entry_point
def main(call: Call, element: Type, index_type: Type, reduction: str) -> None:
    data, indices, updates = map(call.input, range(3))
    axis, is_scalar = call.parameters[0], updates.rank == 0
    call.require(
        (axis < data.rank) & (indices.rank == axis + 1) & (is_scalar | (updates.rank == data.rank)),
        "the ranks {}, {} and {} don't fit axis {}",
        *(data.rank, indices.rank, updates.rank, axis),
    )
    for index in loop(data.rank):
        with when(index < axis):
            call.require(indices.shape[index] == data.shape[index], "the batch sizes differ")
        with when(~is_scalar):
            size = Pointer(select(index == axis, indices.shape.address, data.shape.address), i64)
            message = "updates need a size of {}, got {} on axis {}"
            call.require_equal(size[index], updates.shape[index], message, index)
    result = call.output(0, data.shape, data.rank).view(element)
    width, count = data.size(axis + 1), data.shape[axis]
    repeated = call.scratch(element, select(is_scalar, width, 0))
    for place in loop(select(is_scalar, width, 0)):
        repeated[place] = updates.data.view(element)[0]

    def begin(first: Value, end: Value) -> None:
        old = data.data.view(element) + first * width
        memcpy(result + first * width, old, (end - first) * width * element.size)

    rows = Rows(
        target=result,
        source=Pointer(select(is_scalar, repeated.address, updates.data.address), element),
        ids=indices.data.view(index_type),
        batches=data.size(0, axis),
        length=indices.shape[axis],
        count=count,
        width=width,
        stride=select(is_scalar, 0, width),
        wrap=count,
    )
    accumulate(call, rows, _COMBINE[reduction], begin)
