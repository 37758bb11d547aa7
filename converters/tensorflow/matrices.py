"""Rules for Einsum and for the bands of matrices."""

import re
from collections.abc import Sequence

from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.operands import required, size_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import INT64
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.decompositions.products import contracted
from onnx_ferry.graphs.types.einsum import subscripts
from onnx_ferry.graphs.types.tensor_type import Dim, intersect_shapes
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Einsum")
def einsum(first: Value, *others: Value, equation: str, as_tensorflow: bool = False) -> Value:
    operands = promote(first, *others)
    terms, result = _letters(equation if as_tensorflow else equation.lower(), operands)
    return contracted(operands, terms, result)  # onnxruntime 1.18's Einsum can fail.


def _letters(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """Of each operand's axes and the result's, checked."""
    given, arrow, result = "".join(equation.split()).partition("->")
    terms = given.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", x) for x in (*terms, result))
    if not (arrow and well_formed and len(terms) == len(operands)):
        raise FerryError(f"{equation!r:.80} is no explicit equation of {len(operands)} operands")
    terms, result = subscripts(equation, [x.ndim for x in operands])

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


@RULES.add("MatrixBandPart")
def band(
    context: Context, x: Value, lower: Value, upper: Value, *, as_tensorflow: bool = False
) -> Value:
    op, (lower, upper) = context.op, (scalar(n).astype(INT64) for n in (lower, upper))
    if x.ndim < 2:
        raise FerryError(f"needs matrices, got {x.type}")
    if not as_tensorflow:
        message = "TensorFlow.js takes num_lower for num_upper too, so they must be equal"
        lower = required(lower, [lower == upper], message)
    below = op.Range(0, size_of(x, -2), 1)[:, None] - op.Range(0, size_of(x, -1), 1)
    return op.Where(((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper)), x, 0)
