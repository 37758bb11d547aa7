"""Constants, and the operators that move elements without changing them."""

from collections.abc import Sequence

from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import functions
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("CONST", "CONST_SHAPE")
def const(context: Context) -> Value:
    tensor = context.declared_output()
    if tensor.data is None:
        raise FerryError("the file holds no contents for it")
    return context.builder.constant(tensor.data, tensor.name)


@RULES.add("IDENTITY", "VARIABLE_READ", "VARIABLE_WRITE")
def identity(context: Context, x: Value) -> Value:
    return x


@RULES.add("GATHER")
def gather(context: Context, values: Value, indices: Value) -> Value:
    return functions.gather(values, indices)


@RULES.add("TRANSPOSE")
def transpose(context: Context, x: Value, *, perms: Sequence[int]) -> Value:
    return functions.transpose(x, perms)
