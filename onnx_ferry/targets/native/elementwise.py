"""What each element-wise operator computes, as a term.

Integers are exact, and so is IEEE arithmetic. Whatever can fail as it runs, such as a division by
a tensor of integers, has no term, and so stays with onnxruntime and its errors.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.decompositions import attributes_for
from onnx_ferry.graphs.decompositions.formulas import FORMULAS
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes, op_type_of
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.tensor_type import as_dtype
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, boolean, f16, f32, f64, i32, i64, u32
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.targets.native.kernels import Verdict, integer_range, is_left, leave
from onnx_ferry.targets.native.quantized import (
    dequantized,
    interpolated,
    looked_up,
    quantized,
    rescaled,
    rescaled_at_run_time,
)
from onnx_ferry.targets.native.terms import DTYPES, TYPES, Argument, Term, constant

_MOST_INPUTS: Final = 16
_Rule = Callable[..., Term | None]
_STEPS: Final = frozenset(
    "Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual QuantizeLinear Round Sign".split()
)
"""After these, a float's last bit can be a whole number's difference."""
_TAKE_STEPS: Final = ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
"""To these, integers only stand in for floats, so one step is a rounding error."""
_KEEP_BITS: Final = ELEMENTWISE | RESHAPES
_DECISIVE_KEY: Final = "onnx_ferry.decisive"
_DECISIVE: Final = Verdict("its last bit may decide a later node's integer", is_final=False)


class MarkDecisiveFloats(ir.passes.InPlacePass):
    """Note the nodes whose result element-wise nodes go on to round or compare."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        decisive: set[ir.Value | None] = set()
        stand_ins: set[ir.Value] = set()
        for node in reversed(all_nodes(model.graph)):
            op_type, to = op_type_of(node), node.outputs[0].dtype if node.outputs else None
            if is_decisive := not decisive.isdisjoint(node.outputs):
                node.meta[_DECISIVE_KEY] = True
            truncates = op_type == "Cast" and not (to and to.is_floating_point())
            if not stand_ins.isdisjoint(node.outputs) and op_type == "QuantizeLinear":
                continue
            if op_type in _TAKE_STEPS or not stand_ins.isdisjoint(node.outputs):
                stand_ins.update(x for x in node.inputs if x and x.dtype and x.dtype.is_integer())
            if truncates or op_type in _STEPS or (is_decisive and op_type in _KEEP_BITS):
                decisive.update(node.inputs)
        return ir.passes.PassResult(model, modified=False)


def may_round(node: Node) -> bool:
    """Whether a kernel may give its floats other last bits than onnxruntime does."""
    if _DECISIVE_KEY in node.ir.meta:
        leave([node], _DECISIVE)
    return _DECISIVE_KEY not in node.ir.meta


def is_elementwise(node: Node) -> bool:
    return node.op_type in OPERATORS


def is_readable(value: Value) -> bool:
    """Whether a kernel can take it: its rank is known, and the processor has its type."""
    if not value.is_tensor or value.type.shape is None or value.dtype not in TYPES:
        return False
    return TYPES[value.dtype] != f16 or target().isa.converts_float16


def term_of(node: Node) -> Term | None:
    """The element of the node's one output, from its inputs' elements."""
    if not is_elementwise(node) or is_left(node) or len(node.ir.inputs) > _MOST_INPUTS:
        return None
    if not all(map(is_readable, (*node.operands, node.output))):
        return None
    return _BY_NODE.get(node.op_type, _standard)(node)


def leaf(value: Value) -> Term:
    if value.constant is not None:
        return constant(value.constant)
    return Term("tensor", TYPES[value.dtype], (), integer_range(value), value)


def _rescale(node: Node) -> Term | None:
    assert isinstance(node.operator, Rescale)
    x, *vectors = node.operands
    shape, axis = x.shape or (1,), node.operator.axis
    behind, lengths = len(shape) - 1 - axis % len(shape), {v.shape for v in vectors} - {(1,)}
    if lengths - {(shape[axis],)} or shape[axis] == 0:
        return None
    if len(arrays := [v.constant for v in vectors if v.constant is not None]) == 3:
        columns = (v.reshape(() if v.size == 1 else (-1, *[1] * behind)) for v in arrays)
        return rescaled(node.operator, leaf(x), *columns)
    if (lengths and behind) or not x.shape:
        return None
    return rescaled_at_run_time(node.operator, leaf(x), *map(leaf, vectors))


