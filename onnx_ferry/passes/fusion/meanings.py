"""What each element-wise operator computes, as a term.

Integers are exact, and so is IEEE arithmetic. Whatever can fail as it runs, such as a division by
a tensor of integers, has no term, and so stays with onnxruntime and its errors.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.tensor_type import as_dtype
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import boolean, f16, f32, i32, i64
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.quantized import (
    interpolated,
    looked_up,
    rescaled,
    rescaled_at_run_time,
)
from onnx_ferry.passes.fusion.terms import DTYPES, TYPES, Term, constant

OLDEST_OPSET: Final = 13
"""Earlier revisions of some operators broadcast in other ways, or take attributes for inputs."""

_MOST_INPUTS: Final = 16
_Meaning = Callable[..., Term | None]
_STEPS: Final = frozenset(
    "Cast Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Round Sign".split()
)
"""After these, a float's last bit can be a whole number's difference."""


def is_elementwise(node: Node) -> bool:
    return node.op_type in _KNOWN


def term_of(plan: Plan, node: Node) -> Term | None:
    """The element of the node's one output, from its inputs' elements. Notes its range."""
    if len(node.inputs) > _MOST_INPUTS:
        return None
    if node.op_type not in _KNOWN or plan.opset < OLDEST_OPSET or len(node.outputs) != 1:
        return None
    output = plan.types.get(node.outputs[0])
    if output is None or output.shape is None or plan.is_folded(node.outputs[0]):
        return None
    if any(
        name and (plan.shape(name) is None or _type(plan, name) is None) for name in node.inputs
    ):
        return None
    term = (_ours if node.operator else _standard)(plan, node)
    if term is None or term.type != TYPES.get(output.dtype):
        return None
    if term.type.kind != "f":
        plan.ranges[node.outputs[0]] = term.low, term.high
    return term


def leaf(plan: Plan, name: str) -> Term:
    if (array := plan.constant(name)) is not None:
        return constant(array)
    return Term("tensor", TYPES[plan.types[name].dtype], (), plan.ranges.get(name), name)


def decides_integers(plan: Plan, name: str) -> bool:
    """Whether element-wise nodes round or compare this float, which must then keep every bit."""
    pending, seen = [name], {name}
    while pending:
        for reader in plan.readers(pending.pop()):
            output = reader.outputs[0]
            if reader.op_type == "Cast" and output in plan.types:
                if plan.types[output].dtype.kind != "f":
                    return True
            elif reader.op_type in _STEPS or reader.op_type == "QuantizeLinear":
                return True
            if reader.op_type in ELEMENTWISE | RESHAPES and output not in seen:
                seen.add(output)
                pending.append(output)
    return False


def _type(plan: Plan, name: str) -> object:
    type = TYPES.get(plan.types[name].dtype)
    return None if type == f16 and not target().isa.converts_float16 else type


def _ours(plan: Plan, node: Node) -> Term | None:
    if not isinstance(node.operator, Rescale):
        table, x = plan.constant(node.inputs[0]), leaf(plan, node.inputs[1])
        if table is None:
            return None
        return (looked_up if isinstance(node.operator, TableLookup) else interpolated)(table, x)
    shape, axis = plan.shape(node.inputs[0]) or (1,), node.operator.axis
    behind, x = len(shape) - 1 - axis % len(shape), leaf(plan, node.inputs[0])
    lengths = {plan.shape(name) for name in node.inputs[1:]} - {(1,)}
    if lengths - {(shape[axis],)} or shape[axis] == 0 or (None,) in lengths:
        return None
    vectors = [vector for vector in map(plan.constant, node.inputs[1:]) if vector is not None]
    if len(vectors) == 3:
        columns = (v.reshape(() if v.size == 1 else (-1, *[1] * behind)) for v in vectors)
        return rescaled(node.operator, x, *columns)
    if (lengths and behind) or not plan.shape(node.inputs[0]):
        return None
    return rescaled_at_run_time(node.operator, x, *(leaf(plan, name) for name in node.inputs[1:]))


def _standard(plan: Plan, node: Node) -> Term | None:
    operands = [leaf(plan, name) if name else None for name in node.inputs]
    types = [x.type for x in operands[node.op_type == "Where" :] if x is not None]
    meaning, kinds = _MEANINGS[node.op_type]
    if not types or not _accepts(meaning, len(operands), *node.attributes) or not node.inputs[0]:
        return None
    if node.op_type not in ("Cast", "Pow") and ({*types} != {types[0]} or types[0] == f16):
        return None
    if kinds == "~":
        if types[0] != f32 or decides_integers(plan, node.outputs[0]):
            return None
    elif types[0].kind not in kinds:
        return None
    if None in operands and node.op_type != "Clip":
        return None
    if node.op_type == "Exp" and _is_added_to_one(plan, node.outputs[0]):
        meaning = _step("flushed_exp")
    return meaning(*operands, **node.attributes)


def _is_added_to_one(plan: Plan, name: str) -> bool:
    reader = plan.only_reader(name)
    arrays = map(plan.constant, reader.inputs if reader and reader.op_type == "Add" else ())
    return any(array is not None and (array == 1).all() for array in arrays)


@cache
def _accepts(meaning: _Meaning, input_count: int, *attributes: str) -> bool:
    try:
        inspect.signature(meaning).bind(*[None] * input_count, **dict.fromkeys(attributes))
    except TypeError:
        return False
    return True


def _cast(x: Term, *, to: int, saturate: int = 1) -> Term | None:
    type = TYPES.get(as_dtype(to))
    if type is None or (f16 in (type, x.type) and f32 not in (type, x.type)):
        return None
    if type == f16 and not target().isa.converts_float16:
        return None
    if type == boolean and x.type != boolean:
        return ~x.equals(0)
    if x.type.kind != "f" or type.kind == "f":
        return x.to(type)
    if type.kind == "u" and type.bits >= 32:  # C++ compilers differ on what is out of range.
        return None
    return x.apply("truncate", type=i64 if type == i64 else i32).to(type)


def _clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term | None:
    if any(bound and np.size(bound.leaf) != 1 for bound in (low, high)):
        return None
    if any(bound and bound.op != "constant" for bound in (low, high)):
        return None
    limits: Any = (np.finfo if x.type.kind == "f" else np.iinfo)(DTYPES[x.type])
    least, largest = (np.array(limit, DTYPES[x.type]) for limit in (limits.min, limits.max))
    return x.clamp(low or least, high or largest)


def _extreme(op: str) -> _Meaning:
    """Of two zeros, onnxruntime's vector loops give a scalar operand, or else the second."""

    def pair(a: Term, b: Term) -> Term:
        if b.type.kind != "f":
            return a.apply(op, b)
        a, b = (b, a) if a.op == "constant" and a.leaf.size == 1 else (a, b)
        is_number = b.op == "constant" and not np.isnan(b.leaf).any()
        if is_number and b.leaf.all():
            return a.apply(op, b)
        y = (a <= b if op == "max" else a >= b).select(b, a)
        return y if is_number else b.equals(b).select(y, b)

    return lambda *operands: reduce(pair, operands)


