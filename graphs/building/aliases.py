"""What `x += y` would also change, in a function that runs on arrays as well as on graph values.

There it writes into memory that other names and views share. Here it only makes a new value, so
the two agree as long as none of the others is read again.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_ferry.errors import FerryError

if TYPE_CHECKING:
    from onnx_ferry.graphs.value import Value


class Aliases:
    def __init__(self) -> None:
        self._sharing: dict[ir.Value, set[ir.Value]] = {}
        self._overwritten: dict[ir.Value, set[ir.Node]] = {}
        """With the nodes that had read each by then."""

    def note_views(self, views: Iterable[Value]) -> None:
        memory = {alias for x in views for alias in self._of(x)}
        self._sharing |= dict.fromkeys(memory, memory)

    def note_update(self, target: Value) -> None:
        for x in self._of(target):
            self._overwritten.setdefault(x, {*x.consumers()})

    def _of(self, x: Value) -> set[ir.Value]:
        """NumPy's scalars are copies, and never change."""
        return set() if x.type.shape == () else self._sharing.get(x.ir, {x.ir})

    def check(self, results: Iterable[Value]) -> None:
        returned = {y.ir for y in results}
        for x, earlier in self._overwritten.items():
            later = {node.op_type for node in {*x.consumers()} - earlier}
            if x in returned or later - {"Shape", "Size"}:
                raise FerryError(
                    "an update such as `x += y` may also change another name or view of that "
                    "array, and a graph value can't change; write `x = x + y`"
                )
