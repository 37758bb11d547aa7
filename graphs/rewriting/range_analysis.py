"""The one analysis of which numbers each tensor of a graph can hold.

A range follows from the operands', by the operator's rule, and from what was `assume`d. It is
worked out when it is first asked for, and kept in the value's `meta`, so a rewrite may ask about
what it has just built. It holds for runs that ONNX defines: no NaN is cast to an integer, say.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, original
from onnx_ferry.graphs.types.families import REDUCTIONS, RESHAPES, SELECTIONS
from onnx_ferry.graphs.types.ranges import ASSUMED_KEY, RANGE_KEY, Bound, Range
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value

_MOST_ELEMENTS: Final = 2**37
"""Of a tensor in memory: as int64, they fill a terabyte."""
_VIA_FLOATS_KEY: Final = "onnx_ferry.range_via_floats"
_ROUNDING: Final = Range(1 - 2**-20, 1 + 2**-20)
"""The factor by which a target's quotient or root may be off."""
_WIDENINGS: Final = (Range(0, 0), Range(-(2**31), 2**31 - 1), Range())
_SEARCHED_NESTING: Final = 2
"""Each level of loops multiplies the cost of searching for the range of a state."""


def range_of(x: Value) -> Range:
    """For a value of an `Editor`. What a Loop carries has its type's, until `analyse` has run."""
    editor, pending = x.builder, [x]
    assert isinstance(editor, Editor)
    while pending:
        if RANGE_KEY in (value := pending.pop()).ir.meta:
            continue
        if _is_numeric(value) and value.constant is not None:
            _keep(value, Range.of_array(value.constant))
        elif (producer := value.ir.producer()) is None or not _is_numeric(value):
            _keep(value, Range())
        else:
            sources = _sources(node := editor.node(producer))
            if unknown := [y for y in sources if RANGE_KEY not in y.ir.meta]:
                pending += [value, *unknown]
            else:
                _keep(value, unwrapped_range(node, value.ir.index() or 0))
                value.ir.meta[_VIA_FLOATS_KEY] = any(map(_rests_on_floats, sources))
    found: Range = x.ir.meta[RANGE_KEY]
    return found


def certain_range(x: Value) -> Range:
    """That of an integer, even in a run that casts a NaN on the way to it."""
    found = range_of(x)
    return Range.of_type(x.dtype) if _rests_on_floats(x) else found


def _rests_on_floats(x: Value) -> bool:
    if not _is_numeric(x) or x.dtype in FLOATS:
        return True
    return x.ir.meta.get(_VIA_FLOATS_KEY, False) and range_of(x) != Range.of_type(x.dtype)


def unwrapped_range(node: Node, index: int = 0) -> Range:
    """That of a result in integers of any size, which shows whether the node may overflow."""
    ranges = [*map(range_of, _sources(node))]
    if node.operator is not None:
        return node.operator.result_range(node.operands, ranges)
    if node.op_type == "If":
        return Range.hull(ranges[index :: len(node.outputs)])
    if (index and node.op_type != "Split") or not node.is_typed:
        return Range()
    if node.attributes.get("nan") in ("first", "ignore") and node.op_type in ("Clip", "Max", "Min"):
        return Range.hull(ranges)  # Any operand may win against a NaN.
    if node.op_type in _OF_OPERANDS:
        return _OF_OPERANDS[node.op_type](*ranges)
    return _OF_NODE[node.op_type](node, *ranges) if node.op_type in _OF_NODE else Range()


def term_count(node: Node) -> int:
    """How many elements meet in one result of a reduction, at most."""
    x, axes = node.operands[0], node.reduced_axes()
    sizes = static(x.type.shape if axes is None else [x.shape[axis] for axis in axes])
    return _MOST_ELEMENTS if sizes is None else math.prod(sizes)


def analyse(model: ir.Model, most_trips: int = 2**63 - 1) -> None:
    """Start afresh, and bound the state of each Loop, which runs at most `most_trips` times."""
    editor = Editor(model)
    for x in model.graph.inputs:
        x.meta.pop(RANGE_KEY, None)
    _refresh(editor, model.graph, most_trips, 0)