def _divisor(x: Term) -> int | None:
    """An integer that is safe to divide by. It is compiled in, which makes that a product."""
    return x.low if x.op == "constant" and x.low == x.high and x.low > 0 else None


def _divide(a: Term, b: Term) -> Term | None:
    if a.type.kind == "f":
        return a / b
    return None if (divisor := _divisor(b)) is None or b.leaf.size > 1 else a / divisor


def _modulo(a: Term, b: Term, *, fmod: int = 0) -> Term | None:
    if (divisor := _divisor(b)) is None or b.leaf.size > 1 or (fmod and a.type.bits == 64):
        return None
    rest = a.apply("rem", divisor)
    return rest if fmod else (rest < 0).select(rest + divisor, rest).within(0, divisor - 1)


def _shift(x: Term, places: Term, *, direction: bytes) -> Term:
    shifted = x << places if direction == b"LEFT" else x >> places
    return shifted if places.high < x.type.bits else (places < x.type.bits).select(shifted, 0)


def _power(x: Term, exponent: Term) -> Term | None:
    if x.type == f16 or exponent.op != "constant" or exponent.leaf.size != 1:
        return None
    return {2: x * x, 3: x * x * x}.get(exponent.leaf.item())


def _hard_sigmoid(x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return (x * np.float32(alpha) + np.float32(beta)).clamp(0.0, 1.0)


def _gelu(x: Term, *, approximate: bytes = b"none") -> Term:
    if approximate != b"tanh":
        return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1.0)
    scale = -2 * math.sqrt(2 / math.pi)
    return x / ((x * (x * x * (0.044715 * scale) + scale)).apply("flushed_exp") + 1.0)


