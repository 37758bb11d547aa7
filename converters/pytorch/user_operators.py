"""The calls that a function made with `ferry.operator` leaves in a PyTorch graph."""

from collections.abc import Sequence

from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.user.tokens import operator_for

RULES = RuleTable()


@RULES.add("onnx_ferry.node")
def node(inputs: Sequence[Value], tensors: Sequence[Value], *, token: str) -> Sequence[Value]:
    if any(x.constant is None for x in tensors):
        raise FerryError("a tensor attribute is not a constant; make it an input")
    return operator_for(token, (x.constant for x in tensors))(*inputs)