def _refresh(editor: Editor, graph: ir.Graph, most_trips: int, depth: int) -> None:
    for node in graph:
        for y in node.outputs:
            y.meta.pop(RANGE_KEY, None)
        if editor.node(node).op_type == "Loop":
            _bound_loop(editor.node(node), most_trips, depth)
        else:
            for body in bodies_of(node):
                _refresh(editor, body, most_trips, depth)


def _bound_loop(node: Node, most_trips: int, depth: int) -> None:
    """A counter moves by its step on each trip. Other state widens until the body stays within."""
    editor, (body,) = node.builder, bodies_of(node.ir)
    (iteration, _, *state), (_, *results) = (
        [*map(editor.lookup, ports)] for ports in (body.inputs, body.outputs)
    )
    count, initial = node.input(0), [x for x in node.inputs[2:] if x is not None]
    trips = most_trips if count is None else max(min(range_of(count).high, most_trips), 0)
    _keep(iteration, Range(0, max(trips - 1, 0)))
    held, pending = [*map(range_of, initial)], []
    for index, (x, y) in enumerate(zip(state, results, strict=False)):
        if (step := _step(node, x, y)) is not None:
            held[index] += step * Range(0, trips)
        elif depth < _SEARCHED_NESTING:
            pending.append(index)
        else:
            held[index] = Range()
    for attempt in itertools.count():
        for x, known in zip(state, held, strict=True):
            _keep(x, known)
        _refresh(editor, body, most_trips, depth + 1)
        grown = [index for index in pending if range_of(results[index]) not in held[index]]
        if not grown:
            break
        least = _WIDENINGS[min(attempt, len(_WIDENINGS) - 1)]
        for index in grown if attempt <= len(_WIDENINGS) else pending:
            held[index] = Range.hull([held[index], range_of(results[index]), least])
    for y, known in zip(node.outputs, (*held, *map(range_of, results[len(state) :])), strict=False):
        _keep(y, known)


def _step(loop: Node, x: Value, y: Value) -> Range | None:
    """The constant that is added to the integer `x` to make `y`."""
    node = loop.producer(loop.builder.lookup(original(y.ir)))
    if node is None or node.op_type not in ("Add", "Sub") or x.dtype in FLOATS:
        return None
    a, b = node.operands[:: -1 if node.op_type == "Add" and node.operands[1] is x else 1]
    if a is not x or b.constant is None:
        return None
    return range_of(b) if node.op_type == "Add" else -range_of(b)


def _sources(node: Node) -> Sequence[Value]:
    """The values whose ranges its rule reads."""
    if node.op_type == "If":
        return [node.builder.lookup(y) for body in bodies_of(node.ir) for y in body.outputs]
    has_rule = node.operator is not None or node.op_type in _OF_OPERANDS or node.op_type in _OF_NODE
    return node.operands if has_rule else []


def _is_numeric(x: Value) -> bool:
    return x.is_tensor and (x.dtype.kind in "biu" or x.dtype in FLOATS)


def _keep(x: Value, found: Range) -> None:
    assumed = x.ir.meta.get(ASSUMED_KEY, Range())
    x.ir.meta[RANGE_KEY] = found.held_as(x.dtype).within(assumed) if _is_numeric(x) else Range()


def _monotonic(function: Callable[[Bound], Bound]) -> Callable[[Range], Range]:
    return lambda x: Range(*(float(function(end)) for end in (x.low, x.high)))


def _cast(node: Node, x: Range) -> Range:
    if node.output.dtype.kind == "b":
        return Range(0, 1)
    if node.output.dtype in FLOATS or node.operands[0].dtype not in FLOATS:
        return x
    return Range(*(math.trunc(end) if math.isfinite(end) else end for end in (x.low, x.high)))


def _product(node: Node, a: Range, b: Range) -> Range:
    return abs(a) * abs(a) if node.operands[0] is node.operands[1] else a * b


def _quotient(node: Node, a: Range, b: Range) -> Range:
    return a / b * _ROUNDING if node.output.dtype in FLOATS else a.quotient(b)


def _remainder(node: Node, a: Range, b: Range) -> Range:
    if node.output.dtype in FLOATS:
        return Range(-b.magnitude, b.magnitude)
    return a.remainder(b) if node.attributes["fmod"] else a % b


