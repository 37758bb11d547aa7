"""The direct bridge's native half: an `OrtCustomOp` that hosts any of our kernels.

Every callback is compiled code. onnxruntime never enters Python, so a run needs no GIL and an
interrupt can't be swallowed. A node names its kernel by a key into a table of loaded ones, never
by address, so a bound model that strays into another process gets an error.
"""

from collections.abc import Callable

import numpy as np

from onnx_ferry.ops.kernels.abi import CALL, MAX_RANK, MESSAGE_BYTES, TENSOR, words
from onnx_ferry.ops.kernels.host import TENSOR_BYTES, fail
from onnx_ferry.ops.kernels.machine import (
    Record,
    address,
    c_function,
    c_string,
    call_c,
    clear,
    compiled,
    inlined,
    library_function,
    pointer,
    record,
    stack,
)
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP, MAX_INPUTS

# Slots in OrtApi, a table of functions that only ever grows.
_CREATE_STATUS = 0
_GET_TENSOR_MUTABLE_DATA = 51
_ALLOCATOR_ALLOC = 75
_ALLOCATOR_FREE = 76
_KERNEL_INFO_GET_ATTRIBUTE_INT64 = 86
_KERNEL_CONTEXT_GET_INPUT_COUNT = 88
_KERNEL_CONTEXT_GET_OUTPUT_COUNT = 89
_KERNEL_CONTEXT_GET_INPUT = 90
_KERNEL_CONTEXT_GET_OUTPUT = 91
_RELEASE_ALLOCATOR = 132
_KERNEL_INFO_GET_ATTRIBUTE_ARRAY_INT64 = 163
_KERNEL_CONTEXT_PARALLEL_FOR = 274
_KERNEL_INFO_GET_ALLOCATOR = 278
_GET_TENSOR_TYPE_AND_SHAPE_REFERENCE = 414

_INVALID_ARGUMENT = 2
_VARIADIC = 2
_MAX_PARAMETERS = MAX_RANK + 8

_NODE = words("api", "kernel", "allocator", "parameter_count")  # The parameters follow.
_NODE_BYTES = _NODE.itemsize
_RUN = words("node", "context", "status")
_FRAME_WORDS = (CALL.itemsize + _RUN.itemsize + MAX_INPUTS * TENSOR_BYTES + MESSAGE_BYTES) // 8
_CALL_BYTES, _RUN_BYTES = CALL.itemsize, _RUN.itemsize


def specialize() -> Callable[[int], None]:
    """The function that fills in a `CUSTOM_OP`'s callbacks."""

    @compiled
    def fill(op_address: int) -> None:
        op = record(op_address, CUSTOM_OP)
        op.GetName = c_function(_name)
        op.GetExecutionProviderType = c_function(_zero)  # The CPU's.
        op.GetInputTypeCount = op.GetOutputTypeCount = c_function(_one)
        op.GetInputType = op.GetOutputType = c_function(_zero_for_port)  # Any type.
        op.GetInputCharacteristic = op.GetOutputCharacteristic = c_function(_variadic)
        op.GetInputMemoryType = c_function(_zero_for_port)
        op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = c_function(_one)
        op.GetVariadicInputHomogeneity = op.GetVariadicOutputHomogeneity = c_function(_zero)
        op.CreateKernelV2 = c_function(_create)
        op.KernelComputeV2 = c_function(_compute)
        op.KernelDestroy = c_function(_destroy)

    return fill


@compiled
def _name(op: int) -> int:
    return int(record(op, CUSTOM_OP).name)


@compiled
def _zero(op: int) -> int:
    return 0


@compiled
def _one(op: int) -> int:
    return 1


@compiled
def _zero_for_port(op: int, index: int) -> int:
    return 0


@compiled
def _variadic(op: int, index: int) -> int:
    return _VARIADIC


@inlined
def _api(api: int, slot: int, arguments: tuple[int, ...]) -> int:
    """Call the C API. Most functions return a status, which is null on success."""
    return int(call_c(pointer(api, np.int64)[slot], arguments))


