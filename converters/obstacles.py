"""One refusal that lists all that keeps a graph from a target, with only advice that works."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final, TypeVar

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.source import reachable
from onnx_ferry.errors import FerryError, first_of, listed
from onnx_ferry.graphs.rewriting.inspection import (
    bodies_of,
    dependencies,
    layer_name,
    tensor_type_of,
)
from onnx_ferry.graphs.rewriting.lowerings import OBSTACLE_KEY
from onnx_ferry.graphs.rewriting.targets import RangeError
from onnx_ferry.graphs.types.quantization import QUANTIZATION_KEY

_MOST_TRIED_ALONE: Final = 3
_Ranges = Mapping[str, Sequence[float]]
_T = TypeVar("_T")


class ObstaclesError(FerryError):
    ports: Sequence[ir.Value] = ()
    """The inputs whose ranges might cure it."""


def refuse_obstacles(
    graph: ir.Graph, check: Callable[[ir.Node, int], None], of_ports: Sequence[str] = ()
) -> None:
    """`check` raises for a node, at a depth of nesting, that the target can't take."""
    faults = sorted(_faults(graph, check, 0), key=lambda x: isinstance(x[1], RangeError))
    groups: dict[str, list[ir.Node]] = defaultdict(list)
    for node, error in faults:  # Advice on ranges can then follow what it is for.
        groups[str(error)].append(node)
    reasons = [*of_ports, *(f"{_named(nodes)}: {reason}" for reason, nodes in groups.items())]
    if reasons:
        refusal = ObstaclesError(listed(reasons))
        ruled = [(node, error) for node, error in faults if error is node.meta.get(OBSTACLE_KEY)]
        if all(isinstance(error, RangeError) for _, error in ruled):
            refusal.ports = _inputs_behind(graph, [node for node, _ in ruled])
        raise refusal


def _faults(
    graph: ir.Graph, check: Callable[[ir.Node, int], None], depth: int
) -> Iterator[tuple[ir.Node, FerryError]]:
    for node in graph:
        try:
            check(node, depth)
        except FerryError as error:
            yield node, error
        for body in bodies_of(node):
            yield from _faults(body, check, depth + 1)


def _named(nodes: Sequence[ir.Node]) -> str:
    return first_of(list(dict.fromkeys(map(layer_name, nodes))))


def _inputs_behind(graph: ir.Graph, nodes: Sequence[ir.Node]) -> list[ir.Value]:
    def operands(x: ir.Value) -> list[ir.Value]:
        if node := x.producer():
            return dependencies(node)
        return [] if x.graph is graph or x.is_initializer() else list(graph.inputs)  # A body's.

    read = set(reachable((x for node in nodes for x in dependencies(node)), operands))
    return [x for x in graph.inputs if x in read]


def with_range_advice(write: Callable[[_Ranges], _T], stated: _Ranges) -> _T:
    """`write(stated)`. A refusal advises ranges only once narrow ones have been seen to cure it."""
    try:
        return write(stated)
    except ObstaclesError as refusal:
        alone = refusal.ports[:_MOST_TRIED_ALONE] if len(refusal.ports) > 1 else []
        for ports in filter(None, [*([x] for x in alone), refusal.ports]):
            names = [x.name or "" for x in ports]
            tries = zip(*map(_narrow_ranges, ports), strict=True)
            if any(_cures(write, {**stated, **dict(zip(names, x, strict=True))}) for x in tries):
                refusal.args = (f"{refusal}{_advice(names, stated)}",)
                break
        raise


def _narrow_ranges(port: ir.Value) -> list[tuple[int, int]]:
    """Beside what stands for zero, with it and without."""
    dtype, record = tensor_type_of(port).dtype, port.meta.get(QUANTIZATION_KEY)
    zero = 0 if record is None else min(int(record.zero_points[0]), np.iinfo(dtype).max - 1)
    return [(zero, zero + 1), (zero + 1, zero + 2)]


def _cures(write: Callable[[_Ranges], object], ranges: _Ranges) -> bool:
    try:
        write(ranges)
    except FerryError:
        return False
    return True


def _advice(names: Sequence[str], stated: _Ranges) -> str:
    flags = " ".join(f"--range {shlex.quote(f'{name}=LOW,HIGH')}" for name in names)
    which = "a narrower" if all(name in stated for name in names) else "the"
    return (
        f", unless {which} range of {' and '.join(map(repr, names))} rules that out: "
        f"state it as in `{flags}`, or in input_ranges"
    )
