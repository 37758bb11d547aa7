"""Rules for Einsum and for the bands of matrices."""

import math
import re
from collections.abc import Sequence

from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.operands import required, size_of, sizes_of
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.element_types import INT64
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import Dim, intersect_shapes
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Einsum")
def einsum(first: Value, *others: Value, equation: str) -> Value:
    operands = promote(first, *others)
    terms, result = _letters(equation, operands)
    y, held = operands[0], terms[0]
    for index in range(1, len(terms)):
        y, held = _contracted(
            y, held, operands[index], terms[index], "".join(terms[index + 1 :]) + result
        )
    return _arranged(y, held, result)


def _letters(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """Of each operand's axes and the result's. An ellipsis becomes capitals, which are free."""
    given, arrow, result = "".join(equation.split()).partition("->")
    terms = given.split(",")
    well_formed = all(re.fullmatch(r"[a-z]*(\.\.\.[a-z]*)?", x) for x in (*terms, result))
    if not (arrow and well_formed and len(terms) == len(operands)):
        raise FerryError(f"{equation!r:.80} is no explicit equation of {len(operands)} operands")
    hidden = [x.ndim - len(term.replace(".", "")) for x, term in zip(operands, terms, strict=True)]
    spare = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[: max(0, *hidden)]
    terms = [x.replace("...", spare[len(spare) - n :]) for x, n in zip(terms, hidden, strict=True)]
    result = result.replace("...", spare)

    sizes: dict[str, Dim] = {}
    for x, term in zip(operands, terms, strict=True):
        if not x.ndim == len(term) == len(set(term)):
            raise FerryError(f"{term!r:.80} does not name each axis of {x.type} once")
        for letter, size in zip(term, x.shape, strict=True):
            with located(f"the axes {letter!r}"):
                (sizes[letter],) = intersect_shapes((sizes.get(letter),), (size,)) or ()
    if len(set(result) & sizes.keys()) < len(result):
        raise FerryError(f"the result {result!r:.80} must name the operands' axes, each once")
    return terms, result


def _contracted(a: Value, left: str, b: Value, right: str, wanted: str) -> tuple[Value, str]:
    """One matrix product, and the letters of its axes. onnxruntime 1.18's Einsum can fail."""
    batch = [x for x in left if x in right and x in wanted]
    inner = [x for x in left if x in right and x not in wanted]
    rows = [x for x in left if x not in right and x in wanted]
    columns = [x for x in right if x not in left and x in wanted]
    sizes = dict(zip(left + right, sizes_of(a) + sizes_of(b), strict=True))

    def matrices(x: Value, letters: str, down: list[str], across: list[str]) -> Value:
        groups = [*([letter] for letter in batch), down, across]
        x = _arranged(x, letters, "".join(batch + down + across))
        return x.reshape([math.prod(sizes[letter] for letter in group) for group in groups])

    y = a.builder.op.MatMul(matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    letters = "".join(batch + rows + columns)
    return y.reshape([sizes[letter] for letter in letters]), letters


def _arranged(x: Value, letters: str, wanted: str) -> Value:
    """With the `wanted` axes in their order, and summed over the others."""
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        x = reduce(x, "Sum", summed)
    kept = [letter for letter in letters if letter in wanted]
    order = [kept.index(letter) for letter in wanted]
    return x if order == sorted(order) else x.builder.op.Transpose(x, perm=order)


@RULES.add("MatrixBandPart")
def band(context: Context, x: Value, lower: Value, upper: Value) -> Value:
    op, (lower, upper) = context.op, (scalar(n).astype(INT64) for n in (lower, upper))
    if x.ndim < 2:
        raise FerryError(f"needs matrices, got {x.type}")
    message = "TensorFlow.js takes num_lower for num_upper too, so they must be equal"
    reach = required(lower, [lower == upper], message)
    distance = op.Abs(op.Range(0, size_of(x, -2), 1)[:, None] - op.Range(0, size_of(x, -1), 1))
    return op.Where((reach < 0) | (distance <= reach), x, 0)