def _quantization(function: Callable[[Term, Term, Term, Type], Term], node: Node) -> Term | None:
    x, *parameters = node.operands
    real, steps = (x, node.output) if function is quantized else (node.output, x)
    if not real.dtype == parameters[0].dtype == np.float32 or steps.dtype.kind not in "iu":
        return None
    if (
        steps.dtype.itemsize > 2
        or node.attributes.get("block_size")
        or node.attributes.get("precision")
    ):
        return None
    axis, terms = node.attributes["axis"], []
    for item in parameters:
        if item.constant is not None and item.type.size == 1:
            terms.append(constant(item.constant.reshape(())))
        elif item.type.size == 1 and item.ndim <= x.ndim:
            terms.append(leaf(item))
        elif (
            item.constant is not None
            and -x.ndim <= axis < x.ndim
            and item.shape == (x.shape[axis],)
        ):
            terms.append(constant(item.constant.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))))
        else:
            return None
    scale, zero, *_ = *terms, constant(np.zeros((), steps.dtype))
    return function(leaf(x), scale, zero, TYPES[node.output.dtype])


def _lookup(function: Callable[..., Term], node: Node) -> Term | None:
    table, x = node.operands
    return None if table.constant is None else function(table.constant, leaf(x))


def _leading_zeros(node: Node) -> Term:
    """From a double's exponent. The fraction gives zero one too, and changes no other's."""
    x = leaf(node.operands[0]).to(u32).to(f64) + 0.75
    return (-(x.apply("view", type=i64) >> 52).to(i32) + (1023 + 31)).within(0, 32)


def _standard(node: Node) -> Term | None:
    op_type = node.op_type or ""
    operands = [None if x is None else leaf(x) for x in node.inputs]
    first, kinds = TYPES[node.operands[op_type == "Where"].dtype], _RULES[op_type][1]
    if first == f16 and op_type != "Cast":
        return None
    if not (first == f32 and may_round(node) if kinds == _ROUNDED else first.kind in kinds):
        return None
    if op_type == "Exp" and _is_added_to_one(node):
        return leaf(node.operands[0]).apply("flushed_exp")
    # As arrays, a model's numbers reach a kernel as it runs, and stay out of its code.
    numbers = {k: np.float32(v) for k, v in node.attributes.items() if isinstance(v, float)}
    return _term(op_type, *operands, **{**node.attributes, **numbers})


def _term(op_type: str, *operands: "Argument | None", **attributes: Any) -> Term | None:
    """By the operator's own rule, or else by its formula in the table of decompositions."""
    if (rule := _RULES[op_type][0]) is None:
        rule, operands = FORMULAS[op_type], (_ON_TERMS, *operands)  # type: ignore[assignment]
    else:
        model = next(x for x in reversed(operands) if isinstance(x, Term))
        operands = tuple(None if x is None else model.like(x) for x in operands)
    assert rule is not None
    return rule(*operands, **attributes_for(rule, attributes))


class _OnTerms:
    """The `op` on which a formula gives a term."""

    def __getattr__(self, op_type: str) -> _Rule:
        return partial(_term, op_type)


_ON_TERMS: Final[Any] = _OnTerms()


def _is_added_to_one(node: Node) -> bool:
    readers = node.readers(node.output)
    if len(readers) != 1 or readers[0].op_type != "Add" or node.output.ir.is_graph_output():
        return False
    return any(x.constant is not None and (x.constant == 1).all() for x in readers[0].operands)


def _cast(x: Term, *, to: int) -> Term | None:
    type = TYPES[as_dtype(to)]
    if f16 in (type, x.type) and f32 not in (type, x.type):
        return None
    if type == boolean and x.type != boolean:
        return ~x.equals(0)
    if x.type.kind != "f" or type.kind == "f":
        return x.to(type)
    if type.kind == "u" and type.bits >= 32:  # C++ compilers differ on what is out of range.
        return None
    return x.apply("truncate", type=i64 if type == i64 else i32).to(type)


