"""How far a model may grow where a number in it, such as a length, is spelled out."""

from typing import Final

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

MAX_NODES: Final = 2**16
ENTRIES_PER_NODE: Final = 2**8
"""So many numbers in a constant count as one node."""
_KEY: Final = "onnx_ferry.growth"


def spend(x: Value, what: str, *, nodes: int = 0, entries: int = 0) -> None:
    """Take from the allowance of the model of `x`, before anything is built."""
    meta = x.builder.graph.meta
    total = meta.get(_KEY, 0) + nodes + entries // ENTRIES_PER_NODE
    if total > MAX_NODES:
        cost = f"about {nodes} nodes" if nodes else f"a table of {entries} numbers"
        raise FerryError(
            f"its {what} would take {cost}, and a model may grow by at most "
            f"{MAX_NODES} nodes or {MAX_NODES * ENTRIES_PER_NODE} numbers in all; "
            f"with the nodes before it, that makes {total}"
        )
    meta[_KEY] = total


def unrolled(x: Value, count: int, what: str, *, nodes: int) -> range:
    """The trips of a loop that adds about so many `nodes` on each."""
    spend(x, f"{count} {what}", nodes=max(count - 1, 0) * nodes)
    return range(count)
