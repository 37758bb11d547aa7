"""A Loop of a fixed number of turns, whose body is one launch and whose shapes are fixed.

Variant: none. Parameters: a `REPEAT`. Inputs: each state's first value, and then whatever else the
body reads. Outputs: the last states, and then each turn's other results, stacked.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import call_void, callback
from onnx_ferry.ops.compiler.memory import Pointer, Record, memcpy, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, select
from onnx_ferry.ops.kernels.abi import TENSOR, call_with
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.fused_layouts import CARRIED, REPEAT, TURN
from onnx_ferry.ops.kernels.host import Call, Tensor, entry_point, fail, new_call

_INNER = call_with("results", "memory", "loop_parameters")


@entry_point
def main(call: Call) -> None:
    repeat = Record(call.parameters, REPEAT)
    sources = repeat.end
    results = Record(sources + repeat["body_inputs"], CARRIED)
    outputs = results + repeat["body_outputs"]
    memory, addresses, inputs = call.local(
        repeat["bytes"], 8 * call.output_count, repeat["body_inputs"] * TENSOR.itemsize
    )
    targets, turn = addresses.view(i64), stack(i64)
    for index in loop(call.output_count):
        shape = call.parameters + (outputs + index)["shape"]
        targets[index] = call.output(index, shape + 1, shape[0]).word
        with when(index < repeat["states"]):
            call.require_shape(call.input(index), shape)
            memcpy(Pointer.at(targets[index]), call.input(index).data, (outputs + index)["bytes"])

    inner = new_call(_INNER, results=results.start, memory=memory, loop_parameters=call.parameters)
    inner.update(inputs=inputs, allocate_output=callback(_allocate))
    for index in loop(repeat["body_inputs"]):
        tensor, source = Record(inputs, TENSOR) + index, sources[index]
        with when(source == TURN):
            tensor.update(data=turn, rank=0, shape=turn)
        with otherwise():
            x = call.input(source)
            tensor.update(data=x.data, rank=x.rank, shape=x.shape)
            with when(source < repeat["states"]):
                tensor["data"] = targets[source]
    kernels = call.record.pointer("callees", i64)
    inner["input_count"], inner["output_count"] = repeat["body_inputs"], repeat["body_outputs"]
    inner["parameters"] = call.parameters + repeat["body_parameters"]
    inner["parameter_count"] = call.parameter_count - repeat["body_parameters"]
    inner["callees"], inner["message"] = kernels + 1, call.record["message"]

    for number in loop(repeat["turns"]):
        turn[0] = number
        call_void(Pointer.at(kernels[0]), inner.start)
        with when(inner["failed"] != 0):
            call.record["failed"] = 1
            return_()
        for index in loop(call.output_count):
            size = (outputs + index)["bytes"]
            place = Pointer.at(targets[index]) + select(index < repeat["states"], 0, number * size)
            copy(place, memory + (outputs + index)["offset"], size)


def _allocate(address: Value, index: Value, shape: Value, rank: Value) -> Value:
    inner = Record.at(address, _INNER)
    result = inner.follow("results", CARRIED) + index
    stated = inner.pointer("loop_parameters", i64) + result["shape"]
    with when(~Tensor(inner.pointer("memory"), rank, Pointer.at(shape, i64)).has_shape(stated)):
        fail(inner, "a tensor in the loop has another shape than is stated")
    return inner["memory"] + result["offset"]
