"""Element-wise arithmetic."""

from onnx_ferry.converters.common.elementwise import has_minus_sign
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("copysign")
def copysign(x: Value, sign: Value) -> Value:
    return abs(x) * (1 - 2 * has_minus_sign(sign).astype(x.dtype))