@compiled
def _create(op: int, api: int, info: int, result: int) -> int:
    key = stack(1)
    status = _api(api, _KERNEL_INFO_GET_ATTRIBUTE_INT64, (info, c_string("kernel"), address(key)))
    if status:
        return status
    loaded = pointer(record(op, CUSTOM_OP).loaded_kernels, np.int64)
    entry = 0
    while loaded[entry] and loaded[entry] != key[0]:
        entry += 2
    memory = (
        call_c(library_function("malloc"), (_NODE_BYTES + 8 * _MAX_PARAMETERS,))
        if loaded[entry]
        else 0
    )
    if not memory:
        message = c_string("this node's kernel is not loaded: call onnx_ferry.bind in this process")
        return _api(api, _CREATE_STATUS, (_INVALID_ARGUMENT, message))
    node = record(memory, _NODE)
    count, allocator = stack(1), stack(1)
    count[0] = _MAX_PARAMETERS
    arguments = (info, c_string("parameters"), memory + _NODE_BYTES, address(count))
    status = _api(api, _KERNEL_INFO_GET_ATTRIBUTE_ARRAY_INT64, arguments)
    if not status:
        status = _api(api, _KERNEL_INFO_GET_ALLOCATOR, (info, 0, address(allocator)))
    if status:
        call_c(library_function("free"), (memory,))
        return status
    node.api, node.kernel, node.allocator, node.parameter_count = (
        api,
        loaded[entry + 1],
        allocator[0],
        count[0],
    )
    pointer(result, np.int64)[0] = memory
    return 0


@compiled
def _destroy(memory: int) -> None:
    node = record(memory, _NODE)
    _api(node.api, _RELEASE_ALLOCATOR, (node.allocator,))
    call_c(library_function("free"), (memory,))


@compiled
def _compute(node_address: int, context: int) -> int:
    node = record(node_address, _NODE)
    frame = address(stack(_FRAME_WORDS))
    clear(frame, _CALL_BYTES + _RUN_BYTES)
    call, run = record(frame, CALL), record(frame + _CALL_BYTES, _RUN)
    run.node, run.context = node_address, context
    call.host = address(run)
    call.message = call.host + _RUN_BYTES
    call.inputs = call.message + MESSAGE_BYTES
    call.parameters, call.parameter_count = node_address + _NODE_BYTES, node.parameter_count
    call.allocate_output = c_function(_allocate_output)
    call.reallocate = c_function(_reallocate)
    call.parallel_for = c_function(_parallel_for)

    _read_inputs(call)
    if not call.failed:
        call_c(node.kernel, (frame,))
    if call.failed and not run.status:
        return _api(node.api, _CREATE_STATUS, (_INVALID_ARGUMENT, call.message))
    return int(run.status)


@inlined
def _ask(call: Record, slot: int, arguments: tuple[int, ...]) -> None:
    """Call the C API unless the call has failed, and fail it with any status that comes back."""
    if not call.failed:
        run = record(call.host, _RUN)
        run.status = _api(record(run.node, _NODE).api, slot, arguments)
        call.failed = run.status != 0


@compiled
def _read_inputs(call: Record) -> None:
    context = record(call.host, _RUN).context
    answers = stack(4)
    first = address(answers)
    _ask(call, _KERNEL_CONTEXT_GET_INPUT_COUNT, (context, first))
    _ask(call, _KERNEL_CONTEXT_GET_OUTPUT_COUNT, (context, first + 8))
    call.input_count, call.output_count = min(answers[0], MAX_INPUTS), answers[1]
    for index in range(call.input_count):
        _ask(call, _KERNEL_CONTEXT_GET_INPUT, (context, index, first))
        value = answers[0]
        _ask(call, _GET_TENSOR_TYPE_AND_SHAPE_REFERENCE, (value, first, first + 8, first + 16))
        _ask(call, _GET_TENSOR_MUTABLE_DATA, (value, first + 24))
        tensor = record(call.inputs + index * TENSOR_BYTES, TENSOR)
        tensor.shape, tensor.rank, tensor.data = answers[1], answers[2], answers[3]
        if not call.failed and tensor.rank > MAX_RANK:
            fail(call, c_string("takes at most %lld axes, got %lld"), (MAX_RANK, tensor.rank))


@compiled
def _allocate_output(call_address: int, index: int, shape: int, rank: int) -> int:
    call, answer = record(call_address, CALL), stack(1)
    context = record(call.host, _RUN).context
    answer[0] = 0
    _ask(call, _KERNEL_CONTEXT_GET_OUTPUT, (context, index, shape, rank, address(answer)))
    _ask(call, _GET_TENSOR_MUTABLE_DATA, (answer[0], address(answer)))
    return int(answer[0])


@compiled
def _reallocate(call_address: int, old: int, size: int) -> int:
    """Scratch memory comes from the session's arena, whose pages are mapped already."""
    call, answer = record(call_address, CALL), stack(1)
    node = record(record(call.host, _RUN).node, _NODE)
    answer[0] = 0
    if size:
        _ask(call, _ALLOCATOR_ALLOC, (node.allocator, size, address(answer)))
    else:
        _api(node.api, _ALLOCATOR_FREE, (node.allocator, old))
    return int(answer[0])


@compiled
def _parallel_for(call_address: int, task: int, count: int, data: int) -> None:
    call = record(call_address, CALL)
    context = record(call.host, _RUN).context
    _ask(call, _KERNEL_CONTEXT_PARALLEL_FOR, (context, task, count, 0, data))
