"""SpecialFunction: the gamma, error and Bessel functions that ONNX lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final

import numpy as np

from onnx_ferry.graphs.building.eager import cast, tensors
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import choice
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator, Port
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import widened

FUNCTIONS: Final = "lgamma digamma erfc erfcx erfinv log_ndtr ndtri i0 i0e i1 i1e".split()


class SpecialFunction(FerryOperator):
    """Applies `function`, named as in PyTorch and SciPy, to each element.

    It computes in float64, and rounds once. Outside a function's domain the result is NaN.
    """

    input_ports = (Port("x", "T", "A tensor of any rank."),)
    output_ports = (Port("y", "T", "In the shape of `x`."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS}

    function: str = choice("lgamma", FUNCTIONS, f"One of {', '.join(FUNCTIONS)}.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return list(inputs)

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int:
        return 0

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("special.applying", (Type.of(inputs[0].dtype), self.function))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        from onnx_ferry.ops.kernels.special import formulas

        (x,) = inputs
        on_nodes = _OnNodes(x.builder.op, x.dtype == np.float64)
        return [getattr(formulas, self.function)(on_nodes, x.astype(np.float64)).astype(x.dtype)]


@dataclass(frozen=True)
class _OnNodes:
    """The `Arithmetic` of standard nodes."""

    op: StandardOps
    is_double: bool

    def apply(self, name: str, x: Value) -> Value:
        return self.op[name](x)

    def fma(self, a: Any, b: Any, addend: Any) -> Any:
        return a * b + addend

    def where(self, condition: Value, a: Any, b: Any) -> Value:
        return self.op.Where(condition, *(np.float64(x) if type(x) is float else x for x in (a, b)))

    def unless(self, condition: Value, exception: Callable[[], Value], y: Value) -> Value:
        return self.op.Where(condition, exception(), y)


def special_function(function: str, x: Operand) -> Any:
    """The node, for any type of number. Integers give float64."""
    (given,) = tensors(x)
    given = cast(given, np.dtype(np.float64)) if given.dtype.kind in "biu" else given
    return cast(SpecialFunction(function=function)(widened(given))[0], given.dtype)
