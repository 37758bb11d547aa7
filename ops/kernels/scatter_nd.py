"""ScatterND with no reduction. Variant: none. Parameters: the element size."""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import wrapped
from onnx_ferry.ops.compiler.memory import memcpy
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import variable
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.host import Call, entry_point


@entry_point
def main(call: Call) -> None:
    (data, indices, updates), element_size = map(call.input, range(3)), call.parameters[0]
    call.require(indices.rank > 0, "the indices must have an axis")
    depth, count = indices.shape[indices.rank - 1], indices.size(0, indices.rank - 1)
    call.require(depth <= data.rank, "{} indices are too many for rank {}", depth, data.rank)
    call.require_equal(count * data.size(depth), updates.size(), "takes {} updates, got {}")
    target, run = call.output(0, data.shape, data.rank), data.size(depth) * element_size
    memcpy(target, data.data, data.size() * element_size)
    for update in loop(count):
        place = variable(0)
        for axis in loop(depth):
            index, size = indices.data.view(i64)[update * depth + axis], data.shape[axis]
            inside = (-size <= index) & (index < size)
            call.require(inside, "index {} is out of range for size {}", index, size)
            place.set(place * size + wrapped(index, size))
        copy(target + place * run, updates.data + update * run, run)
