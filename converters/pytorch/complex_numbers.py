"""Arithmetic on complex tensors, which are floats with a last axis of two."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_ferry.converters.common import fourier
from onnx_ferry.converters.common.creation import full_like
from onnx_ferry.converters.common.elementwise import atan2, select
from onnx_ferry.converters.common.fourier import Parts
from onnx_ferry.converters.common.operands import Int
from onnx_ferry.converters.common.shaping import stack
from onnx_ferry.converters.pytorch.calls import TorchContext
from onnx_ferry.converters.rules import Lowering, RuleTable, by_name
from onnx_ferry.graphs.building.arithmetic import hypot
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.value import Value


def _parts(x: Value) -> Parts:
    return fourier.unpaired(x, x)


def _magnitude(z: Parts) -> Value:
    is_double = z[0].dtype == np.float64
    return hypot(*z) if is_double else fourier.magnitude(*z)


def _polar(length: Value, angle: Value) -> Parts:
    return length * angle.builder.op.Cos(angle), length * angle.builder.op.Sin(angle)


def _unary(function: Callable[[Parts], Parts]) -> Lowering:
    return lambda x: stack(function(_parts(x)), -1)


def _binary(function: Callable[..., Parts]) -> Lowering:
    """Either operand may be real."""

    def rule(context: TorchContext, *operands: Value, alpha: complex = 1) -> Value:
        a, b = (_operand(context, index, x) for index, x in enumerate(operands))
        if alpha != 1:
            b = fourier.product(b, _parts(_number(context, alpha)))
        return stack(function(a, b), -1)

    return rule


def _operand(context: TorchContext, index: int, x: Value) -> Parts:
    x = x.astype(context.output_dtype())
    return _parts(x) if context.is_complex(index) else (x, full_like(x, 0))


def _number(context: TorchContext, number: complex) -> Value:
    return context.builder.constant(np.array([number.real, number.imag], context.output_dtype()))


def _quotient(a: Parts, b: Parts) -> Parts:
    length = _magnitude(b)  # Its square might overflow.
    real, imaginary = fourier.product(a, (b[0] / length, -b[1] / length))
    return real / length, imaginary / length


def _matrix_product(a: Parts, b: Parts) -> Parts:
    return a[0] @ b[0] - a[1] @ b[1], a[0] @ b[1] + a[1] @ b[0]


def _filled(default: int) -> Lowering:
    def rule(
        context: TorchContext,
        *,
        size: Sequence[Int] = (),
        fill_value: complex = default,
        s: complex | None = None,
    ) -> Value:
        number = _number(context, fill_value if s is None else s)
        return context.op.Expand(number, context.builder.vector(*size, 2))

    return rule


_OF_COMPLEX: dict[str, Lowering] = {
    "abs": lambda x: _magnitude(_parts(x)),
    "angle": lambda x: atan2(*_parts(x)[::-1]),
    "_conj_physical conj_physical prims.conj_physical": lambda x: x * [1, -1],
    "add": _binary(lambda a, b: (a[0] + b[0], a[1] + b[1])),
    "sub": _binary(lambda a, b: (a[0] - b[0], a[1] - b[1])),
    "mul": _binary(fourier.product),
    "div.Tensor div.Scalar": _binary(_quotient),
    "mm bmm matmul": _binary(_matrix_product),
    "where.self": lambda flags, a, b: select(flags[..., None], a, b),
    "sym_size": lambda x, *, dim: axis_size(x, dim % (x.ndim - 1)),
    "zeros empty full scalar_tensor": _filled(0),
    "ones": _filled(1),
    "exp": _unary(lambda z: _polar(z[0].builder.op.Exp(z[0]), z[1])),
    "log": _unary(lambda z: (z[0].builder.op.Log(_magnitude(z)), atan2(z[1], z[0]))),
}
RULES = RuleTable({f"{name}:complex": rule for name, rule in by_name(_OF_COMPLEX).items()})


@RULES.add("pow.Tensor_Scalar:complex")
def power(x: Value, *, exponent: float) -> Value:
    z = _parts(x)
    if exponent == 2:
        return stack(fourier.product(z, z), -1)
    return stack(_polar(_magnitude(z) ** float(exponent), atan2(z[1], z[0]) * exponent), -1)


@RULES.add(
    *(
        name + kind
        for name in ("_to_copy", "prims.convert_element_type")
        for kind in ("", ":complex")
    )
)
def cast(context: TorchContext, x: Value) -> Value:
    """Real numbers only need the cast that every rule's result gets."""
    if context.is_complex() == context.gives_complex:
        return x
    if context.gives_complex:
        return stack([x := x.astype(context.output_dtype()), full_like(x, 0)], -1)
    real, imaginary = _parts(x)
    return (real != 0) | (imaginary != 0) if context.output_dtype() == np.bool_ else real
