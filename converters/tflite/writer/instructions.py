"""TensorFlow Lite's builtin operators as nodes of the middle graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Self

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Operand, Value

DOMAIN: Final = "tflite"
OPTIONS_KEY: Final = "tflite.options"
"""In a node's `meta`, as the reader gives them to a rule."""
ELEMENT_KEY: Final = "tflite.element"
"""In a value's `meta`: a type that is narrower than the byte in which we hold it."""
STORED_SHAPE_KEY: Final = "tflite.stored_shape"
"""In a value's `meta`: the sizes that it starts with, where the source says."""
MOST_AXES: Final = 4
"""That delegates and TensorFlow Lite Micro take."""
INT32: Final = np.dtype(np.int32)


def builtins(
    builder: Builder,
    name: str,
    inputs: Sequence[Operand | None],
    types: Sequence[TensorType],
    options: Mapping[str, Any] = {},
    bodies: Mapping[str, ir.Graph] = {},
) -> tuple[Value, ...]:
    """Add an operator with results of these types."""
    used = [None if x is None else builder.use(builder.value(x)) for x in inputs]
    node = ir.node(name, used, bodies, domain=DOMAIN, num_outputs=len(types))
    node.meta[OPTIONS_KEY] = options
    return builder.append(node, types)


def builtin(name: str, *inputs: Operand, result: TensorType | None = None, **options: Any) -> Value:
    """Add an operator with one result, by default of the type of its first value."""
    x = next(x for x in inputs if isinstance(x, Value))
    return builtins(x.builder, name, inputs, [result or x.type], options)[0]


@dataclass(frozen=True)
class Instruction:
    """One that is in the graph already."""

    name: str
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    options: Mapping[str, Any]

    @classmethod
    def giving(cls, y: Value, *names: str) -> Self | None:
        """The one that gives `y`, if it has one of these `names`. Without names, any."""
        node = None if y.constant is not None else y.ir.producer()
        if node is None or node.domain != DOMAIN or node.op_type not in (names or [node.op_type]):
            return None
        inputs, outputs = (
            [y.builder.lookup(x) for x in side if x is not None]
            for side in (node.inputs, node.outputs)
        )
        return cls(node.op_type, inputs, outputs, node.meta[OPTIONS_KEY])

    @classmethod
    def giving_only(cls, y: Value, *names: str) -> Self | None:
        """Likewise, if `y` has one reader, into which it can therefore merge."""
        found = cls.giving(y, *names)
        return found if found and len(y.ir.uses()) == 1 and not y.ir.is_graph_output() else None

    @property
    def activation(self) -> str:
        return str(self.options.get("activation", "none"))

    def again(self, *inputs: Operand, **changes: Any) -> Value:
        return builtin(
            self.name, *inputs, result=self.outputs[0].type, **{**self.options, **changes}
        )


def int32s(*numbers: int) -> np.typing.NDArray[np.int32]:
    return np.array(numbers, INT32)
