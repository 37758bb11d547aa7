"""The direct bridge's native half: an `OrtCustomOp` that hosts any of our kernels.

Every callback is compiled code. onnxruntime never enters Python, so a run needs no GIL and an
interrupt can't be swallowed. A node names its kernel by a key into a list of loaded ones, never
by address, so a bound model that strays into another process gets an error.

With IOBinding, an output may be the memory of an input. No kernel has to know: it gets other memory
to write, which is copied to the output when it has finished.
"""

import numpy as np
import onnx

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import call_c, call_void, callback, external, subroutine
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, memcpy, stack, string, table
from onnx_ferry.ops.compiler.types import i32, i64, u8
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import CALL, MAX_RANK, MESSAGE_BYTES, TENSOR, words
from onnx_ferry.ops.kernels.host import Tensor, fail, local_memory, new_call
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP, CUSTOM_OP_VERSION, LINK
from onnx_ferry.runtime.ort_api import SHAPE_REFERENCE_API, Api, Slot

_VARIADIC = 2
_NOT_LOADED = "this node's kernel is not loaded: call onnx_ferry.bind in this process"

_NODE = words("api", "api_version", "kernels", "allocator", "parameter_count")  # Parameters follow.
_RUN = words(
    "api", "api_version", "allocator", "context", "status", "input_ends", "detours", "last_link"
)
_DETOUR = words("next", "output", "size")
"""In the cache line before the memory that stands in for an output. They are copied oldest first:
where Python takes over from a user's kernel, it makes the same outputs again."""
_ELEMENT_BYTES = np.array(
    [1, *(onnx.helper.tensor_dtype_to_np_dtype(code).itemsize for code in range(1, 17)), 1],
    np.uint8,
)
"""By ONNX's code for a type. The later ones have a byte or less."""


def main(argument: Pointer) -> None:
    """Fill in onnxruntime's part of a `CUSTOM_OP`."""
    op = Record(argument, CUSTOM_OP)
    zero, one = callback(lambda: 0), callback(lambda: 1)
    op["version"] = CUSTOM_OP_VERSION
    op["GetName"] = callback(lambda op: Record.at(op, CUSTOM_OP)["name"])
    op["GetExecutionProviderType"] = op["GetInputMemoryType"] = zero  # The CPU's.
    op["GetInputTypeCount"] = op["GetOutputTypeCount"] = one
    op["GetInputType"] = op["GetOutputType"] = zero  # Any type.
    op["GetInputCharacteristic"] = op["GetOutputCharacteristic"] = callback(lambda: _VARIADIC)
    op["GetVariadicInputMinArity"] = op["GetVariadicOutputMinArity"] = one
    op["GetVariadicInputHomogeneity"] = op["GetVariadicOutputHomogeneity"] = zero
    op["CreateKernelV2"] = callback(_create)
    op["KernelComputeV2"] = callback(_compute)
    op["KernelDestroy"] = callback(_destroy)


def _create(op_address: Value, functions: Value, info: Value, result: Value) -> Value:
    op, api = Record.at(op_address, CUSTOM_OP), Api(functions)
    read_keys, read_parameters = (
        (Slot.KERNEL_INFO_GET_ATTRIBUTE_ARRAY_INT64, info, string(name))
        for name in ("kernels", "parameters")
    )
    kernel_count, count = stack(i64), stack(i64)
    api.do(*read_keys, 0, kernel_count)
    api.do(*read_parameters, 0, count)
    with when(kernel_count[0] == 0):
        return_(api.error(string(_NOT_LOADED)))
    memory = call_c(external("malloc"), _NODE.itemsize + 8 * (count[0] + kernel_count[0]))
    with when(memory == 0):
        return_(api.error(string("out of memory")))
    node = Record.at(memory, _NODE)
    kernels = node.end + count[0]
    node["api"], node["api_version"] = api.table, op["api_version"]
    node["parameter_count"], node["kernels"] = count[0], kernels
    status = variable(api.status(*read_keys, kernels, kernel_count))
    with when(status == 0), when(~_find_kernels(op, kernels, kernel_count[0])):
        status.set(api.error(string(_NOT_LOADED)))
    with when(status == 0):
        status.set(api.status(*read_parameters, node.end, count))
    with when(status == 0):
        status.set(api.status(Slot.KERNEL_INFO_GET_ALLOCATOR, info, 0, node.field("allocator")))
    with when(status == 0):
        Pointer.at(result, i64)[0] = memory
    with otherwise():
        call_void(external("free"), memory)
    return status


