"""The direct bridge's native half: an `OrtCustomOp` that hosts any of our kernels.

Every callback is compiled code. onnxruntime never enters Python, so a run needs no GIL and an
interrupt can't be swallowed. A node names its kernel by a key into a list of loaded ones, never
by address, so a bound model that strays into another process gets an error.
"""

import inspect
from collections.abc import Callable

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import c_function, call_c, call_void, external, subroutine
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, memcpy, stack, string
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Value, as_value, variable
from onnx_ferry.ops.kernels.abi import CALL, MAX_RANK, MESSAGE_BYTES, TENSOR, words
from onnx_ferry.ops.kernels.host import fail
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP, CUSTOM_OP_VERSION, LINK
from onnx_ferry.runtime.ort_api import SHAPE_REFERENCE_API, Api, Slot

_VARIADIC = 2
_NOT_LOADED = "this node's kernel is not loaded: call onnx_ferry.bind in this process"

_NODE = words("api", "api_version", "kernels", "allocator", "parameter_count")  # Parameters follow.
_RUN = words("api", "allocator", "context", "status")


def main(argument: Pointer) -> None:
    """Fill in onnxruntime's part of a `CUSTOM_OP`."""
    op = Record(argument, CUSTOM_OP)
    zero, one = _callback(lambda: 0), _callback(lambda: 1)
    op["version"] = CUSTOM_OP_VERSION
    op["GetName"] = _callback(lambda op: Record(Pointer.at(op), CUSTOM_OP)["name"])
    op["GetExecutionProviderType"] = op["GetInputMemoryType"] = zero  # The CPU's.
    op["GetInputTypeCount"] = op["GetOutputTypeCount"] = one
    op["GetInputType"] = op["GetOutputType"] = zero  # Any type.
    op["GetInputCharacteristic"] = op["GetOutputCharacteristic"] = _callback(lambda: _VARIADIC)
    op["GetVariadicInputMinArity"] = op["GetVariadicOutputMinArity"] = one
    op["GetVariadicInputHomogeneity"] = op["GetVariadicOutputHomogeneity"] = zero
    op["CreateKernelV2"] = _callback(_create)
    op["KernelComputeV2"] = _callback(_compute)
    op["KernelDestroy"] = _callback(_destroy)


def _callback(body: Callable[..., Value | int | None]) -> Pointer:
    """A C function of words. It need not name arguments that come after those it reads."""
    return c_function(body, *[i64] * len(inspect.signature(body).parameters))


def _create(op_address: Value, table: Value, info: Value, result: Value) -> Value:
    op, api = Record(Pointer.at(op_address), CUSTOM_OP), Api(table)
    read_keys, read_parameters = (
        (Slot.KERNEL_INFO_GET_ATTRIBUTE_ARRAY_INT64, info, string(name))
        for name in ("kernels", "parameters")
    )
    kernel_count, count = stack(i64), stack(i64)
    api.do(*read_keys, 0, kernel_count)
    kernels = stack(i64, kernel_count[0])
    api.do(*read_keys, kernels, kernel_count)
    with when(kernel_count[0] == 0):
        return_(api.error(string(_NOT_LOADED)))
    for index in loop(kernel_count[0]):
        link = Record(Pointer(variable(op.pointer("kernels").address)), LINK)
        with while_(lambda: link["key"] != kernels[index]):  # noqa: B023
            with when(link["next"] == 0):
                return_(api.error(string(_NOT_LOADED)))
            link.start.address.set(link.pointer("next").address)
        kernels[index] = link["kernel"]

    api.do(*read_parameters, 0, count)
    memory = call_c(external("malloc"), _NODE.itemsize + 8 * (count[0] + kernel_count[0]))
    with when(memory == 0):
        return_(api.error(string("out of memory")))
    node = Record(Pointer.at(memory), _NODE)
    node["api"], node["api_version"] = table, op["api_version"]
    node["parameter_count"], node["kernels"] = count[0], (node + 1).start + 8 * count[0]
    memcpy(node.pointer("kernels"), kernels, 8 * kernel_count[0])
    status = variable(api.status(*read_parameters, (node + 1).start, count))
    with when(status == 0):
        status.set(api.status(Slot.KERNEL_INFO_GET_ALLOCATOR, info, 0, node.field("allocator")))
    with when(status == 0):
        Pointer.at(result, i64)[0] = memory
    with otherwise():
        call_void(external("free"), memory)
    return status


def _destroy(memory: Value) -> None:
    node = Record(Pointer.at(memory), _NODE)
    Api(node["api"]).release(Slot.RELEASE_ALLOCATOR, node["allocator"])
    call_void(external("free"), memory)


