"""onnxruntime's C API, for staged code."""

from dataclasses import dataclass
from enum import IntEnum

from onnx_ferry.ops.compiler.control import return_, when
from onnx_ferry.ops.compiler.functions import Argument, call_c, call_void
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value

SHAPE_REFERENCE_API = 24
"""The first version that has `GET_TENSOR_TYPE_AND_SHAPE_REFERENCE`."""
_INVALID_ARGUMENT = 2


class Slot(IntEnum):
    """Places in OrtApi, a table of functions that only ever grows. An older one ends early."""

    CREATE_STATUS = 0
    CREATE_CUSTOM_OP_DOMAIN = 26
    CUSTOM_OP_DOMAIN_ADD = 27
    ADD_CUSTOM_OP_DOMAIN = 28
    GET_TENSOR_MUTABLE_DATA = 51
    GET_STRING_TENSOR_DATA_LENGTH = 53
    GET_STRING_TENSOR_CONTENT = 54
    GET_TENSOR_ELEMENT_TYPE = 60
    GET_DIMENSIONS_COUNT = 61
    GET_DIMENSIONS = 62
    GET_TENSOR_TYPE_AND_SHAPE = 65
    ALLOCATOR_ALLOC = 75
    ALLOCATOR_FREE = 76
    KERNEL_CONTEXT_GET_INPUT_COUNT = 88
    KERNEL_CONTEXT_GET_OUTPUT_COUNT = 89
    KERNEL_CONTEXT_GET_INPUT = 90
    KERNEL_CONTEXT_GET_OUTPUT = 91
    RELEASE_TENSOR_TYPE_AND_SHAPE_INFO = 99
    RELEASE_ALLOCATOR = 132
    KERNEL_INFO_GET_ATTRIBUTE_ARRAY_INT64 = 163
    GET_RESIZED_STRING_TENSOR_ELEMENT_BUFFER = 252
    KERNEL_CONTEXT_PARALLEL_FOR = 274
    KERNEL_INFO_GET_ALLOCATOR = 278
    GET_TENSOR_TYPE_AND_SHAPE_REFERENCE = 414


@dataclass(frozen=True)
class Api:
    table: Value

    def status(self, slot: Slot, *arguments: Argument) -> Value:
        """Call a function that returns a status, which is null on success."""
        return call_c(self._function(slot), *arguments)

    def do(self, slot: Slot, *arguments: Argument) -> None:
        """The same, but on failure return that status from the function being staged."""
        status = self.status(slot, *arguments)
        with when(status != 0):
            return_(status)

    def get(self, slot: Slot, *arguments: Argument) -> Value:
        """`do` a function whose last parameter is where its answer goes."""
        answer = stack(i64)
        self.do(slot, *arguments, answer)
        return answer[0]

    def release(self, slot: Slot, thing: Value) -> None:
        call_void(self._function(slot), thing)

    def error(self, message: Pointer) -> Value:
        return self.status(Slot.CREATE_STATUS, _INVALID_ARGUMENT, message)

    def _function(self, slot: Slot) -> Pointer:
        return Pointer.at(Pointer.at(self.table, i64)[slot])
