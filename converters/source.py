"""A source model as every reader delivers it, whatever its file format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from onnx_ferry.graphs.types.tensor_type import Array, DType, Shape

TensorKey: TypeAlias = str | int | tuple[str, int]
"""How the file refers to a tensor: by name, by number, or as a numbered output of a node."""


@dataclass(frozen=True)
class SourceTensor:
    """What the file declares of a tensor. Dialects subclass it for what only they have."""

    name: str
    dtype: DType | None = None
    shape: Shape | None = None
    data: Array | None = None
    """A constant's contents; a read-only array is used without a copy."""
    default: Array | None = None
    """What an input holds when the caller doesn't feed it."""


@dataclass(frozen=True)
class SourceNode:
    op: str
    name: str
    inputs: Sequence[TensorKey | None]
    """None stands for an optional input that is left out."""
    outputs: Sequence[TensorKey]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, and a `SourceGraph` for each body of a control-flow operator."""

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


@dataclass(frozen=True)
class SourceGraph:
    """Nodes in any order. Only inputs and constants need an entry in `tensors`."""

    name: str
    inputs: Sequence[tuple[str, TensorKey]]
    """Each input's name in the converted model, and its tensor; likewise `outputs`."""
    outputs: Sequence[tuple[str, TensorKey]]
    nodes: Sequence[SourceNode]
    tensors: Mapping[TensorKey, SourceTensor]

    @cached_property
    def readers(self) -> Mapping[TensorKey | None, Sequence[SourceNode]]:
        """The nodes that read each tensor, if any does."""
        readers: dict[TensorKey | None, list[SourceNode]] = {}
        for node in self.nodes:
            for key in node.inputs:
                readers.setdefault(key, []).append(node)
        return readers

    def all_nodes(self) -> Iterator[SourceNode]:
        """The nodes of this graph and of every body inside it."""
        for node in self.nodes:
            yield node
            for value in node.attributes.values():
                if isinstance(value, SourceGraph):
                    yield from value.all_nodes()


@dataclass(frozen=True)
class SourceModel:
    version: str
    """The format's version, as the file states it."""
    graph: SourceGraph
    obstacles: Sequence[str] = ()
    """What the reader met that can't be converted, apart from operators without a rule."""
    weight_files: Sequence[Path] = ()
    """The other files that were read."""
