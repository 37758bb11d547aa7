"""TensorFlow's converter holds a tensor list in one tensor, and spells `list[i] = item` as

    CONCATENATION(list[:i], item[None], list[i + 1:])

The sizes of those slices change from trip to trip, though the list's never does.
"""

from dataclasses import replace

from onnx_ferry.converters.source import SourceGraph, SourceNode, TensorKey, reachable

_Key = TensorKey | None


def with_list_writes(body: SourceGraph) -> SourceGraph:
    """The body of a loop, with one node for each such write."""
    search = _Search(body)
    nodes = [search.write(node) or node for node in body.nodes]
    operands = {key: node.inputs for node in nodes for key in node.outputs}
    needed = set(reachable([key for _, key in body.outputs], operands.get))
    return replace(body, nodes=[node for node in nodes if not needed.isdisjoint(node.outputs)])


class _Search:
    def __init__(self, graph: SourceGraph) -> None:
        self._graph = graph
        self._producers: dict[_Key, SourceNode] = {
            key: node for node in graph.nodes for key in node.outputs
        }

    def write(self, node: SourceNode) -> SourceNode | None:
        parts = self._operands(next(iter(node.outputs), None), "CONCATENATION", 3)
        if not parts or node.attributes["axis"] or self._with_new_axis(parts[1]) is None:
            return None
        head, tail = (self._operands(key, "SLICE", 3) for key in parts[::2])
        if not (head and tail and head[0] == tail[0]):
            return None
        keys = head[0], parts[1], node.outputs[0]
        is_plain = (
            len({self._graph.tensor(key).quantization for key in keys if key is not None}) == 1
        )
        is_whole = self._numbers(head[1]) == {0} and self._numbers(tail[2]) == {-1}
        index = self._leading(head[2], -1)
        terms = self._operands(self._leading(tail[1], 0), "ADD", 2)
        is_next = any(
            a == index and self._numbers(b) == {1} for a, b in zip(terms, terms[::-1], strict=True)
        )
        if index is None or not (is_plain and is_whole and is_next):
            return None
        inputs = [head[0], parts[1], index]
        return replace(node, op="DYNAMIC_UPDATE_SLICE", inputs=inputs, attributes={"is_item": True})

    def _operands(self, key: _Key, op: str, count: int) -> list[_Key]:
        node = self._producers.get(key)
        if node is None or node.op != op or node.attributes.get("activation", "none") != "none":
            return []
        return list(node.inputs) if len(node.inputs) == count else []

    def _constant(self, key: _Key) -> list[int]:
        data = None if key is None else self._graph.tensor(key).data
        return [] if data is None or data.dtype.kind != "i" else data.ravel().tolist()

    def _numbers(self, key: _Key) -> set[int]:
        return set(self._constant(key))

    def _with_new_axis(self, key: _Key) -> _Key:
        """What it is made of, if that gets a first axis of size 1."""
        for op, first in (("EXPAND_DIMS", 0), ("RESHAPE", 1)):
            if (given := self._operands(key, op, 2)) and self._constant(given[1])[:1] == [first]:
                return given[0]
        return None

    def _leading(self, key: _Key, rest: int) -> _Key:
        """The scalar that a vector starts with, if all its other entries are `rest`."""
        parts = self._operands(key, "CONCATENATION", 2)
        return self._with_new_axis(parts[0] if parts and self._numbers(parts[1]) == {rest} else key)