@subroutine
def _find_kernels(op: Record, kernels: Pointer, count: Value) -> Value:
    """Turn keys into addresses. Gives whether all are loaded."""
    for index in loop(count):
        link = Record(Pointer(variable(op.pointer("kernels").address)), LINK)
        with while_(lambda: link["key"] != kernels[index]):  # noqa: B023
            with when(link["next"] == 0):
                return_(False)
            link.start.address.set(link.pointer("next").address)
        kernels[index] = link["kernel"]
    return as_value(True)


def _destroy(memory: Value) -> None:
    node = Record.at(memory, _NODE)
    Api(node["api"]).release(Slot.RELEASE_ALLOCATOR, node["allocator"])
    call_void(external("free"), memory)


def _compute(memory: Value, context: Value) -> Value:
    node = Record.at(memory, _NODE)
    api, message = Api(node["api"]), stack(u8, MESSAGE_BYTES)
    run = Record.on_stack(_RUN).update(api=api.table, api_version=node["api_version"])
    run.update(allocator=node["allocator"], context=context, status=0, detours=0)
    run["last_link"] = run.field("detours")
    call = new_call(CALL, host=run.start, allocate_output=callback(_allocate_output))
    call.update(message=message, parameters=node.end, parameter_count=node["parameter_count"])
    call.update(reallocate=callback(_reallocate), parallel_for=callback(_parallel_for))
    call.update(read_strings=callback(_read_strings), write_strings=callback(_write_strings))
    call["output_count"] = api.get(Slot.KERNEL_CONTEXT_GET_OUTPUT_COUNT, context)
    call["input_count"] = count = api.get(Slot.KERNEL_CONTEXT_GET_INPUT_COUNT, context)
    # Before `SHAPE_REFERENCE_API`, shapes are copied.
    shape_words = select(node["api_version"] < SHAPE_REFERENCE_API, MAX_RANK, 0)
    inputs, ends, shapes = local_memory(
        call,
        [count * TENSOR.itemsize, count * 8, count * shape_words * 8],
        lambda: return_(api.error(message)),
    )
    call["inputs"], run["input_ends"] = inputs, ends
    for index in loop(count):
        tensor, code = Record(inputs, TENSOR) + index, stack(i32)
        value = api.get(Slot.KERNEL_CONTEXT_GET_INPUT, context, index)
        with when(value == 0):
            fail(call, "input {} is missing", index)
            return_(api.error(message))
        tensor["shape"] = shapes.view(i64) + index * shape_words
        _read_tensor(run, value, tensor, code)
        with when(tensor["rank"] > MAX_RANK):
            fail(call, "takes at most {} axes, got {}", MAX_RANK, tensor["rank"])
            return_(api.error(message))
        ends.view(i64)[index] = tensor["data"] + _bytes(tensor, code[0])

    kernels = node.pointer("kernels", i64)
    call["callees"] = kernels + 1
    call_void(Pointer.at(kernels[0]), call.start)
    with while_(lambda: run["detours"] != 0):
        detour = run.follow("detours", _DETOUR)
        run["detours"] = detour["next"]
        with when(call["failed"] == 0):
            memcpy(detour.pointer("output"), detour.start + CACHE_LINE, detour["size"])
        api.status(Slot.ALLOCATOR_FREE, run["allocator"], detour.start)
    with when((call["failed"] != 0) & (run["status"] == 0)):
        return_(api.error(message))
    return run["status"]


def _read_tensor(run: Record, value: Value, tensor: Record, code: Pointer) -> None:
    """With the `code` of its type. The tensor's shape must start as room for `MAX_RANK` sizes."""
    api = Api(run["api"])
    tensor["data"] = api.get(Slot.GET_TENSOR_MUTABLE_DATA, value)
    with when(run["api_version"] >= SHAPE_REFERENCE_API):
        answers = code, tensor.field("shape"), tensor.field("rank")
        api.do(Slot.GET_TENSOR_TYPE_AND_SHAPE_REFERENCE, value, *answers)
    with otherwise():
        info = api.get(Slot.GET_TENSOR_TYPE_AND_SHAPE, value)
        api.do(Slot.GET_TENSOR_ELEMENT_TYPE, info, code)
        tensor["rank"] = rank = api.get(Slot.GET_DIMENSIONS_COUNT, info)
        api.do(Slot.GET_DIMENSIONS, info, tensor["shape"], minimum(rank, MAX_RANK))
        api.release(Slot.RELEASE_TENSOR_TYPE_AND_SHAPE_INFO, info)


