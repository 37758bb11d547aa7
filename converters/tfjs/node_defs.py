"""The nodes of a GraphDef or of a function in its library, and how they refer to each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from onnx_ferry.converters.limits import check_output_count
from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.tensorflow.fields import Json, expect, field, items, whole_number
from onnx_ferry.errors import FerryError, located

_LATER_OUTPUTS: Final = by_name(
    {
        "ListDiff Unique UniqueV2": "idx",
        "MaxPoolWithArgmax": "argmax",
        "NonMaxSuppressionV4": "valid_outputs",
        "NonMaxSuppressionV5": "selected_scores valid_outputs",
        "SparseFillEmptyRows": "output_values empty_row_indicator reverse_index_map",
        "SparseReshape": "output_shape",
        "Switch": "output_true",
        "TensorArrayV3": "flow",
        "TopKV2": "indices",
        "Merge": "value_index",
        "TensorArrayConcatV3 TensorListConcat TensorListConcatV2": "lengths",
        "TensorListPopBack": "tensor",
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": "batch_mean batch_variance",
    }
)
"""In a function, `node:indices:0` counts from the output of that name."""


class Output(NamedTuple):
    """One of a node's outputs, which the file calls `node` or `node:number`."""

    node: str
    number: int = 0

    @classmethod
    def parse(cls, reference: str, ops: Mapping[str, str] | None = None) -> "Output":
        """`ops` has each node's operator, for the names of outputs."""
        node, *rest = reference.split(":")
        with located(repr(reference)):
            number = whole_number(rest[-1]) if rest else 0
            if number < 0:
                raise FerryError("a node's outputs are numbered from 0")
            if ops and len(rest) == 2:
                later = _LATER_OUTPUTS.get(ops.get(node, ""), "").split()
                number += later.index(rest[0]) + 1 if rest[0] in later else 0
            check_output_count(number + 1)
        return cls(node, number)

    def __str__(self) -> str:
        return f"{self.node}:{self.number}" if self.number else self.node


@dataclass(frozen=True)
class NodeDef:
    name: str
    op: str
    attributes: Json
    """As the file has them."""
    inputs: tuple[Output, ...] = ()
    controls: tuple[str, ...] = ()
    """The nodes that must run first. If one of them doesn't run, this doesn't either."""

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


Nodes: TypeAlias = Mapping[str, NodeDef]


@dataclass(frozen=True)
class Function:
    nodes: Nodes
    """With a placeholder for each parameter."""
    parameters: list[Output]
    results: list[Output]


def read_nodes(listed: Iterable[Json]) -> dict[str, NodeDef]:
    ops: dict[str, str] = {}
    for node in (listed := list(listed)):
        name = field(node, "name", str)
        if not name or not field(node, "op", str):
            raise FerryError(f"each node needs a name and an op, got {node!r:.80}")
        if name in ops:
            raise FerryError(f"two nodes are named {name!r}")
        ops[name] = node["op"]
    return {node["name"]: _node_def(node, ops) for node in listed}


def read_function(function: Json) -> Function:
    signature, returned = field(function, "signature", dict), field(function, "ret", dict)
    parameters, results = (
        [field(argument, "name", str) for argument in items(signature, side, dict)]
        for side in ("inputArg", "outputArg")
    )
    placeholders = [{"name": name, "op": "Placeholder"} for name in parameters]
    nodes = read_nodes([*placeholders, *items(function, "nodeDef", dict)])
    ops = {name: node.op for name, node in nodes.items()}
    references = [expect(returned.get(name), str, f"the result {name!r}") for name in results]
    return Function(
        nodes, [Output(name) for name in parameters], [Output.parse(x, ops) for x in references]
    )


def _node_def(node: Json, ops: Mapping[str, str]) -> NodeDef:
    with located(f"node {node['name']!r}"):
        references = items(node, "input", str)
        return NodeDef(
            node["name"],
            node["op"],
            field(node, "attr", dict),
            tuple(Output.parse(x, ops) for x in references if not x.startswith("^")),
            tuple(x[1:].partition(":")[0] for x in references if x.startswith("^")),
        )
