"""TOSA's element type for each tensor. It has no int64, so those narrow where that is safe.

Each integer tensor gets bounds, from those of its operands. An int64 whose bounds exceed int32
still has its low 32 bits right, as long as it is only added, multiplied or moved. That is enough
for an index, or a cast to fewer bits; any other use is an obstacle. One that is cast from a float
saturates instead, which is enough for a clamp.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Final, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.tosa.schema import DTYPES
from onnx_ferry.converters.tosa.writer.instructions import DOMAIN, ELEMENT_KEY, OBSTACLE_KEY
from onnx_ferry.graphs.rewriting.editor import bodies_of
from onnx_ferry.graphs.rewriting.inspection import integers, layer_name, shape_of
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType, TensorType, as_dtype, type_name

TRIPS_KEY: Final = "tosa.trips"
"""In a WHILE_LOOP's `meta`: how often it runs at most, if that is known."""
REMAINDER_KEY: Final = "tosa.remainder"
"""In the `meta` of a SUB's result: it is a remainder, and its divisor is at most this large."""

_Bounds: TypeAlias = tuple[float, float]
_INT32: Final = (-(2**31), 2**31 - 1)
_MODEST: Final = (-(2**18), 2**18)
_UNKNOWN: Final = (-math.inf, math.inf)
_MOST_TRIPS: Final = 2**30
_ELEMENTS: Final = {
    **{DTYPES[name]: name for name in ("BOOL", "INT8", "INT16", "INT32", "FP16", "BF16", "FP32")},
    **{np.dtype(f"uint{bits}"): f"INT{bits}" for bits in (8, 16, 32)},
    np.dtype(np.int64): "INT32",
}
_MOVING: Final = """
    CONCAT GATHER Identity PAD RESHAPE REVERSE SCATTER SELECT SLICE TILE TRANSPOSE
""".split()
_SUMS: Final = ("ADD", "NEGATE", "REDUCE_SUM", "SUB")
_KEEPS_LOW_BITS: Final = {
    *_MOVING,
    *_SUMS,
    *"BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR MUL".split(),
}
_KEEPS_ORDER: Final = {*_MOVING, "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"}
_MONOTONIC: Final[dict[str, Callable[..., float]]] = {
    "ADD": operator.add,
    "MAXIMUM": max,
    "MINIMUM": min,
    "MUL": lambda a, b, _: a and b and a * b,
    "NEGATE": lambda x, *_: -x,
    "REDUCE_MAX": lambda x: x,
    "REDUCE_MIN": lambda x: x,
    "SUB": operator.sub,
}


def element_of(value: ir.Value) -> str:
    """An unsigned tensor is the signed one with the same bits. Other types keep their own names."""
    dtype = _dtype(value)
    return str(value.meta.get(ELEMENT_KEY) or _ELEMENTS.get(dtype) or type_name(dtype))


def narrow(graph: ir.Graph) -> list[str]:
    """Turn int64 into int32, or leave obstacles. Gives a warning for each port that changes."""
    for node in graph:  # An int64 that is only passed on can have more than 32 bits.
        if node.op_type == "Identity" and (x := node.inputs[0]) and len(x.uses()) == 1:
            largest = max(map(abs, _Analysis().of(x))) if x.is_initializer() else 0
            if _is_narrowed(x) and (x.is_graph_input() or 2**31 <= largest < 2**47):
                x.meta[ELEMENT_KEY] = node.outputs[0].meta[ELEMENT_KEY] = "INT48"
    warnings = _check_bounds(graph) + [
        f"{side} {x.name!r} is {TensorType(_dtype(x), shape_of(x))}, which TOSA lacks; it is now "
        + element_of(x).lower()
        + ", with the same bits" * (_dtype(x).kind == "u")
        + ", which its numbers must fit" * (_dtype(x).kind == "i" and side == "input")
        for side, ports in (("input", graph.inputs), ("output", graph.outputs))
        for x in ports
        if _dtype(x) == np.int64 or _dtype(x).kind == "u"
    ]
    for x in filter(_is_narrowed, graph.initializers.values()):
        assert x.const_value is not None
        x.const_value = ir.Tensor(x.const_value.numpy().astype(np.int32))
    for node in list(graph.all_nodes()):
        if node.op_type == "CAST" and (x := node.inputs[0]) is not None:
            _drop_idle_cast(node, x)
    return warnings


