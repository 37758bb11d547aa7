"""TOSA's operators as nodes of the middle graph, and the tables of rewrites that make them."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.decompositions.steps import reshaped
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import OBSTACLE_KEY as OBSTACLE_KEY
from onnx_ferry.graphs.rewriting.lowerings import Lowerings as Lowerings
from onnx_ferry.graphs.rewriting.targets import RangeError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import DType, TensorType, as_dtype
from onnx_ferry.graphs.value import Operand, Value

DOMAIN: Final = "tosa"
ELEMENT_KEY: Final = "tosa.element"
"""In a value's `meta`: SHAPE or INT48, which are both held in int64."""
INT32: Final = Range(-(2**31), 2**31 - 1)
INT48: Final = Range(-(2**47), 2**47 - 1)


def require_int32(numbers: Range) -> None:
    if numbers not in INT32:
        raise RangeError("TOSA has no int64 or uint32, and the numbers here may not fit int32")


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


def low_bits(word: Value, dtype: DType) -> Value:
    """The int32 `word` as all that is kept of an integer. A Cast would claim that it is small."""
    return tosa("CAST", word, dtype=dtype) if dtype == np.int64 else word.astype(dtype)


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
