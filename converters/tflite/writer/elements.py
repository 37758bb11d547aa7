"""The element types that each kernel has. Narrower ones are computed in one that holds them."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.targets import types_by_operator, widen
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType, static, type_name
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()

# A kernel may take the scale of a byte into account, so only those that merely move have bytes.
_TYPES: Final = types_by_operator(
    {
        "f4": """AveragePool Ceil Conv ConvTranspose Cos Elu Exp Floor Gelu HardSigmoid HardSwish
            LeakyRelu Log LogSoftmax MaxPool Reciprocal Round Sigmoid Sin Softmax Sqrt Tanh""",
        "f4 i4 i8": """Abs Add ArgMax ArgMin Clip CumSum Div Greater GreaterOrEqual Less LessOrEqual
            MatMul Max Min Mod Mul Neg NonZero Pad PRelu Range ReduceMean ReduceProd ReduceSum Relu
            ScatterElements ScatterND Sub TopK Unique""",
        "? f4 i4 i8": "Concat Equal ReduceMax ReduceMin Tile Where",
        "f4 i1 i4 i8 u1": "DepthToSpace SpaceToDepth",
        "f4 i1 i2 i4 i8 u1": "Split",
        "? f4 i1 i2 i4 i8 u1": """BatchGather Compress Expand Gather GatherElements GatherND Slice
            Transpose""",
    }
)
_STAND_INS: Final = {np.dtype(name): [np.dtype(np.float32)] for name in ("i1", "u1", "i2")}
_TRANSIENT_KEY: Final = "tflite.transient"


@ARRANGE.add(*_TYPES, "Cast")
def nothing(node: Node) -> Sequence[Value] | None:
    """Delegates take no empty tensor."""
    shapes = [static(y.type.shape) for y in node.outputs]
    if not all(shape and 0 in shape for shape in shapes):
        return None
    return [node.builder.constant(np.zeros(y.static_shape, y.dtype)) for y in node.outputs]


@ARRANGE.add(*_TYPES)
def in_a_wider_type(node: Node) -> Sequence[Value] | None:
    has, x = _TYPES[node.ir.op_type], node.operands[node.op_type == "Where"]
    if x.dtype in has or (node.op_type == "NonZero" and x.dtype == np.bool_):
        return None
    results = widen(node, has, _STAND_INS if len(has) == 1 else {}, _cast)
    if results is None:
        raise FerryError(f"TensorFlow Lite has no such operator for {type_name(x.dtype)}")
    for y in results:
        y.ir.meta[_TRANSIENT_KEY] = y.dtype in FLOATS
    return results


def _cast(x: Value, dtype: DType) -> Value:
    """A float that was rounded only to have its old type goes on unrounded, as in onnxruntime."""
    step = x.ir.producer() if x.constant is None and x.ir.meta.get(_TRANSIENT_KEY) else None
    source = None if step is None or step.op_type.upper() != "CAST" else step.inputs[0]
    return (x if source is None else x.builder.lookup(source)).astype(dtype)