def _compute(memory: Value, context: Value) -> Value:
    node = Record(Pointer.at(memory), _NODE)
    api, message = Api(node["api"]), stack(u8, MESSAGE_BYTES)
    call, run = (Record(stack(u8, layout.itemsize), layout) for layout in (CALL, _RUN))
    clear(call.start, CALL.itemsize)
    run["api"], run["allocator"] = api.table, node["allocator"]
    run["context"], run["status"] = context, 0
    call["host"], call["message"] = run.start, message
    call["parameters"], call["parameter_count"] = (node + 1).start, node["parameter_count"]
    call["allocate_output"] = _callback(_allocate_output)
    call["reallocate"] = _callback(_reallocate)
    call["parallel_for"] = _callback(_parallel_for)
    call["output_count"] = api.get(Slot.KERNEL_CONTEXT_GET_OUTPUT_COUNT, context)
    call["input_count"] = count = api.get(Slot.KERNEL_CONTEXT_GET_INPUT_COUNT, context)
    call["inputs"] = inputs = stack(u8, count * TENSOR.itemsize)
    for index in loop(count):
        tensor = Record(inputs, TENSOR) + index
        value = api.get(Slot.KERNEL_CONTEXT_GET_INPUT, context, index)
        with when(value == 0):
            fail(call, "input {} is missing", index)
            return_(api.error(message))
        _read_tensor(api, node["api_version"], value, tensor)
        with when(tensor["rank"] > MAX_RANK):
            fail(call, "takes at most {} axes, got {}", MAX_RANK, tensor["rank"])
            return_(api.error(message))

    kernels = node.pointer("kernels", i64)
    call["callees"] = kernels + 1
    call_void(Pointer.at(kernels[0]), call.start)
    with when((call["failed"] != 0) & (run["status"] == 0)):
        return_(api.error(message))
    return run["status"]


def _read_tensor(api: Api, version: Value, value: Value, tensor: Record) -> None:
    tensor["data"] = api.get(Slot.GET_TENSOR_MUTABLE_DATA, value)
    with when(version >= SHAPE_REFERENCE_API):
        answers = stack(i64), tensor.field("shape"), tensor.field("rank")
        api.do(Slot.GET_TENSOR_TYPE_AND_SHAPE_REFERENCE, value, *answers)
    with otherwise():
        info = api.get(Slot.GET_TENSOR_TYPE_AND_SHAPE, value)
        tensor["rank"] = rank = api.get(Slot.GET_DIMENSIONS_COUNT, info)
        tensor["shape"] = shape = stack(i64, rank)
        api.do(Slot.GET_DIMENSIONS, info, shape, rank)
        api.release(Slot.RELEASE_TENSOR_TYPE_AND_SHAPE_INFO, info)


def _open(call_address: Value) -> tuple[Record, Record, Api]:
    call = Record(Pointer.at(call_address), CALL)
    run = Record(call.pointer("host"), _RUN)
    return call, run, Api(run["api"])


def _note(call: Record, run: Record, status: Value) -> None:
    """Fail the call with a status that isn't null."""
    with when(status != 0):
        call["failed"], run["status"] = 1, status


def _allocate_output(call_address: Value, index: Value, shape: Value, rank: Value) -> Value:
    (call, run, api), data = _open(call_address), stack(i64)
    data[0] = 0
    _note(call, run, _get_output(api, run["context"], index, shape, rank, data))
    return data[0]


@subroutine
def _get_output(
    api: Api, context: Value, index: Value, shape: Value, rank: Value, data: Pointer
) -> Value:
    value = api.get(Slot.KERNEL_CONTEXT_GET_OUTPUT, context, index, shape, rank)
    api.do(Slot.GET_TENSOR_MUTABLE_DATA, value, data)
    return as_value(0)


def _reallocate(call_address: Value, old: Value, size: Value) -> Value:
    """Scratch memory comes from the session's arena, whose pages are mapped already."""
    (call, run, api), new = _open(call_address), stack(i64)
    new[0] = 0
    with when(size != 0):
        _note(call, run, api.status(Slot.ALLOCATOR_ALLOC, run["allocator"], size, new))
    with otherwise():
        api.status(Slot.ALLOCATOR_FREE, run["allocator"], old)
    return new[0]


def _parallel_for(call_address: Value, task: Value, count: Value, data: Value) -> None:
    call, run, api = _open(call_address)
    _note(
        call,
        run,
        api.status(Slot.KERNEL_CONTEXT_PARALLEL_FOR, run["context"], task, count, 0, data),
    )