def _step(op: str) -> _Meaning:
    return lambda x: x.apply(op)


_ANY, _NUMBERS, _INTEGERS, _FLOATS, _ROUNDED = "biuf", "iuf", "iu", "f", "~"
"""The kinds of element that a meaning takes. The last is float32, to within a few last bits."""

_MEANINGS: Final[dict[str, tuple[_Meaning, str]]] = {
    "Abs": (_step("abs"), _NUMBERS),
    "Add": (Term.__add__, _NUMBERS),
    "And": (Term.__and__, "b"),
    "BitShift": (_shift, "u"),
    "BitwiseAnd": (Term.__and__, _INTEGERS),
    "BitwiseNot": (Term.__invert__, _INTEGERS),
    "BitwiseOr": (Term.__or__, _INTEGERS),
    "BitwiseXor": (Term.__xor__, _INTEGERS),
    "Cast": (_cast, _ANY),
    "Ceil": (_step("ceil"), _FLOATS),
    "Clip": (_clip, _NUMBERS),
    "Div": (_divide, _NUMBERS),
    "Equal": (Term.equals, _ANY),
    "Erf": (_step("erf"), _ROUNDED),
    "Exp": (_step("exp"), _ROUNDED),
    "Floor": (_step("floor"), _FLOATS),
    "Gelu": (_gelu, _ROUNDED),
    "Greater": (Term.__gt__, _NUMBERS),
    "GreaterOrEqual": (Term.__ge__, _NUMBERS),
    "HardSigmoid": (_hard_sigmoid, _ROUNDED),
    "HardSwish": (lambda x: x * _hard_sigmoid(x, alpha=1 / 6), _ROUNDED),
    "IsNaN": (lambda x: ~x.equals(x), _FLOATS),
    "LeakyRelu": (lambda x, *, alpha=0.01: (x >= 0).select(x, x * np.float32(alpha)), _FLOATS),
    "Less": (Term.__lt__, _NUMBERS),
    "LessOrEqual": (Term.__le__, _NUMBERS),
    "Log": (_step("log"), _ROUNDED),
    "Max": (_extreme("max"), _NUMBERS),
    "Min": (_extreme("min"), _NUMBERS),
    "Mod": (_modulo, _INTEGERS),
    "Mul": (Term.__mul__, _NUMBERS),
    "Neg": (Term.__neg__, "if"),
    "Not": (Term.__invert__, "b"),
    "Or": (Term.__or__, "b"),
    "PRelu": (lambda x, slope: (x < 0).select(x * slope, x), _FLOATS),
    "Pow": (_power, _FLOATS),
    "Reciprocal": (lambda x: 1.0 / x, _FLOATS),
    "Relu": (lambda x: x.apply("max", 0), "if"),
    "Round": (_step("rint"), _FLOATS),
    "Sigmoid": (lambda x: 1.0 / ((-x).apply("flushed_exp") + 1.0), _ROUNDED),
    "Sqrt": (_step("sqrt"), _FLOATS),
    "Sub": (Term.__sub__, _NUMBERS),
    "Sum": (lambda *operands: reduce(Term.__add__, operands), _FLOATS),
    "Tanh": (_step("tanh"), _ROUNDED),
    "Where": (Term.select, _ANY),
    "Xor": (Term.__xor__, "b"),
}
_KNOWN: Final = {*_MEANINGS, Rescale.op_type, TableLookup.op_type, InterpolatedLookup.op_type}
