"""onnxruntime has no complex numbers, so each complex tensor becomes two real ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.errors import FerryError

_PARTS: Final = ("real", "imag")
_PART_BY_PART: Final = frozenset(
    """
    ADD BROADCAST_TO CONCATENATION EXPAND_DIMS GATHER GATHER_ND PACK PAD RESHAPE REVERSE_V2
    SELECT_V2 SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB TILE TRANSPOSE UNPACK
    """.split()
)
_ON_BOTH_PARTS: Final = frozenset({"CAST", "COMPLEX_ABS", "IMAG", "MUL", "REAL", "RFFT2D", "SHAPE"})


def in_parts(graph: SourceGraph) -> SourceGraph:
    """A complex input or output `z` becomes `z_real` and `z_imag`."""
    tensors = dict(graph.tensors)
    parts: dict[TensorKey | None, list[TensorKey]] = {}
    for key, tensor in graph.tensors.items():
        if tensor.dtype is not None and tensor.dtype.kind == "c":
            parts[key] = [f"{key} {part}" for part in _PARTS]
            tensors |= {new: _part(tensor, x) for new, x in zip(parts[key], _PARTS, strict=True)}
    if not parts:
        return graph

    def split(node: SourceNode) -> Iterator[SourceNode]:
        if parts.keys().isdisjoint([*node.inputs, *node.outputs]):
            yield node.with_attributes(**{role: rewritten(x) for role, x in node.bodies.items()})
        elif node.op in _PART_BY_PART:
            for index in (0, 1):
                inputs = [parts[key][index] if key in parts else key for key in node.inputs]
                outputs = [parts[key][index] if key in parts else key for key in node.outputs]
                yield replace(node, inputs=inputs, outputs=outputs)
        elif node.op in _ON_BOTH_PARTS:
            inputs = [x for key in node.inputs for x in parts.get(key, [key])]
            outputs = [x for key in node.outputs for x in parts.get(key, [key])]
            yield replace(node, inputs=inputs, outputs=outputs)
        else:
            raise FerryError(f"{node}: is not converted for complex numbers")

    def ports(given: Sequence[tuple[str, TensorKey]]) -> Iterator[tuple[str, TensorKey]]:
        for name, key in given:
            names = [f"{name}_{part}" for part in _PARTS]
            yield from zip(names, parts[key], strict=True) if key in parts else [(name, key)]

    def rewritten(body: SourceGraph) -> SourceGraph:
        nodes = [new for node in body.nodes for new in split(node)]
        known = {**body.tensors, **tensors}
        return SourceGraph(body.name, [*ports(body.inputs)], [*ports(body.outputs)], nodes, known)

    return rewritten(graph)


def _part(tensor: SourceTensor, part: str) -> SourceTensor:
    data = None if tensor.data is None else getattr(tensor.data, part)
    dtype = np.zeros(0, tensor.dtype).real.dtype
    return replace(tensor, name=f"{tensor.name}_{part}", dtype=dtype, data=data)
