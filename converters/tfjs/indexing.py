"""Rules that find positions, and treat NaN otherwise than TensorFlow does."""

from typing import Literal

from onnx_ferry.converters.common.operands import integer
from onnx_ferry.converters.common.reductions import arg_extreme
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import FLOAT32, INT32, as_number, cast
from onnx_ferry.converters.tfjs import functions
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Unique", "UniqueV2")
def unique(
    x: Value, axis: Value | None = None, *, result_type: DType = INT32
) -> tuple[Value, Value]:
    values, inverse = functions.unique(x, 0 if axis is None else integer(axis, "axis"))
    return values, cast(inverse, result_type)


@RULES.add("ArgMax", "ArgMin")
def position(context: Context, x: Value, axis: Value, *, result_type: DType = INT32) -> Value:
    """Nothing compares as better than a NaN, or as worse: it wins only where it is first."""
    kind: Literal["Max", "Min"] = "Max" if context.node.op == "ArgMax" else "Min"
    nan = "first" if x.dtype == FLOAT32 else None
    return cast(arg_extreme(as_number(x), kind, integer(axis, "axis"), nan=nan), result_type)
