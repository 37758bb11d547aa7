"""Several launches as one, with the tensors between them in one block of memory.

Variant: none. Parameters: a `SEQUENCE`.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import call_void, callback
from onnx_ferry.ops.compiler.intrinsics import maximum
from onnx_ferry.ops.compiler.memory import Pointer, Record, memcpy, stack
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR, call_with
from onnx_ferry.ops.kernels.fused_layouts import BUFFER, COPIED, INFERRED, SEQUENCE, STEP
from onnx_ferry.ops.kernels.host import (
    Call,
    Tensor,
    entry_point,
    fail,
    fail_as_printf,
    new_call,
    new_output,
    new_scratch,
)

_INNER = call_with("outer", "slots", "shapes", "most_axes", "buffers", "memory", "places")


@entry_point
def main(call: Call) -> None:
    header = Record(call.parameters, SEQUENCE)
    slot_count, buffer_bytes = header["slots"], header["buffers"] * BUFFER.itemsize
    tensors, shapes, buffers, inputs, callees = call.local(
        slot_count * TENSOR.itemsize,
        slot_count * header["most_axes"] * 8,
        buffer_bytes,
        header["most_inputs"] * TENSOR.itemsize,
        header["kernels"] * 8,
    )
    slots, kernels = Record(tensors, TENSOR), callees.view(i64)
    memcpy(slots.start, call.record.pointer("inputs"), call.input_count * TENSOR.itemsize)
    memcpy(buffers, header.end, buffer_bytes)

    inner = new_call(_INNER, outer=call.record.start, slots=tensors, shapes=shapes, buffers=buffers)
    inner.update(most_axes=header["most_axes"], memory=call.scratch(u8, header["bytes"]))
    inner.update(inputs=inputs, callees=kernels + 1, allocate_output=callback(_allocate_output))
    for lent in ("reallocate", "parallel_for", "host"):
        inner[lent] = call.record[lent]
    inner["message"] = message = stack(u8, MESSAGE_BYTES)
    message[0] = 0  # The host's functions fail without one.

    place = variable((header.end.view(u8) + buffer_bytes).address)
    for _ in loop(header["steps"]):
        step = Record(Pointer(place.get()), STEP)
        inputs = step.end + step["kernels"]
        inner["places"] = outputs = inputs + step["inputs"]
        inner["parameters"] = parameters = outputs + 2 * step["outputs"]
        name = parameters + step["parameters"]
        place.set((name + step["name"]).address)
        inner["input_count"], inner["output_count"] = step["inputs"], step["outputs"]
        inner["parameter_count"] = step["parameters"]
        for index in loop(step["inputs"]):
            _pass_input(call, slots, inputs[index], inner.follow("inputs", TENSOR) + index)
        with when(step["kernels"] == 0):
            _view(inner)
        with otherwise():
            for index in loop(step["kernels"]):
                kernels[index] = call.callee(step.end[index]).word
            call_void(Pointer.at(kernels[0]), inner.start)
        with when(inner["failed"] != 0):
            with when(call.record["failed"] == 0):
                fail_as_printf(call.record, "%s: %s", name, message)
            return_()


def _pass_input(call: Call, slots: Record, source: Value, tensor: Record) -> None:
    with when(source >= 0):
        memcpy(tensor.start, (slots + source).start, TENSOR.itemsize)
    with otherwise():
        entry = call.parameters + -source
        tensor.update(data=call.input(0).data + entry[0], rank=entry[1], shape=entry + 2)


def _slot(inner: Record, index: Value, rank: Value) -> Record:
    """The slot of the step's output, ready for its sizes."""
    number = inner.pointer("places", i64)[2 * index]
    shape = inner.pointer("shapes", i64) + number * inner["most_axes"]
    return (inner.follow("slots", TENSOR) + number).update(rank=rank, shape=shape)


def _view(inner: Record) -> None:
    call = Call(inner)
    x, stated, sizes = call.input(0), call.parameters[0], call.parameters + 1
    with when((stated >= 0) & (stated != x.rank)):
        fail(inner, "a tensor stated to have {} axes has {}", stated, x.rank)
    with otherwise():
        slot = _slot(inner, variable(0), call.parameter_count - 1)
        slot["data"] = x.data
        y, inferred = Tensor(x.data, slot["rank"], slot.pointer("shape", i64)), variable(-1)
        for axis in loop(y.rank):
            y.shape[axis] = abs(sizes[axis])
            inferred.set(select(sizes[axis] == INFERRED, axis, inferred))
            with when(sizes[axis] <= COPIED):
                y.shape[axis] = x.shape[COPIED - sizes[axis]]
        total = x.size()
        with when(inferred >= 0):
            y.shape[inferred] = total // maximum(y.size(), 1)
        with when(y.size() != total):
            fail(inner, "cannot reshape {} elements to {}", total, y.size())


def _allocate_output(address: Value, index: Value, shape_address: Value, rank: Value) -> Value:
    inner, shape = Record.at(address, _INNER), Pointer.at(shape_address, i64)
    outer = inner.follow("outer", CALL)
    with when(rank > inner["most_axes"]):
        fail(inner, "a tensor has {} axes, which is more than stated", rank)
        return_(0)
    slot, size = _slot(inner, index, rank), variable(1)
    for axis in loop(rank):
        slot.pointer("shape", i64)[axis] = shape[axis]
        size *= shape[axis]
    number = inner.pointer("places", i64)[2 * index + 1]
    with when(number < 0):
        slot["data"] = new_output(outer, -1 - number, shape, rank)
    with otherwise():
        buffer = inner.follow("buffers", BUFFER) + number
        with when(size > buffer["elements"]):  # Sizes are symbolic, or stated untruly.
            memory = new_scratch(outer, size * buffer["element_size"])
            buffer["offset"], buffer["elements"] = memory - inner["memory"], size
        slot["data"] = inner["memory"] + buffer["offset"]
    inner["failed"] = outer["failed"]
    return slot["data"]
