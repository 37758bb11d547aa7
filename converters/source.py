"""A source model as every reader delivers it, whatever its file format."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, DType, Shape

TensorKey: TypeAlias = str | int | tuple[str, int]
"""How the file refers to a tensor: by name, by number, or as a numbered output of a node."""
_T = TypeVar("_T")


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
    variable: str | None = None
    """The name under which a variable keeps its value from run to run."""
    stored_shape: tuple[int, ...] = ()
    """With a number for each free size too, if the file has those."""
    quantization: Quantization | None = None
    replaced_shape: Shape | None = None
    """What the file declares of an input to which the caller gave a shape."""

    @property
    def required_quantization(self) -> Quantization:
        if self.quantization is None:
            raise FerryError(f"the tensor {self.name!r} must be quantized")
        return self.quantization


@dataclass(frozen=True)
class SourceNode:
    op: str
    name: str
    inputs: Sequence[TensorKey | None]
    """None stands for an optional input that is left out."""
    outputs: Sequence[TensorKey]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, and a `SourceGraph` for each body of a control-flow operator."""

    @property
    def bodies(self) -> dict[str, "SourceGraph"]:
        return {role: x for role, x in self.attributes.items() if isinstance(x, SourceGraph)}

    def with_attributes(self, **changed: Any) -> "SourceNode":
        return replace(self, attributes={**self.attributes, **changed})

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

    def tensor(self, key: TensorKey) -> SourceTensor:
        """What is declared of a tensor, which may be nothing."""
        return self.tensors.get(key) or SourceTensor(str(key))

    def named_tensors(self) -> dict[str, TensorKey]:
        """Inputs, outputs and what nodes compute. A port keeps a name that a tensor has too."""
        computed = {self.tensor(key).name: key for node in self.nodes for key in node.outputs}
        return computed | dict(self.inputs) | dict(self.outputs)

    def all_nodes(self) -> Iterator[SourceNode]:
        """The nodes of this graph and of every body inside it."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.all_nodes()


@dataclass(frozen=True)
class Obstacle:
    """Something that a reader met and that can't be converted."""

    reason: str
    tensors: Collection[TensorKey] = ()
    """A model that is cut short of all these is rid of it. With none, it concerns the whole."""


@dataclass(frozen=True)
class SourceModel:
    version: str
    """The format's version, as the file states it."""
    graph: SourceGraph
    obstacles: Sequence[Obstacle] = ()
    """Operators without a rule are not among them."""
    weight_files: Sequence[Path] = ()
    """The other files that were read."""
    signatures: Mapping[str, Callable[[], "SourceModel"]] = field(default_factory=dict)
    """What reads each of the file's entry points, by name."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What the file says of the whole model, by subject."""
    notes: Mapping[TensorKey, Mapping[str, str]] = field(default_factory=dict)
    """What it says of its inputs and outputs."""

    def port_notes(self) -> dict[str, Mapping[str, str]]:
        ports = (*self.graph.inputs, *self.graph.outputs)
        return {name: self.notes[key] for name, key in ports if self.notes.get(key)}

    def pruned(self, *, keep_inputs: bool = False) -> Self:
        """With only the nodes, inputs and obstacles that lie on the way to the outputs."""
        graph = self.graph
        operands = {key: node.inputs for node in graph.nodes for key in node.outputs}
        needed = set(reachable([key for _, key in graph.outputs], operands.get))
        inputs = [(name, key) for name, key in graph.inputs if keep_inputs or key in needed]
        nodes = [node for node in graph.nodes if not needed.isdisjoint(node.outputs)]
        graph = replace(graph, inputs=inputs, nodes=nodes)
        used = needed.union(*([*node.inputs, *node.outputs] for node in graph.all_nodes()))
        obstacles = [x for x in self.obstacles if not x.tensors or not used.isdisjoint(x.tensors)]
        return replace(self, graph=graph, obstacles=obstacles)


def unhandled_reason(names: Sequence[str]) -> str:
    return f"sets {', '.join(name[:60] for name in names[:8])}, which is not converted"


def unhandled(node: SourceNode, names: Sequence[str]) -> list[Obstacle]:
    """For the fields or options of a node that may change its result, but that no rule reads."""
    return [Obstacle(f"{node}: {unhandled_reason(names)}", node.outputs)] if names else []


def reachable(
    starts: Iterable[_T | None], following: Callable[[_T], Iterable[_T | None] | None]
) -> Iterator[_T]:
    """`starts`, and every tensor or node to which `following` leads from them, each once."""
    found: set[_T] = set()
    pending = list(starts)
    while pending:
        if (item := pending.pop()) is not None and item not in found:
            found.add(item)
            pending += following(item) or ()
            yield item
