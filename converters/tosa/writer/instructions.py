"""TOSA's operators as nodes of the middle graph, and the tables of rewrites that make them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.decompositions.steps import reshaped
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Pattern
from onnx_ferry.graphs.types.tensor_type import TensorType, as_dtype
from onnx_ferry.graphs.value import Operand, Value

DOMAIN: Final = "tosa"
ELEMENT_KEY: Final = "tosa.element"
"""In a value's `meta`: SHAPE or INT48, which are both held in int64."""
OBSTACLE_KEY: Final = "tosa.obstacle"
"""In a node's `meta`: why it could not be lowered."""

_RuleT = TypeVar("_RuleT", bound=Callable[..., Replacement])


class Lowerings(Rewrites):
    """Rewrites whose refusals stay on their nodes, so that one message can list them all."""

    def add(self, *patterns: Pattern | str, shared: bool = False) -> Callable[[_RuleT], _RuleT]:
        register = super().add(*patterns, shared=shared)

        def decorate(rule: _RuleT) -> _RuleT:
            @functools.wraps(rule)
            def attempt(node: Node, **captured: Any) -> Replacement:
                if OBSTACLE_KEY in node.ir.meta:
                    return None
                try:
                    return rule(node, **captured)
                except FerryError as error:
                    node.ir.meta[OBSTACLE_KEY] = f"{node.op_type}: {error}"
                    return None

            register(attempt)
            return rule

        return decorate


def tosa(
    name: str,
    x: Value,
    *others: Operand,
    shape: Sequence[int] | None = None,
    dtype: npt.DTypeLike | None = None,
    **attributes: Any,
) -> Value:
    """Add one of TOSA's operators. Its result is like `x`, but for what is stated."""
    builder = x.builder
    inputs = [builder.use(builder.value(item)) for item in (x, *others)]
    result = TensorType(
        x.dtype if dtype is None else as_dtype(dtype),
        x.static_shape if shape is None else tuple(map(int, shape)),
    )
    return builder.append(ir.node(name, inputs, attributes, domain=DOMAIN), [result])[0]


def elementwise(name: str, *operands: Value, extra: Sequence[Operand] = (), **named: Any) -> Value:
    """TOSA broadcasts only between equal ranks."""
    shape = np.broadcast_shapes(*(x.static_shape for x in operands))
    first, *others = (with_rank(x, len(shape)) for x in operands)
    return tosa(name, first, *others, *extra, shape=shape, **named)


def with_rank(x: Value, rank: int) -> Value:
    return reshaped(x, (1,) * (rank - x.ndim) + x.static_shape)


def shape_operand(builder: Builder, numbers: npt.ArrayLike) -> Value:
    return marked(builder.constant(np.array(numbers, np.int64).ravel()), "SHAPE")


def marked(x: Value, element: str) -> Value:
    x.ir.meta[ELEMENT_KEY] = element
    return x


def is_int48(x: Value) -> bool:
    return x.ir.meta.get(ELEMENT_KEY) == "INT48"


def made_by(x: Value, *names: str) -> list[Value]:
    """The operands that `x` is made of, if one of these TOSA operators makes it."""
    node = x.ir.producer()
    if node is None or node.domain != DOMAIN or node.op_type not in names:
        return []
    return [x.builder.lookup(item) for item in node.inputs if item is not None]


def nan_mode(node: Node) -> str:
    return "IGNORE" if node.attributes.get("nan") in ("ignore", "first") else "PROPAGATE"
