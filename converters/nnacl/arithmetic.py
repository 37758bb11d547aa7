"""Rules for element-wise arithmetic, comparison and logic."""

import math

from onnx_ferry.converters.common import tensorflow_ops
from onnx_ferry.converters.common.elementwise import binary, promote
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import floor_div, floor_mod
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Eltwise")
def eltwise(context: Context, a: Value, b: Value, *, eltwise_mode: str) -> Value:
    return context.op[eltwise_mode](*promote(a, b))


@RULES.add("ExpFusion")
def exp(context: Context, x: Value, *, base: float, scale: float, shift: float) -> Value:
    """Meant as base ** (scale * x + shift), where a base of -1 is e.

    The runtime raises e to plain `x` where the scale is 1 or there is a shift, and so do we.
    """
    if base != -1 and not base > 0:
        raise FerryError(f"the base must be positive, or -1 for e; got {base}")
    logarithm = 1 if base == -1 else math.log(base)
    factor = 1 if shift * logarithm or scale == 1 else scale * logarithm
    return context.op.Exp(_affine(x, factor, shift * logarithm))


@RULES.add("PowFusion")
def power(context: Context, x: Value, exponent: Value, *, scale: float, shift: float) -> Value:
    if exponent.type.size == 1:
        exponent = exponent.reshape([])
    return context.op.Pow(_affine(x, scale, shift), exponent.astype(x.dtype))


@RULES.add("LogicalAnd", "LogicalNot", "LogicalOr")
def logical(context: Context, first: Value, *others: Value) -> Value:
    """Numbers stay numbers, and the runtime's "and" of integers is bitwise."""
    if context.node.op == "LogicalAnd" and first.dtype.kind == "i":
        return context.op.BitwiseAnd(first, *others)
    return tensorflow_ops.RULES[context.node.op](context, [first, *others])[0].astype(first.dtype)


def _affine(x: Value, scale: float, shift: float) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled + shift if shift else scaled


def _floor_div(a: Value, b: Value) -> Value:
    """In spite of its name, it rounds integers toward zero."""
    return floor_div(a, b) if a.dtype.kind == "f" else a / b


def _floor_mod(a: Value, b: Value) -> Value:
    return a - _floor_div(a, b) * b if a.dtype.kind == "f" else floor_mod(a, b)


_SHORT_RULES: dict[str, Lowering] = {
    **{op: rule for op, rule in tensorflow_ops.RULES.items() if op not in RULES},
    "AddFusion BiasAdd": binary("Add"),
    "DivFusion RealDiv": binary("Div"),
    "FloorDiv": binary(_floor_div),
    "FloorMod": binary(_floor_mod),
    "Maximum": binary("Max"),
    "Minimum": binary("Min"),
    "Mod": binary(lambda a, b: a.builder.op.Mod(a, b, fmod=1)),
    "MulFusion": binary("Mul"),
    "SubFusion": binary("Sub"),
}
RULES.add_all(_SHORT_RULES)
