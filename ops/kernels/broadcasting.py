"""Batches that broadcast as in NumPy. A batch is a `Tensor` of only those axes."""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import maximum
from onnx_ferry.ops.compiler.memory import stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, Tensor


def batch_of(matrices: Tensor) -> Tensor:
    return Tensor(matrices.data, matrices.rank - 2, matrices.shape)


def common_batch(call: Call, *batches: Tensor) -> Tensor:
    """Its shape has room for the sizes of a matrix."""
    shape, rank = stack(i64, MAX_RANK), maximum(*(x.rank for x in batches))
    call.require(rank + 2 <= MAX_RANK, f"takes at most {MAX_RANK} axes")
    for back in loop(1, rank + 1):
        size = variable(1)
        for x in batches:
            with when(back <= x.rank), when((own := x.shape[x.rank - back]) != 1):
                fits = (size == 1) | (size == own)
                call.require(fits, "can't broadcast the batch sizes {} and {}", size, own)
                size.set(own)
        shape[rank - back] = size
    return Tensor(batches[0].data, rank, shape)


@subroutine
def own_index(index: Value, whole: Tensor, part: Tensor) -> Value:
    """Which item of the batch `part` gives this one of `whole`."""
    rest, found, stride = variable(index), variable(0), variable(1)
    for back in loop(1, part.rank + 1):
        size, own = whole.shape[whole.rank - back], part.shape[part.rank - back]
        found += select(own == 1, 0, rest % size) * stride
        stride *= own
        rest //= size
    return found.get()