def _clipped(node: Node, x: Range, *_: Range) -> Range:
    low, high = node.input(1), node.input(2)
    x = x if low is None else x.maximum(range_of(low))
    return x if high is None else x.minimum(range_of(high))


def _sum(node: Node, x: Range, *_: Range) -> Range:
    count = term_count(node)
    if node.output.dtype in FLOATS:  # Each addition at most doubles its term, by rounding.
        return x * Range(0, 2 * count)
    is_exact = count < _MOST_ELEMENTS and node.reduced_axes() is not None
    return x * Range(count if is_exact else 0, count)


def _spectrum(node: Node, x: Range, *_: Range) -> Range:
    count = node.operands[0].type.size
    return x * Range(-2, 2) * (_MOST_ELEMENTS if count is None else count)


def _among_elements(node: Node, x: Range, *_: Range) -> Range:
    sizes = static(node.operands[0].type.shape)
    return x if sizes is not None and all(sizes) else Range()


def _padded(node: Node, x: Range, *_: Range) -> Range:
    return Range.hull([x, 0 if (fill := node.input(2)) is None else range_of(fill)])


def _resized(node: Node, x: Range, *_: Range) -> Range:
    settings = node.attributes
    is_between = settings["mode"] == "nearest" or (
        settings["mode"] == "linear" and node.output.dtype not in FLOATS
    )
    return x if is_between and "crop" not in settings["coordinate_transformation_mode"] else Range()


def _scattered(node: Node, x: Range, _: Range, updates: Range) -> Range:
    return Range() if node.attributes["reduction"] in ("add", "mul") else Range.hull([x, updates])


def _dequantized(node: Node, x: Range, scale: Range, *zero: Range) -> Range:
    return (x - zero[0] if zero else x) * scale * _ROUNDING


def _shifted(node: Node, x: Range, places: Range) -> Range:
    return x << places if node.attributes["direction"] == "LEFT" else x >> places


def _place(node: Node, _: Range) -> Range:
    shape = node.operands[0].type.shape
    size = shape[node.attributes["axis"]] if shape else None
    return Range(0, max(size - 1, 0) if isinstance(size, int) else _MOST_ELEMENTS)


_MOVING: Final = (SELECTIONS | {"Transpose"}) - REDUCTIONS
_OF_OPERANDS: Final[dict[str | None, Callable[..., Range]]] = {
    **dict.fromkeys((*RESHAPES, *_MOVING), lambda x, *_: x),
    **dict.fromkeys(("Cos", "Erf", "Sin", "Tanh"), lambda _: Range(-1, 1) * _ROUNDING),
    **dict.fromkeys(("Sigmoid", "Softmax"), lambda _: Range(0, 1) * _ROUNDING),
    **dict.fromkeys(("Shape", "Size"), lambda _: Range(0, _MOST_ELEMENTS)),
    "Abs": abs,
    "Add": operator.add,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": _monotonic(np.ceil),
    "Concat": lambda *parts: Range.hull(parts),
    "Exp": lambda _: Range(0, math.inf),
    "Floor": _monotonic(np.floor),
    "Max": lambda *operands: functools.reduce(Range.maximum, operands),
    "Min": lambda *operands: functools.reduce(Range.minimum, operands),
    "Neg": operator.neg,
    "Range": lambda start, limit, _: Range.hull([start, limit]),
    "Reciprocal": lambda x: Range(1, 1) / x * _ROUNDING,
    "Relu": lambda x: x.maximum(0),
    "Round": _monotonic(np.rint),
    "Sqrt": lambda x: _monotonic(math.sqrt)(x.maximum(0)) * _ROUNDING,
    "Sub": operator.sub,
    "Where": lambda _, a, b: Range.hull([a, b]),
}
_OF_NODE: Final[dict[str | None, Callable[..., Range]]] = {
    **dict.fromkeys(("ArgMax", "ArgMin"), _place),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _among_elements),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scattered),
    "BitShift": _shifted,
    "Cast": _cast,
    "Clip": _clipped,
    "DequantizeLinear": _dequantized,
    "DFT": _spectrum,
    "Div": _quotient,
    "Mod": _remainder,
    "Mul": _product,
    "Pad": _padded,
    "ReduceSum": _sum,
    "Resize": _resized,
}
