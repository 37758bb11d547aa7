"""Several launches as one, with the tensors between them in one block of memory.

Variant: none. Parameters: a `SEQUENCE`.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import c_function, call_c, call_void, print_into
from onnx_ferry.ops.compiler.intrinsics import maximum
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, memcpy, stack, string
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR, words
from onnx_ferry.ops.kernels.fused_layouts import BUFFER, COPIED, INFERRED, SEQUENCE, STEP
from onnx_ferry.ops.kernels.host import Call, Tensor, entry_point, fail, new_output, new_scratch

_STATE = words("outer", "slots", "shapes", "most_axes", "buffers", "memory", "outputs")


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
    state, inner = map(Record.on_stack, (_STATE, CALL))
    state["outer"], state["slots"] = call.record.start, slots.start
    state["most_axes"], state["shapes"] = header["most_axes"], shapes
    state["memory"], state["buffers"] = call.scratch(u8, header["bytes"]), buffers
    memcpy(buffers, (header + 1).start, buffer_bytes)

    clear(inner.start, CALL.itemsize)
    inner["host"], inner["message"] = state.start, stack(u8, MESSAGE_BYTES)
    inner["inputs"], inner["callees"] = inputs, kernels + 1
    inner["allocate_output"] = c_function(_allocate_output, *[i64] * 4)
    for field, function in (
        ("reallocate", c_function(_reallocate, *[i64] * 3)),
        ("parallel_for", c_function(_parallel_for, *[i64] * 4)),
    ):
        inner[field] = select(call.record[field] != 0, function.word, 0)

    place = variable(((header + 1).start + buffer_bytes).address)
    for _ in loop(header["steps"]):
        step = Record(Pointer(place.get()), STEP)
        indices = (step + 1).start.view(i64)
        inputs = indices + step["kernels"]
        state["outputs"] = outputs = inputs + step["inputs"]
        inner["parameters"] = parameters = outputs + 2 * step["outputs"]
        name = parameters + step["parameters"]
        place.set((name + step["name"]).address)
        inner["input_count"], inner["output_count"] = step["inputs"], step["outputs"]
        inner["parameter_count"] = step["parameters"]
        for index in loop(step["inputs"]):
            _pass_input(call, slots, inputs[index], Record(inner.pointer("inputs"), TENSOR) + index)
        with when(step["kernels"] == 0):
            _view(inner, state)
        with otherwise():
            for index in loop(step["kernels"]):
                kernels[index] = call.callee(indices[index]).word
            call_void(Pointer.at(kernels[0]), inner.start)
        with when(inner["failed"] != 0):
            with when(call.record["failed"] == 0):
                call.record["failed"], message = 1, call.record.pointer("message")
                print_into(message, MESSAGE_BYTES, string("%s: %s"), name, inner["message"])
            return_()


def _pass_input(call: Call, slots: Record, source: Value, tensor: Record) -> None:
    with when(source >= 0):
        memcpy(tensor.start, (slots + source).start, TENSOR.itemsize)
    with otherwise():
        entry = call.parameters + -source
        tensor["data"], tensor["rank"] = call.input(0).data + entry[0], entry[1]
        tensor["shape"] = entry + 2


def _slot(state: Record, index: Value, rank: Value) -> Record:
    """The slot of the step's output, ready for its sizes."""
    number = state.pointer("outputs", i64)[2 * index]
    slot = Record(state.pointer("slots"), TENSOR) + number
    slot["rank"], slot["shape"] = rank, state.pointer("shapes", i64) + number * state["most_axes"]
    return slot


def _view(inner: Record, state: Record) -> None:
    call = Call(inner)
    x, stated, sizes = call.input(0), call.parameters[0], call.parameters + 1
    with when((stated >= 0) & (stated != x.rank)):
        fail(inner, "a tensor stated to have {} axes has {}", stated, x.rank)
    with otherwise():
        slot = _slot(state, variable(0), call.parameter_count - 1)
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


def _open(address: Value) -> tuple[Record, Record, Record]:
    inner = Record(Pointer.at(address), CALL)
    state = Record(inner.pointer("host"), _STATE)
    return inner, state, Record(state.pointer("outer"), CALL)


def _allocate_output(address: Value, index: Value, shape_address: Value, rank: Value) -> Value:
    (inner, state, outer), shape = _open(address), Pointer.at(shape_address, i64)
    with when(rank > state["most_axes"]):
        fail(inner, "a tensor has {} axes, which is more than stated", rank)
        return_(0)
    slot, size = _slot(state, index, rank), variable(1)
    for axis in loop(rank):
        slot.pointer("shape", i64)[axis] = shape[axis]
        size *= shape[axis]
    number = state.pointer("outputs", i64)[2 * index + 1]
    with when(number < 0):
        slot["data"] = new_output(outer, -1 - number, shape, rank)
    with otherwise():
        buffer = Record(state.pointer("buffers"), BUFFER) + number
        with when(size > buffer["elements"]):  # Sizes are symbolic, or stated untruly.
            memory = new_scratch(outer, size * buffer["element_size"])
            buffer["offset"], buffer["elements"] = memory - state["memory"], size
        slot["data"] = state["memory"] + buffer["offset"]
    inner["failed"] = outer["failed"]
    return slot["data"]


def _reallocate(address: Value, old: Value, size: Value) -> Value:
    inner, _, outer = _open(address)
    new = call_c(outer.pointer("reallocate"), outer.start, old, size)
    inner["failed"] |= outer["failed"]
    return new


def _parallel_for(address: Value, task: Value, count: Value, data: Value) -> None:
    inner, _, outer = _open(address)
    call_void(outer.pointer("parallel_for"), outer.start, task, count, data)
    inner["failed"] |= outer["failed"]
