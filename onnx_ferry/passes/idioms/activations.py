"""Clip, PRelu, LeakyRelu, HardSigmoid, HardSwish and Gelu."""

import math

import numpy as np

from onnx_ferry.graphs.decompositions.formulas import GELU_CUBIC
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import about, constant, like
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.idioms.spellings import LEAST, over, product, rectified, square

RULES = Rewrites()

_BOUNDING = (
    like.Clip("x", ...).called("inner")
    | like.Relu("x").called("inner")
    | like.Max("x", constant("bound")).called("inner")
    | like.Min("x", constant("bound")).called("inner")
)


@RULES.add(
    like.Clip(_BOUNDING, ...),
    like.Relu(_BOUNDING),
    like.Max(_BOUNDING, constant("other")),
    like.Min(_BOUNDING, constant("other")),
)
def clip(node: Node, x: Value, inner: Node, **_: Value) -> Value | None:
    first, second = _bounds(inner), _bounds(node)
    if first is None or second is None or not (_keeps_nan(inner) and _keeps_nan(node)):
        return None
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    if x.dtype not in FLOATS:
        low, high = max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)
    # A bound that is left out would be the largest finite number.
    return node.op.Clip(x, np.array(low, x.dtype), np.array(high, x.dtype))


def _bounds(node: Node) -> tuple[float, float] | None:
    """The numbers between which the node holds its one variable input."""
    if node.op_type == "Relu":
        return 0, math.inf
    if node.op_type == "Clip":
        given = node.input(1), node.input(2)
    else:
        bound = next(x for x in reversed(node.operands) if x.constant is not None)
        given = (bound, None) if node.op_type == "Max" else (None, bound)
    low, high = node.number(given[0], -math.inf), node.number(given[1], math.inf)
    if low is None or high is None or not (low <= high and low < math.inf and high > -math.inf):
        return None
    return low, high


@RULES.add(like.Clip("x", 0, math.inf), like.Clip("x", 0), like.Max("x", 0))
def relu(node: Node, x: Value) -> Value | None:
    return node.op.Relu(x) if x.dtype in FLOATS and _keeps_nan(node) else None


_SLOPED_TYPES = [dtype for dtype in FLOATS if dtype != np.float64]
_SLOPED = like.Mul("x", "slope")
_POSITIVE_PART = rectified("x")
_NEGATIVE_PART = (
    like.Min("x", 0)
    | like.Clip("x", -math.inf, 0)
    | like.Clip("x", LEAST, 0)
    | like.Neg(rectified(like.Neg("x")))
)


@RULES.add(
    like.Where(like.GreaterOrEqual("x", 0) | like.LessOrEqual(0, "x"), "x", _SLOPED),
    like.Where(like.Less("x", 0) | like.Greater(0, "x"), _SLOPED, "x"),
)
def prelu(node: Node, x: Value, slope: Value) -> Value | None:
    if x.dtype not in _SLOPED_TYPES or x.type.shape is None or x.type != node.output.type:
        return None
    if slope.constant is not None and not np.isfinite(slope.constant).all():
        return None  # Runtimes differ in whether they multiply a zero.
    if slope.constant is not None and slope.constant.size == 1:
        return node.op.LeakyRelu(x, alpha=slope.constant.item())
    # PRelu doesn't broadcast `x`, which only known sizes rule out.
    fits = slope.type.size is not None and None not in x.shape[x.ndim - slope.ndim :]
    return node.op.PRelu(x, slope) if fits else None


@RULES.add(
    like.Where(like.Greater("x", 0) | like.Less(0, "x"), "x", _SLOPED),
    like.Where(like.LessOrEqual("x", 0) | like.GreaterOrEqual(0, "x"), _SLOPED, "x"),
    like.Add(_POSITIVE_PART, like.Mul(_NEGATIVE_PART, "slope")),
)
def prelu_that_multiplies_zero(node: Node, x: Value, slope: Value) -> Value | None:
    return None if slope.constant is None else prelu(node, x, slope)


@RULES.add(like.Add(_POSITIVE_PART, like.Mul(rectified(like.Neg("x")), constant("slope"))))
def prelu_of_keras(node: Node, x: Value, slope: Value) -> Value | None:
    return prelu_that_multiplies_zero(node, x, -slope)


@RULES.add(*(like[name]("x", like.Mul("x", constant("slope"))) for name in ("Max", "Min")))
def prelu_as_extremum(node: Node, x: Value, slope: Value) -> Value | None:
    slopes = known(slope, "slope")
    fits = (slopes > 0) & (slopes <= 1) if node.op_type == "Max" else slopes >= 1
    return prelu(node, x, slope) if fits.all() else None


@RULES.add(like.PRelu("x", constant("slope")))
def leaky_relu(node: Node, x: Value, slope: Value) -> Value | None:
    return prelu(node, x, slope) if slope.type.size == 1 else None


_GATE = like.Clip(like.Add("x", 3), 0, 6).called("gate")


@RULES.add(over(_GATE, 6), like.Clip(like.Add(over("x", 6), 0.5), 0, 1).called("gate"))
def hard_sigmoid(node: Node, x: Value, gate: Node) -> Value | None:
    fits = x.dtype == np.float32 and _keeps_nan(gate)
    return node.op.HardSigmoid(x, alpha=1 / 6, beta=0.5) if fits else None


@RULES.add(
    like.Mul("x", like.HardSigmoid("x", alpha=1 / 6, beta=0.5)),
    over(like.Mul("x", _GATE), 6),
    like.Mul(over("x", 6), _GATE),
)
def hard_swish(node: Node, x: Value, gate: Node | None = None) -> Value | None:
    return node.op.HardSwish(x) if x.dtype == np.float32 else None


_CUBE = like.Pow("x", 3) | like.Mul(square("x"), "x")
_CUBED = (
    like.Mul(_CUBE, about(GELU_CUBIC))
    | like.Mul(like.Mul("x", about(GELU_CUBIC)), square("x"))
    | like.Mul(like.Mul(like.Mul("x", about(GELU_CUBIC)), "x"), "x")
)
_CURVE = like.Erf(over("x", math.sqrt(2))).called("curve") | like.Tanh(
    like.Mul(like.Add("x", _CUBED), about(math.sqrt(2 / math.pi)))
).called("curve")


@RULES.add(
    product("x", 0.5, like.Add(_CURVE, 1)), like.Mul("x", like.Add(like.Mul(_CURVE, 0.5), 0.5))
)
def gelu(node: Node, x: Value, curve: Node) -> Value | None:
    approximate = "tanh" if curve.op_type == "Tanh" else None
    return node.op.Gelu(x, approximate=approximate) if x.dtype == np.float32 else None


def _keeps_nan(node: Node) -> bool:
    return node.attributes.get("nan") in (None, "propagate")
