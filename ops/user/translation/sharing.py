"""Whether the turns of a parallel loop keep apart in the arrays that they share.

Staging the body shows which arrays it writes, and how their indices follow from the loop's. Before
the loop runs, the kernel bounds those indices for each task. Unless the tasks' parts of every
written array follow each other, forwards or backwards, the loop is one task. So nothing ever races.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

from onnx_ferry.ops.compiler.control import break_, loop, when
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.user.translation import arrays, bytecode, indexing, operators
from onnx_ferry.ops.user.translation.objects import Strided, mapped, parts
from onnx_ferry.ops.user.translation.origins import (
    Bounds,
    Origin,
    Outer,
    Span,
    combined,
    origin_of,
    traced,
    varies,
)
from onnx_ferry.ops.user.translation.sequences import Progression

_FACTS: Final = ("dtype", "ndim", "shape", "size")


class Sharing:
    def __init__(self) -> None:
        self._outer: list[Any] = []
        self._uses: dict[Outer, set[tuple[Origin, ...]]] = defaultdict(set)
        """For each array that may change, the origins of each index into it, by axis."""
        self._written: set[Outer] = set()

    def shared(self, x: Any) -> Any:
        """`x`, from outside the loop, as a task has it."""
        return mapped(x, self._shared, Strided)

    def _shared(self, x: Any) -> Any:
        if not isinstance(x, (Value, Strided)):
            return x
        origin = Outer(len(self._outer))
        self._outer.append(x)
        if isinstance(x, Value):
            return traced(x, origin)
        shape = self.shared(x.shape)
        # LLVM can't see into a task's caller, and should know a stride of 1.
        x = replace(x, shape=shape, strides=arrays.c_strides(shape) if x.dense else x.strides)
        if x.writable:
            return replace(x, data=traced(x.data, origin), owner=traced(x.owner, origin))
        return x

    def note(self, callee: Any, arguments: Sequence[Any]) -> None:
        """A call of the library's. A view keeps its array's owner, but has other data."""
        if callee in operators.WRITERS:
            self._written |= {origin_of(x.owner) for x in parts(arguments[0], Strided)} - {None}
        if callee in (len, bytecode.pack) or (callee is getattr and arguments[1] in _FACTS):
            return
        if callee in (operator.getitem, operator.setitem, bytecode.unpack):
            if isinstance(x := arguments[0], Strided) and callee is not bytecode.unpack:
                self._use(x, arguments[1])
                arguments = arguments[1:]
            elif isinstance(x, (tuple, list)):
                arguments = arguments[1:]
        for x in parts((callee, arguments), Strided):
            self._use(x, ...)

    def _use(self, x: Strided, index: Any) -> None:
        def origin(part: Any) -> Origin:
            if isinstance(part, slice) and part.step is None:
                return combined(slice, part.start, part.stop)
            return origin_of(part)

        if array := origin_of(x.data):
            given = indexing.spelled_out(x, index)
            self._uses[array].add(
                tuple(origin(part) for part in given for _ in range(indexing.axis_count(part)))
            )

    def _axes(self, array: Outer) -> list[int]:
        """Those along which each turn has a part of its own."""
        by_axis = zip(*self._uses[array], strict=False)
        return [axis for axis, origins in enumerate(by_axis) if all(map(varies, origins))]

    @property
    def is_tangled(self) -> bool:
        """Whether no run could show that the turns keep apart."""
        return not all(map(self._axes, self._written))

    def is_apart(self, turns: Progression, step: Value) -> Value:
        """Whether tasks of `step` turns keep apart in this run."""
        written = sorted(self._written, key=lambda x: x.number)
        result = variable(False)
        # Bounds on whole tasks cost nothing, but are too loose for `i // n, i % n`.
        for grain in (step, arrays.ONE):
            with when(~result):
                result.set(arrays.every(self._is_ordered(x, turns, grain) for x in written))
        pairs = ((a, b) for a in written for b in self._uses if a != b)
        owners = ([self._outer[x.number].owner for x in pair] for pair in pairs)
        return result & arrays.every(a != b for a, b in owners)

    def _is_ordered(self, array: Outer, turns: Progression, grain: Value) -> Value:
        rises, falls = variable(True), variable(True)
        least, largest = map(variable, i64.limits[::-1])
        for start in loop(0, turns.count, grain):
            last = start if grain is arrays.ONE else minimum(start + grain, turns.count) - 1
            ends = [turns.start + x * turns.step for x in (start, last)]
            bounds = Bounds(self._outer, (minimum(*ends), maximum(*ends)))
            low, high = self._part(array, bounds)
            rises &= bounds.is_sure & (low > largest)
            falls &= bounds.is_sure & (high < least)
            least.set(minimum(least, low))
            largest.set(maximum(largest, high))
            with when(~rises & ~falls):
                break_()
        return rises | falls

    def _part(self, array: Outer, bounds: Bounds) -> Span:
        """The first and last place that is used, counted in C's order along `_axes`."""
        shape, lows, highs = self._outer[array.number].shape, [], []
        for use in sorted(self._uses[array], key=repr):
            first = last = arrays.ZERO
            for axis in self._axes(array):
                (low, high), size = bounds.of(use[axis]), shape[axis]
                bounds.is_sure &= low >= 0
                first = first * size + minimum(low, size)
                last = last * size + maximum(minimum(high, size - 1), 0)
            lows.append(first)
            highs.append(last)
        return minimum(*lows), maximum(*highs)