def _check_bounds(graph: ir.Graph) -> list[str]:
    """An int64 input holds any int32. A sum of a mask is only safe if it holds less than that."""
    full, modest = _Analysis(), _Analysis()
    full.graph(graph, [_INT32 if _is_narrowed(x) else _range(x) for x in graph.inputs])
    if not (full.unsafe or full.risks):
        return []
    modest.graph(graph, [_MODEST if _is_narrowed(x) else _range(x) for x in graph.inputs])
    results = [y.producer() for y in graph.outputs if _is_narrowed(y) and not _fits(full.of(y))]
    for node in filter(None, (*modest.unsafe, *results)):
        node.meta[OBSTACLE_KEY] = (
            "TOSA has no int64 or uint32, and the numbers here may not fit int32; "
            "if they do, cast them to int32 in the model"
        )
    assumption = f"which is safe while no int64 input exceeds {_MODEST[1]} in magnitude"
    risks = {assumption: full.unsafe[0]} if full.unsafe else {}
    return [
        f"node {layer_name(node)!r} now computes in int32, {risk}"
        for risk, node in (risks | modest.risks).items()
    ]


def _drop_idle_cast(node: ir.Node, x: ir.Value) -> None:
    (y,) = node.outputs
    if element_of(x) != element_of(y) or OBSTACLE_KEY in node.meta or node.graph is None:
        return
    if y.is_graph_output():
        if x.graph is not y.graph or not x.producer() or x.is_graph_output():
            node.domain, node.op_type = "", "Identity"
            return
        x.name = y.name
    y.replace_all_uses_with(x, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)


