"""Reading a tensor where its elements lie, before the nodes that only pick, move or scale them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Dim, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.kernels.fused_layouts import TABLE
from onnx_ferry.ops.kernels.transformers.layouts import ANY_SIZE
from onnx_ferry.targets.native.elementwise import is_readable
from onnx_ferry.targets.native.kernels import is_left

_MOST_NODES: Final = 12
_LEAST_FACTOR: Final = 2.0**-8


@dataclass(frozen=True)
class Axis:
    """It moves `step` along an axis of the source, after every `repeats` of its own entries."""

    size: Dim
    source: int = 0
    step: int = 0
    repeats: int = 1


@dataclass(frozen=True)
class View:
    source: Value
    axes: Sequence[Axis]
    starts: Sequence[int]
    """Along each axis of the source."""
    factor: float = 1
    nodes: Sequence[Node] = ()
    conversions: Sequence[Node] = ()
    """What has yet to be applied to the source, in place of the view."""

    @staticmethod
    def whole(x: Value) -> "View":
        return View(x, [Axis(size, axis, 1) for axis, size in enumerate(x.shape)], [0] * x.ndim)

    @staticmethod
    def table(x: Value) -> "View":
        return View(x, [], [0] * x.ndim)

    def converted(self) -> "View":
        return replace(
            self, source=reduce(converted, self.conversions, self.source), conversions=()
        )

    def is_contiguous(self, axis: int) -> bool:
        own = self.axes[axis]
        return (own.source, own.step, own.repeats) == (self.source.ndim - 1, 1, 1)

    def parameters(self, rank: int) -> list[int]:
        """A `VIEW`, and the records that follow it."""
        words = [self.source.dtype.itemsize if self.axes else TABLE, self.source.ndim]
        for size, start in zip(self.source.shape, self.starts, strict=True):
            words += _stated(size), start
        for x in (*[Axis(1)] * (rank - len(self.axes)), *self.axes):
            words += x.source, x.step, _stated(x.size), x.repeats
        return words


def _stated(size: Dim) -> int:
    return size if isinstance(size, int) else ANY_SIZE


def view_of(scope: Scope, value: Value, suits: Callable[[View], bool]) -> View:
    """The one from furthest back that `suits`; failing all, the value itself."""
    chain: list[tuple[Node, Value, Value]] = []
    x = value
    while len(chain) < _MOST_NODES and (node := scope.producer(x)) and not is_left(node):
        if node.op_type not in _RULES or not node.is_typed:
            break
        before = scaling[0] if (scaling := scaling_of(node)) else data_of(node)
        if not is_readable(before) or None in before.shape or 0 in before.shape:
            break
        chain.insert(0, (node, before, x))
        x = before
    for first, (_, source, _) in enumerate(chain):
        view: View | None = View.whole(source)
        for node, _, y in chain[first:]:
            view = view and _RULES[node.op_type](node, view, y)
            if view and node not in view.conversions:
                view = replace(view, nodes=[*view.nodes, node])
        if view and [x.size for x in view.axes] == [*value.shape] and suits(view):
            return view
    return View.whole(value)


def scaling_of(node: Node) -> tuple[Value, float] | None:
    """What it makes somewhat smaller. No overflow can come of doing that at another place."""
    if node.op_type not in ("Div", "Mul") or is_left(node) or node.output.dtype != np.float32:
        return None
    a, b = node.operands
    x, other = (b, a) if node.op_type == "Mul" and a.constant is not None else (a, b)
    if not (number := node.number(other)):
        return None
    factor = number if node.op_type == "Mul" else 1 / number
    return (x, factor) if _LEAST_FACTOR <= factor <= 1 else None


def data_of(node: Node) -> Value:
    return node.operands[node.op_type == "TableLookup"]


def is_conversion(node: Node) -> bool:
    """Whether it quantizes, dequantizes or looks up each element alike, in whatever shape."""
    if node.op_type in ("DequantizeLinear", "QuantizeLinear"):
        return node.is_typed and all(x.type.size == 1 for x in node.operands[1:])
    return node.op_type == "TableLookup"


def converted(x: Value, node: Node) -> Value:
    """What `node` makes of other data."""
    return node.again(*(x if item is data_of(node) else item for item in node.inputs))[0]


def _converted(node: Node, view: View, y: Value) -> View | None:
    """Unless that would convert more of the source than is read."""
    is_whole = all(x.op_type in (*RESHAPES, "Transpose") for x in view.nodes)
    fits = is_whole and is_conversion(node) and view.factor == 1
    return replace(view, conversions=[*view.conversions, node]) if fits else None


def _scaled(node: Node, view: View, y: Value) -> View | None:
    return (scaling := scaling_of(node)) and replace(view, factor=view.factor * scaling[1])


def _transposed(node: Node, view: View, y: Value) -> View | None:
    perm = permutation_of(node.ir)
    return None if perm is None else replace(view, axes=[view.axes[axis] for axis in perm])


def _reshaped(node: Node, view: View, y: Value) -> View | None:
    """Fixed axes may be split, and one may be joined to its repetitions."""
    old, axes = [x for x in view.axes if x.size != 1], []
    for size in y.shape:
        if size == 1:
            axes.append(Axis(1))
        elif not old:
            return None
        elif (x := old.pop(0)).size == size:
            axes.append(x)
        elif not (isinstance(size, int) and isinstance(x.size, int) and size and x.repeats == 1):
            return None
        elif x.size % size == 0:
            axes.append(replace(x, size=size, step=x.step * (x.size // size)))
            old.insert(0, replace(x, size=x.size // size))
        elif old and not old[0].step and not size % x.size and old.pop(0).size == size // x.size:
            axes.append(replace(x, size=size, repeats=size // x.size))
        else:
            return None
    return None if old else replace(view, axes=axes)


def _expanded(node: Node, view: View, y: Value) -> View | None:
    axes = []
    for x, size in zip([*[Axis(1)] * (y.ndim - len(view.axes)), *view.axes], y.shape, strict=True):
        if x.size != size and not (x.size == 1 and isinstance(size, int)):
            return None
        axes.append(x if x.size == size else Axis(size))
    return replace(view, axes=axes)


def _cut(view: View, axis: int, start: int, size: Dim) -> View | None:
    axes, starts, x = [*view.axes], [*view.starts], view.axes[axis]
    if not (isinstance(x.size, int) and isinstance(size, int) and x.repeats == 1 and starts):
        return None
    start += x.size * (start < 0)
    starts[x.source] += start * x.step
    axes[axis] = replace(x, size=size)
    return replace(view, axes=axes, starts=starts) if 0 <= start <= x.size - size else None


def _sliced(node: Node, view: View, y: Value) -> View | None:
    starts, axes, steps = map(node.constant, (1, 3, 4))
    if starts is None or axes is None or axes.size != 1:
        return None
    if node.input(4) is not None and (steps is None or steps.item() != 1):
        return None
    return _cut(view, axes.item(), starts.item(), y.shape[axes.item()])


def _split(node: Node, view: View, y: Value) -> View | None:
    axis, index = node.attributes["axis"], y.ir.index()
    sizes = static([part.shape[axis] for part in node.outputs])
    return None if sizes is None else _cut(view, axis, sum(sizes[:index]), y.shape[axis])


def _gathered(node: Node, view: View, y: Value) -> View | None:
    index, axis = node.constant(1), node.attributes["axis"]
    cut = None if index is None or index.size != 1 else _cut(view, axis, index.item(), 1)
    return cut and _reshaped(node, cut, y)


_RULES: Final[dict[str | None, Callable[[Node, View, Value], View | None]]] = {
    **dict.fromkeys(RESHAPES, _reshaped),
    **dict.fromkeys(("Div", "Mul"), _scaled),
    **dict.fromkeys(("Permute", "Transpose"), _transposed),
    **dict.fromkeys(("DequantizeLinear", "TableLookup"), _converted),
    "Expand": _expanded,
    "Gather": _gathered,
    "Slice": _sliced,
    "Split": _split,
}