def _bytes(tensor: Record, code: Value) -> Value:
    element_bytes = table(_ELEMENT_BYTES)[minimum(code, len(_ELEMENT_BYTES) - 1)]
    return Tensor.of(tensor).size() * element_bytes.to(i64)


def _open(call_address: Value) -> tuple[Record, Record, Api]:
    call = Record.at(call_address, CALL)
    run = call.follow("host", _RUN)
    return call, run, Api(run["api"])


def _note(call: Record, run: Record, status: Value) -> None:
    """Fail the call with a status that isn't null."""
    with when(status != 0):
        call["failed"], run["status"] = 1, status


def _allocate_output(call_address: Value, index: Value, shape: Value, rank: Value) -> Value:
    (call, run, _), data = _open(call_address), stack(i64)
    data[0] = 0
    _note(call, run, _get_output(call, run, index, shape, rank, data))
    return data[0]


@subroutine
def _get_output(
    call: Record, run: Record, index: Value, shape: Value, rank: Value, data: Pointer
) -> Value:
    api, output, code = Api(run["api"]), Record.on_stack(TENSOR), stack(i32)
    value = api.get(Slot.KERNEL_CONTEXT_GET_OUTPUT, run["context"], index, shape, rank)
    output["shape"] = stack(i64, MAX_RANK)
    _read_tensor(run, value, output, code)
    output["shape"], start = shape, output["data"]
    size, overlaps = _bytes(output, code[0]), variable(False)
    for number in loop(call["input_count"]):
        first = (call.follow("inputs", TENSOR) + number)["data"]
        overlaps |= (first < start + size) & (start < run.pointer("input_ends", i64)[number])
    data[0] = start
    with when(overlaps):
        memory = api.get(Slot.ALLOCATOR_ALLOC, run["allocator"], CACHE_LINE + size)
        detour = Record.at(memory, _DETOUR).update(next=0, output=start, size=size)
        run.pointer("last_link", i64)[0] = memory
        run["last_link"], data[0] = detour.field("next"), memory + CACHE_LINE
    return as_value(0)


def _read_strings(call_address: Value, index: Value, text: Value, starts: Value) -> Value:
    (call, run, _), size = _open(call_address), stack(i64)
    size[0] = 0
    _note(call, run, _get_strings(call, run, index, text, starts, size))
    return size[0]


@subroutine
def _get_strings(
    call: Record, run: Record, index: Value, text: Value, starts: Value, size: Pointer
) -> Value:
    api, count = Api(run["api"]), Tensor.of(call.follow("inputs", TENSOR) + index).size()
    value = api.get(Slot.KERNEL_CONTEXT_GET_INPUT, run["context"], index)
    api.do(Slot.GET_STRING_TENSOR_DATA_LENGTH, value, size)
    with when(text != 0):
        api.do(Slot.GET_STRING_TENSOR_CONTENT, value, text, size[0], starts, count)
    return as_value(0)


def _write_strings(
    call_address: Value, index: Value, shape: Value, rank: Value, text: Value, ends: Value
) -> None:
    call, run, _ = _open(call_address)
    _note(call, run, _set_strings(run, index, shape, rank, text, ends))


@subroutine
def _set_strings(
    run: Record, index: Value, shape: Value, rank: Value, text: Value, ends: Value
) -> Value:
    """Element by element: `FillStringTensor` would cut each at a NUL."""
    api, start = Api(run["api"]), variable(0)
    value = api.get(Slot.KERNEL_CONTEXT_GET_OUTPUT, run["context"], index, shape, rank)
    for item in loop(Tensor(Pointer.at(text), rank, Pointer.at(shape, i64)).size()):
        size = Pointer.at(ends, i64)[item] - start
        buffer = api.get(Slot.GET_RESIZED_STRING_TENSOR_ELEMENT_BUFFER, value, item, size)
        memcpy(Pointer.at(buffer), Pointer.at(text + start), size)
        start += size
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
    status = api.status(Slot.KERNEL_CONTEXT_PARALLEL_FOR, run["context"], task, count, 0, data)
    _note(call, run, status)
