"""Flex operators: each holds a TensorFlow node, and gives TensorFlow's answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from flatbuffers import flexbuffers

from onnx_ferry.converters.compounds import Compound
from onnx_ferry.converters.rules import Context, Lowering, Rule, RuleTable
from onnx_ferry.converters.source import Obstacle, SourceGraph
from onnx_ferry.converters.tensorflow import fields, own_meanings, rules
from onnx_ferry.converters.tensorflow.element_types import INT64
from onnx_ferry.converters.tensorflow.node_bytes import attributes_of
from onnx_ferry.converters.tflite.schema import Options
from onnx_ferry.converters.tflite.tensors import Tensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

PREFIX: Final = "Flex"


class _Unconverted(Compound):
    """Stands in the way only if a node reads it, as none does a normalization's scratch space."""

    description = "an output of a Flex operator that is not converted"


def read_options(op: str, data: bytes) -> Options:
    """The options are a FlexBuffer of two strings: the operator's name and the NodeDef."""
    try:
        node_def = bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes)
    except Exception:  # The library verifies nothing, so damage can raise anything.
        raise FerryError("its options are damaged") from None
    attributes = fields.attributes(op.removeprefix(PREFIX), attributes_of(node_def))
    foreign = [x for x in attributes.values() if isinstance(x, fields.ForeignType)]
    return attributes | {"as_tensorflow": True}, [f"TensorFlow's type {x}" for x in foreign[:1]]


def misplaced_lists(graph: SourceGraph) -> Iterator[Obstacle]:
    """A variant tensor, which has no element type, is a list. Only some operators know those."""
    for node in graph.all_nodes():
        if not node.op.startswith((PREFIX, "IF", "WHILE")):
            for tensor in (graph.tensor(key or "") for key in (*node.inputs, *node.outputs)):
                if isinstance(tensor, Tensor) and tensor.is_variant:
                    yield Obstacle(f"{node}: can't take the variant {tensor.name!r}", node.outputs)


def _in_flex(op: str, rule: Rule) -> Lowering:
    def lowering(context: Context, *inputs: Value) -> Sequence[Value]:
        results = rule(replace(context, node=replace(context.node, op=op)), inputs)
        declared = [context.graph.tensor(key).dtype for key in context.node.outputs]
        # Rules give positions as int32, which is all that TensorFlow.js has.
        widened = [
            y.astype(INT64) if y.is_tensor and (y.dtype.name, name) == ("int32", "int64") else y
            for y, name in zip(results, map(str, declared), strict=False)
        ]
        return [*widened, *[_Unconverted(context.builder)] * (len(declared) - len(widened))]

    return lowering


RULES = RuleTable(
    {PREFIX + op: _in_flex(op, x) for op, x in RuleTable(rules.RULES, own_meanings.RULES).items()}
)
