"""The kernel around a function that numba compiled: it passes the tensors, and holds the results to
the shape rule."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Final

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.compiler.control import return_, when
from onnx_ferry.ops.compiler.functions import Argument, call_c, call_void, external
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, stack
from onnx_ferry.ops.compiler.types import address, f64, i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, words
from onnx_ferry.ops.kernels.host import Call, entry_point, fail
from onnx_ferry.ops.user.exceptions import Messages
from onnx_ferry.ops.user.heap import Heap
from onnx_ferry.ops.user.plan import Plan
from onnx_ferry.ops.user.reshaping import export_reshape
from onnx_ferry.ops.user.sizes import Expression

FUNCTION_SYMBOL: Final = "onnx_ferry_user_function"
_ARRAY: Final = words("owner", "parent", "size", "itemsize", "data")
"""numba's array. Its shape and then its strides follow."""
_ARRAY_WORDS: Final = _ARRAY.itemsize // 8
_ANY_SIZE: Final = -(2**63)


def main(argument: Pointer, plan: Plan, results: Sequence[TensorType]) -> None:
    heap = Heap()
    export_reshape()
    with when(~heap.open()):
        fail(Record(argument, CALL), f"{plan.name}: this process has no thread-local keys left")
        return_()
    _run(argument, plan, results, heap, Messages(heap))
    heap.close()


@entry_point
def _run(
    call: Call, plan: Plan, results: Sequence[TensorType], heap: Heap, messages: Messages
) -> None:
    arguments = [x for index in range(len(plan.inputs)) for x in _array(call, plan, index)]
    for index, kind in enumerate(plan.parameter_types):
        arguments.append(call.parameters.view(f64 if kind is float else i64)[index])
    ranks = [len(result.shape or ()) for result in results]
    expected = _expected_shapes(call, plan, ranks)

    # Only a single output is lent: of two, each result might land in the other's place.
    state, shapes = heap.state(), [case.outputs[0].shape for case in plan.cases if case.outputs]
    lends = len(results) == 1 and all(x is not None and None not in x for x in shapes)
    if lends:
        output = call.output(0, expected[0], ranks[0])
        state["output"] = select(output.word % CACHE_LINE == 0, output.word, 0)
        state["output_size"] = _product(expected[0], ranks[0]) * results[0].dtype.itemsize

    returned, raised = stack(i64, sum(_ARRAY_WORDS + 2 * rank for rank in ranks)), stack(address)
    raised[0] = 0
    with when(call_c(external(FUNCTION_SYMBOL), returned, raised, *arguments, result=i32) != 0):
        fail(call.record, f"{plan.name}: ")
        with when(raised.view(i64)[0] != 0):
            messages.write(Pointer(raised[0]), call.record.pointer("message"))
        return_()

    for index, (result, rank) in enumerate(zip(results, ranks, strict=True)):
        array, shape = Record(returned, _ARRAY), returned + _ARRAY_WORDS
        for axis in range(rank):
            size = expected[index][axis]
            call.require(
                (size == _ANY_SIZE) | (size == shape[axis]),
                f"{plan.name}: axis {axis} of output {index} has size {{}}, "
                "but the shape rule says {}",
                shape[axis],
                size,
            )
        target = output if lends else call.output(index, shape, rank)
        size = array["size"] * result.dtype.itemsize
        with when((target.word != array["data"]) & (size > 0)):
            call_void(external("memmove"), target, array.pointer("data"), size)
        returned = shape + 2 * rank


def _array(call: Call, plan: Plan, index: int) -> list[Argument]:
    """An input as numba passes an array."""
    tensor, dims = call.input(index), plan.inputs[index].shape or ()
    misdeclared = f"{plan.name}: the model misstates the shape of input {index}"
    call.require(tensor.rank == len(dims), misdeclared)
    shape = [tensor.shape[axis] for axis in range(len(dims))]
    for size, dim in zip(shape, dims, strict=True):
        if isinstance(dim, int):
            call.require(size == dim, misdeclared)
    itemsize, null = plan.inputs[index].dtype.itemsize, Pointer.at(0)
    strides = [tensor.size(axis + 1) * itemsize for axis in range(len(dims))]
    return [null, null, tensor.size(), itemsize, tensor.data, *shape, *strides]


def _expected_shapes(call: Call, plan: Plan, ranks: Sequence[int]) -> list[Pointer]:
    shapes = [stack(i64, rank) for rank in ranks]
    for case in plan.cases:
        met = (_evaluate(call, condition) == answer for condition, answer in case.conditions)
        with when(reduce(operator.and_, met, as_value(True))):
            if case.refusal:
                text = f"{plan.name}: {case.refusal}".replace("{}", "{ }").encode()
                fail(call.record, text[: MESSAGE_BYTES - 1].decode(errors="ignore"))
                return_()
            for shape, output, rank in zip(shapes, case.outputs, ranks, strict=False):
                for axis, size in enumerate(output.shape or (None,) * rank):
                    shape[axis] = _ANY_SIZE if size is None else _evaluate(call, size)
                    if size is not None:
                        message = f"{plan.name}: the shape rule gives the size {{}}"
                        call.require(shape[axis] >= 0, message, shape[axis])
    return shapes


def _evaluate(call: Call, expression: Expression) -> Value:
    if isinstance(expression, int):
        return as_value(expression)
    name, left, right = expression
    if name == "size":
        return call.input(_evaluate(call, left)).shape[_evaluate(call, right)]
    a, b = _evaluate(call, left), _evaluate(call, right)
    if name not in ("floordiv", "mod"):
        result: Value = getattr(operator, name)(a, b)
        return result
    # Python rounds down. Cases that don't apply are evaluated too, so zero must not trap.
    b = select(b == 0, 1, b)
    quotient = a // b - ((a % b != 0) & (a ^ b < 0)).to(i64)
    return quotient if name == "floordiv" else a - quotient * b


def _product(sizes: Pointer, count: int) -> Value:
    product = variable(1)
    for index in range(count):
        product *= sizes[index]
    return product.get()
