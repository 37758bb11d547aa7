"""For a target without float64: a stretch of it that only adds digits is done in float32.

Each node is wrapped in a cast down and a cast up, and those between neighbours cancel. Where the
digits or the range of float64 could decide the result, the node is refused.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final

import numpy as np

from onnx_ferry.graphs.decompositions.steps import halves
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.targets import RangeError
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

_ROUNDED_KEY: Final = "onnx_ferry.rounded"
_EXACT: Final = {
    *RESHAPES,
    *"""
    Abs Cast Ceil Clip Concat Equal Expand Floor Gather Greater GreaterOrEqual Less LessOrEqual Max
    Min Neg Pad ReduceMax ReduceMin Round Sign Slice Split Tile Transpose Where
    """.split(),
}
"""They round nothing, and keep an infinity that stands for a large number on its side."""
_SUMS: Final = "Add CumSum Einsum Gemm MatMul ReduceMean ReduceSum Sub Sum".split()
_SMALL: Final = Range(-(2**8), 2**8)
_WHOLE: Final = Range(-(2**24), 2**24)
_FINITE: Final = Range(-float(np.finfo(np.float32).max), float(np.finfo(np.float32).max))


_MULTIPLY_ADD = Rewrites()


def without_doubles(operators: Iterable[str | None], target: str) -> list[Rewrites]:
    """The passes for a target that has these standard operators."""
    rules = Lowerings()
    rules.add(*filter(None, {*operators} - {"If", "Loop"}))(partial(_in_float32, target=target))
    return [_MULTIPLY_ADD, rules]


@_MULTIPLY_ADD.add(like.Cast(like.Add(like.Mul("a", "b"), "c")))
def rounded_once(node: Node, a: Value, b: Value, c: Value) -> Value | None:
    """`a * b + c` of float32 in doubles, from the errors of the product and of the sum."""
    if node.output.dtype != np.float32 or a.dtype != np.float64:
        return None
    singles = [y for x in (a, b, c) if (y := _single(node, x)) is not None]
    constants = [x.constant for x in (a, b, c) if x.constant is not None]
    if len(singles) < 3 or any((x != x.astype(np.float32)).any() for x in constants):
        return None
    a, b, c = singles
    product = a * b
    total, lost = product + c, -product
    for first, second in itertools.product(halves(a), halves(b)):
        lost += first * second
    added = total - product
    corrected = total + (lost + ((product - (total - added)) + (c - added)))
    return node.op.Where(node.op.Abs(corrected) < math.inf, corrected, total)


def _in_float32(node: Node, *, target: str) -> Sequence[Value] | None:
    singles = {x: _single(node, x) for x in node.operands if x.dtype == np.float64}
    if not singles or any(x is None for x in singles.values()):
        return None
    _require_harmless(node, target, [x for x in singles.values() if x is not None])
    if all(y.dtype != np.float64 for y in node.outputs):
        node.warn(f"{target} has no float64, so what leads to it is computed in float32")
    results = node.again(*(None if x is None else singles.get(x, x) for x in node.inputs))
    rounds = node.op_type not in _EXACT or any(map(_is_rounded, singles.values()))
    for y in results:
        if y.constant is None and rounds:
            y.ir.meta[_ROUNDED_KEY] = True
    return [y.astype(old.dtype) for y, old in zip(results, node.outputs, strict=True)]


def _is_rounded(x: Value | None) -> bool:
    return x is not None and x.constant is None and _ROUNDED_KEY in x.ir.meta


def _require_harmless(node: Node, target: str, operands: Sequence[Value]) -> None:
    ranges = [*map(range_of, operands)]
    if node.op_type == "Sub":
        ranges[1] = -ranges[1]
    if node.op_type in _SUMS:
        is_pair = node.op_type in ("Add", "Sub")
        if is_pair and (any(x in _SMALL for x in ranges) or not any(map(_is_rounded, operands))):
            return
        if (whole := Range.hull(ranges)).low < 0 < whole.high:
            raise RangeError(f"{target} has no float64, and in float32 its terms may cancel")
    elif node.op_type == "Cast" and node.output.dtype.kind in "iu":
        held = _WHOLE if _is_rounded(operands[0]) else Range.of_type(np.dtype(np.int32))
        if ranges[0] not in held and (_is_rounded(operands[0]) or node.output.dtype != np.int32):
            raise RangeError(f"{target} has no float64, and float32 has too few digits here")
    elif node.op_type not in _EXACT and any(
        _is_rounded(x) and range_of(x) not in _FINITE for x in operands
    ):
        raise RangeError(f"{target} has no float64, and in float32 its operand may overflow")


def _single(node: Node, x: Value) -> Value | None:
    """`x` in float32, if that holds what it was cast from, or has a constant's range."""
    if x.constant is not None:
        sizes, limits = np.abs(x.constant[np.isfinite(x.constant)]), np.finfo(np.float32)
        return x.astype(np.float32) if (sizes <= limits.max).all() else None
    if (cast := node.producer(x)) is None or cast.op_type != "Cast":
        return None
    origin = cast.operands[0]
    fits = origin.dtype.itemsize <= (4 if origin.dtype in FLOATS else 2)
    return origin.astype(np.float32) if fits else None
