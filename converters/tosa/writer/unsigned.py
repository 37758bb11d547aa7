"""TOSA computes only with signed integers, so an unsigned tensor is moved down by half its range.

Each node is wrapped in a move down and a move up. Those between neighbours cancel, which leaves
one RESCALE at each port, where the signed type holds the unsigned bits.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import quantization
from onnx_ferry.converters.tosa.quantization import halves_swapped
from onnx_ferry.converters.tosa.writer import multipliers
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, made_by
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import DType, element_code
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import Rescale

ARRANGE = Lowerings()

OFFSETS: Final[dict[DType, int]] = {np.dtype(np.uint8): 2**7, np.dtype(np.uint16): 2**15}
_UNSIGNED: Final = (*OFFSETS, np.dtype(np.uint32))
_TIMES_ONE: Final = np.array([2**30], np.int32), np.array([30])
_ORDERING: Final = """
    ArgMax ArgMin Clip Greater GreaterOrEqual IntegerAveragePool IntegerConv IntegerConvTranspose
    IntegerMatMul IntegerMaxPool Less LessOrEqual Max MaxPool Min ReduceMax ReduceMin TopK
""".split()
"""Their results move with their operands, or not at all."""
_MOVING: Final = """
    Concat DepthToSpace Expand Flatten Gather Pad Reshape Resize Slice SpaceToDepth Split Squeeze
    Tile Transpose Unsqueeze Where
""".split()
"""They take either, so they stay with their operands."""


def signed(x: Value) -> Value:
    """`x` less half its range if it is unsigned, and otherwise `x`."""
    if x.dtype not in _UNSIGNED:
        return x
    origin = _moved_from(x)
    return origin[0] if origin else _moved(x, np.dtype(f"i{x.dtype.itemsize}"))


def widened(x: Value) -> Value:
    """uint8 or uint16 as int32. The move back up is a zero point."""
    return quantization.rescale(signed(x), 1, 0, input_zero_point=-OFFSETS[x.dtype])


def _moved_from(x: Value) -> list[Value]:
    return made_by(x, "RESCALE")[:1] if x.dtype in OFFSETS else []


def _moved(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    half = 2 ** (8 * dtype.itemsize - 1)
    if x.constant is not None:
        return x.builder.constant(x.constant.astype(dtype) ^ np.array(half).astype(dtype))
    if dtype.itemsize == 4:  # RESCALE has no uint32.
        return x.builder.op.BitwiseXor(x.astype(np.uint32), half).astype(dtype)
    before, after = (0, half) if dtype in OFFSETS else (half, 0)
    return multipliers.rescale(x, *_TIMES_ONE, before, dtype, after)


@ARRANGE.add(*_ORDERING, *_MOVING)
def on_signed(node: Node) -> Sequence[Value] | None:
    inputs, unsigned = node.inputs, [x for x in node.operands if x.dtype in _UNSIGNED]
    if not unsigned or (node.op_type in _MOVING and not any(map(_moved_from, unsigned))):
        return None
    if node.op_type == "Pad" and len(unsigned) == 1:  # The zero that it fills with moves too.
        inputs[2:3] = [node.builder.constant(np.zeros((), unsigned[0].dtype))]
    results = node.again(*(None if x is None else signed(x) for x in inputs))
    return [_moved(y, old.dtype) for y, old in zip(results, node.outputs, strict=True)]


@ARRANGE.add("Cast")
def widen(node: Node, x: Value) -> Value | None:
    """Early, so that the rules for signed bytes find them."""
    return widened(x) if node.output.dtype == np.int32 and x.dtype == np.uint8 else None


@ARRANGE.add("Rescale")
def rescale(node: Node, x: Value, *vectors: Value) -> Value | None:
    operator, dtype = node.operator, node.output.dtype
    assert isinstance(operator, Rescale)
    before, after = OFFSETS.get(x.dtype, 0), OFFSETS.get(dtype, 0)
    if not before and not after:
        return None
    (y,) = node.again(
        signed(x),
        *vectors,
        input_zero_point=operator.input_zero_point - before,
        output_zero_point=operator.output_zero_point - after,
        output_type=element_code(np.dtype(f"i{dtype.itemsize}")),
        min=operator.bounds[0] - after,
        max=operator.bounds[1] - after,
    )
    return _moved(y, dtype)


@ARRANGE.add("TableLookup")
def table(node: Node, entries: Value, x: Value) -> Value | None:
    if x.dtype not in OFFSETS and entries.dtype not in OFFSETS:
        return None
    if x.dtype in OFFSETS:
        entries = halves_swapped(entries)
    return _moved(node.again(signed(entries), signed(x))[0], entries.dtype)