class _Analysis:
    """The bounds of each tensor, and the nodes that need more than 32 bits."""

    def __init__(self) -> None:
        self.unsafe: list[ir.Node] = []
        self.risks: dict[str, ir.Node] = {}
        """The first node at which low bits may be wrong, for each cause."""
        self._bounds: dict[ir.Value, _Bounds] = {}
        self._saturated: set[ir.Value] = set()

    def of(self, x: ir.Value) -> _Bounds:
        if x not in self._bounds and x.const_value is not None and _dtype(x).kind in "biu":
            array = x.const_value.numpy()
            self._bounds[x] = (int(array.min()), int(array.max())) if array.size else (0, 0)
        return self._bounds.get(x) or _range(x)

    def graph(self, graph: ir.Graph, arguments: Sequence[_Bounds]) -> list[_Bounds]:
        self._bounds.update(zip(graph.inputs, arguments, strict=True))
        for node in graph:
            if node.domain != DOMAIN and node.op_type != "Identity":
                # It is refused for its own cause, which the nodes that read it don't share.
                self._bounds |= dict.fromkeys(node.outputs, (0, 0))
                continue
            inputs = [x for x in node.inputs if x is not None]
            self._check_operands(node, inputs)
            for y, bounds in zip(node.outputs, self._results(node, inputs), strict=False):
                low, high = _range(y)
                self._bounds[y] = bounds if low <= bounds[0] <= bounds[1] <= high else (low, high)
            if node.op_type in _SUMS and self._too_wide(node.outputs):
                self.risks.setdefault("which is safe while its sum fits int32", node)
        for y in graph.outputs:
            if (producer := y.producer()) and self._too_wide([y]):
                self.unsafe.append(producer)
        return [self.of(y) for y in graph.outputs]

    def _too_wide(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        return {x for x in values if _is_narrowed(x) and not _fits(self.of(x))}

    def _check_operands(self, node: ir.Node, inputs: Sequence[ir.Value]) -> None:
        name, wide = node.op_type, self._too_wide(inputs)
        is_cast_down = name == "CAST" and _dtype(node.outputs[0]).kind in "iu"
        if (is_cast_down and _dtype(inputs[0]) in FLOATS) or (
            name in _KEEPS_ORDER and wide <= self._saturated
        ):
            self._saturated.update(node.outputs)
        elif wide and name not in _KEEPS_LOW_BITS and not is_cast_down:
            self.unsafe.append(node)
        elif wide & self._saturated:
            self.risks.setdefault("which is safe while the floats cast to int64 fit int32", node)

    def _results(self, node: ir.Node, inputs: Sequence[ir.Value]) -> Sequence[_Bounds]:
        name = node.op_type
        if name == "COND_IF":
            branches = [self.graph(body, []) for body in bodies_of(node)]
            return [_hull(pair) for pair in zip(*branches, strict=True)]
        if name == "WHILE_LOOP":
            return self._loop(node, inputs)
        y, operands = node.outputs[0], [self.of(x) for x in inputs]
        if _dtype(y).kind not in "iu" or not inputs:
            return []
        if (divisor := y.meta.get(REMAINDER_KEY)) is not None:
            return [(max(min(operands[0][0], 0), -divisor), min(max(operands[0][1], 0), divisor))]
        if name in _MOVING:
            data = [x for x in inputs if x.dtype == y.dtype and element_of(x) != "SHAPE"]
            return [_hull(map(self.of, data))]
        if name in _MONOTONIC and not (name == "MUL" and any(operands[2])):
            corners = [_MONOTONIC[name](*corner) for corner in itertools.product(*operands)]
            return [(min(corners), max(corners))]
        low, high = operands[0]
        length = (shape_of(inputs[0]) or (1,))[node.attributes.get_int("axis", 0)]
        assert isinstance(length, int)
        largest = max(-low, high)
        others = {
            "ABS": (0, largest),
            "ARGMAX": (0, length - 1),
            "BITWISE_AND": (0, operands[-1][1]) if operands[-1][0] >= 0 else _UNKNOWN,
            "CAST": (low, high),
            "INTDIV": _hull([(low, high), (0, 0) if operands[-1][0] > 0 else (-largest, largest)]),
            "REDUCE_SUM": (low * length, high * length),
        }
        return [others.get(name, _UNKNOWN)]

    def _loop(self, node: ir.Node, initial: Sequence[ir.Value]) -> list[_Bounds]:
        """A counter moves by its step on each trip. Other state must stay within int32."""
        condition, body = (node.attributes[f"{x}_graph"].as_graph() for x in ("cond", "body"))
        trips, state = node.meta.get(TRIPS_KEY, _MOST_TRIPS), []
        for start, x, y in zip(initial, body.inputs, body.outputs, strict=True):
            if (step := _step(x, y)) is not None:
                low, high = self.of(start)
                state.append(_hull([(low, high), (low + step * trips, high + step * trips)]))
            else:
                state.append(_INT32 if _is_narrowed(x) else _range(x))
        self.graph(condition, state)
        self.graph(body, state)
        return state


def _step(x: ir.Value, y: ir.Value) -> int | None:
    """The number that is added to the int64 `x` to make `y`."""
    node = y.producer()
    while node and node.op_type == "Identity" and node.inputs[0]:
        node = node.inputs[0].producer()
    if not node or node.op_type != "ADD" or node.inputs[0] is not x or not _is_narrowed(x):
        return None
    steps = set(integers(node.inputs[1]) or ())
    return steps.pop() if len(steps) == 1 else None


def _dtype(value: ir.Value) -> DType:
    assert value.dtype is not None
    return as_dtype(int(value.dtype))


def _is_narrowed(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64 and ELEMENT_KEY not in value.meta


def _range(value: ir.Value) -> _Bounds:
    dtype = _dtype(value)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else _UNKNOWN


def _fits(bounds: _Bounds) -> bool:
    return _INT32[0] <= bounds[0] and bounds[1] <= _INT32[1]


def _hull(bounds: Iterable[_Bounds]) -> _Bounds:
    lows, highs = zip(*bounds, strict=True)
    return min(lows), max(highs)
