"""A stand-in for the C function behind numba's `reshape`, so that a kernel needs no library."""

from onnx_ferry.ops.compiler.control import loop, return_, when, while_
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import address, i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value, variable


def export_reshape() -> None:
    parameters = (i64, address, address, i64, address, address, i64, i32)
    c_function(_find_strides, *parameters, export="numba_attempt_nocopy_reshape")


def _find_strides(*arguments: Value) -> Value:
    """Whether a view can have the new shape, which has the old one's size. The order is C's."""
    rank, new_rank, itemsize = arguments[0], arguments[3], arguments[6]
    shape, strides, new_shape, new_strides = (Pointer(arguments[i], i64) for i in (1, 2, 4, 5))
    is_empty = variable(False)
    for index in loop(new_rank):
        is_empty |= new_shape[index] == 0

    # A run is the old axes that were taken and not yet given out. They must be evenly spaced.
    axis, run, stride = variable(rank), variable(1), variable(itemsize)
    for index in loop(new_rank):
        size = new_shape[new_rank - 1 - index]
        with when(~is_empty):
            with while_(lambda: run % size != 0):  # noqa: B023
                axis -= 1
                with when(run == 1):
                    stride.set(strides[axis])
                with when((shape[axis] != 1) & (strides[axis] != stride * run)):
                    return_(as_value(0, i32))
                run *= shape[axis]
            run.set(run // size)
        new_strides[new_rank - 1 - index] = stride
        stride *= size
    return as_value(1, i32)
