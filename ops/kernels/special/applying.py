"""SpecialFunction. Variant: the element type, and the name of the formula."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import fma, lanewise, reduce_lanes
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f64, i32, i64, u64
from onnx_ferry.ops.compiler.values import Operand, Value, constant, select, variable
from onnx_ferry.ops.kernels.elementary import polynomial
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.special import formulas

_TASK_ELEMENTS: Final = 1 << 12
_VECTORS: Final = 4
"""Taken together, since each step of a polynomial waits for the one before."""
_LN2_HEAD: Final = 0.6931471803691238
"""So short that its product with an exponent is exact."""
_LN2_REST: Final = 1.9082149292705877e-10


@entry_point
def main(call: Call, element: Type, function: str) -> None:
    x, lanes = call.input(0), _VECTORS * target().isa.vector_bytes // 8
    source, result = x.data.view(element), call.output(0, x.shape, x.rank).view(element)
    for start, end in call.parallel_ranges(x.size(), _TASK_ELEMENTS):
        for first in loop(start, end, lanes):
            inside = constant(range(lanes), i32) < (end - first).to(i32)
            wide = (source + first).load(lanes, inside).to(f64)
            y = getattr(formulas, function)(_OnVectors(element == f64), wide)
            (result + first).store(y.to(element), inside)


@dataclass(frozen=True)
class _OnVectors:
    """The `Arithmetic` of staged vectors."""

    is_double: bool
    fma = staticmethod(fma)
    where = staticmethod(select)

    def apply(self, name: str, x: Value) -> Value:
        if name in ("Exp", "Log"):
            return self._exp(x) if name == "Exp" else self._log(x)
        return lanewise("rint" if name == "Round" else name.lower(), x)

    def unless(self, condition: Value, exception: Callable[[], Operand], y: Value) -> Value:
        result = variable(y)
        with when(reduce_lanes(operator.or_, condition)):
            result.set(select(condition, exception(), y))
        return result.get()

    def _exp(self, x: Value) -> Value:
        x = select(x < -746.0, -746.0, select(x > 710.0, 710.0, x))
        n = lanewise("rint", x * (1 / math.log(2)))
        r = fma(n, -_LN2_REST, fma(n, -_LN2_HEAD, x))
        y = polynomial([1 / math.factorial(k) for k in range(14 if self.is_double else 9)], r)
        # In two factors, so that the result can be subnormal.
        whole = n.to(i32)
        for part in (whole >> 1, whole - (whole >> 1)):
            y = y * ((part + 1023).to(i64) << 52).view(x.type)
        return y

    def _log(self, x: Value) -> Value:
        """`x` is `2**n * (1 + f)`, and `log(1 + f)` is `2 * atanh(s)`."""
        is_tiny = x < 2.0**-1022
        bits = select(is_tiny, x * 2.0**52, x).view(u64 * x.type.lanes)
        offset = int(np.float64(1).view(np.uint64) - np.float64(math.sqrt(0.5)).view(np.uint64))
        exponent = (bits + offset) >> 52
        f = (bits - (exponent - 1023 << 52)).view(x.type) - 1.0
        n = exponent.to(i32).to(f64) - select(is_tiny, 1075.0, 1023.0)
        s = f / (f + 2.0)
        series = [2 / (2 * k + 3) for k in range(10 if self.is_double else 6)]
        rest = s * (polynomial(series, s * s) * (s * s) - f)
        y = fma(n, _LN2_HEAD, fma(n, _LN2_REST, rest) + f)
        special = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
        return select((x > 0.0) & (x < math.inf), y, special)