def _clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term | None:
    bounds = [bound for bound in (low, high) if bound]
    if any(bound.op == "tensor" or np.size(bound.leaf) != 1 for bound in bounds):
        return None
    limits: Any = (np.finfo if x.type.kind == "f" else np.iinfo)(DTYPES[x.type])
    least, largest = (np.array(limit, DTYPES[x.type]) for limit in (limits.min, limits.max))
    return x.clamp(low or least, high or largest)


def _extreme(op: str) -> _Rule:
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
    return x.range.low if x.op == "constant" and x.leaf.size == 1 and x.range.low > 0 else None


def _divide(a: Term, b: Term) -> Term | None:
    if a.type.kind == "f":
        return a / b
    return None if (divisor := _divisor(b)) is None else a / divisor


def _modulo(a: Term, b: Term, *, fmod: int = 0) -> Term | None:
    if (divisor := _divisor(b)) is None or (fmod and a.type.bits == 64):
        return None
    rest = a.apply("rem", divisor)
    return rest if fmod else (rest < 0).select(rest + divisor, rest).within(0, divisor - 1)


def _shift(x: Term, places: Term, *, direction: str) -> Term:
    shifted = x << places if direction == "LEFT" else x >> places
    return shifted if places.range.high < x.type.bits else (places < x.type.bits).select(shifted, 0)


def _power(x: Term, exponent: Term) -> Term | None:
    if exponent.op != "constant" or exponent.leaf.size != 1:
        return None
    return {2: x * x, 3: x * x * x}.get(exponent.leaf.item())


def _step(op: str) -> _Rule:
    return lambda x: x.apply(op)


_ANY, _NUMBERS, _INTEGERS, _FLOATS, _ROUNDED = "biuf", "iuf", "iu", "f", "~"
"""The kinds of element that a rule takes. The last is float32, to within a few last bits."""

_RULES: Final[dict[str, tuple[_Rule | None, str]]] = {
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
    "Cos": (_step("cos"), _ROUNDED),
    "Div": (_divide, _NUMBERS),
    "Elu": (None, _ROUNDED),
    "Equal": (Term.equals, _ANY),
    "Erf": (_step("erf"), _ROUNDED),
    "Exp": (_step("exp"), _ROUNDED),
    "Floor": (_step("floor"), _FLOATS),
    "Gelu": (None, _ROUNDED),
    "Greater": (Term.__gt__, _NUMBERS),
    "GreaterOrEqual": (Term.__ge__, _NUMBERS),
    "HardSigmoid": (None, _ROUNDED),
    "HardSwish": (None, _ROUNDED),
    "IsNaN": (None, _FLOATS),
    "LeakyRelu": (None, _FLOATS),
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
    "PRelu": (None, _FLOATS),
    "Pow": (_power, _FLOATS),
    "Reciprocal": (lambda x: 1.0 / x, _FLOATS),
    "Relu": (lambda x: x.apply("max", 0), "if"),
    "Round": (_step("rint"), _FLOATS),
    "Sigmoid": (lambda x: 1.0 / ((-x).apply("flushed_exp") + 1.0), _ROUNDED),
    "Sin": (_step("sin"), _ROUNDED),
    "Sqrt": (_step("sqrt"), _FLOATS),
    "Sub": (Term.__sub__, _NUMBERS),
    "Sum": (None, _FLOATS),
    "Tanh": (_step("tanh"), _ROUNDED),
    "Where": (Term.select, _ANY),
    "Xor": (Term.__xor__, "b"),
}
"""The standard operators that this target has. With no rule, it takes the table's formula."""
_BY_NODE: Final[dict[str | None, Callable[[Node], Term | None]]] = {
    "DequantizeLinear": partial(_quantization, dequantized),
    "InterpolatedLookup": partial(_lookup, interpolated),
    "LeadingZeros": _leading_zeros,
    "QuantizeLinear": partial(_quantization, quantized),
    "Rescale": _rescale,
    "TableLookup": partial(_lookup, looked_up),
}
OPERATORS: Final = frozenset({*_RULES, *_BY_NODE})
