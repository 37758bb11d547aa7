"""The element types that onnxruntime has kernels for, and computing in a wider type instead."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import standard_type
from onnx_ferry.graphs.rewriting.targets import dtypes, types_by_operator, widen
from onnx_ferry.graphs.types.tensor_type import DType, as_dtype, type_name
from onnx_ferry.graphs.value import Value

KERNELS: Final = types_by_operator({
    "f4": """
        Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Conv ConvTranspose Cos Cosh Elu Erf GRU
        Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool HardSigmoid HardSwish Hardmax
        InstanceNormalization LRN LSTM LeakyRelu LpPool Mean Mish PRelu RNN Selu Sinh Softplus
        Softsign Tan ThresholdedRelu
    """,
    "f4 f8": """
        BatchNormalization Ceil DFT DepthToSpace Exp Floor Gemm IsInf IsNaN LayerNormalization Log
        LogSoftmax LpNormalization MaxPool Reciprocal Relu Round Sigmoid Sin Softmax SpaceToDepth
        Sqrt Sum Tanh
    """,
    "f4 f8 i4": "ArgMin ReduceMean",
    "f4 f8 i1 i4 u1": "ArgMax",
    "f4 f8 i4 i8": """
        Add CumSum Div Einsum Greater GreaterOrEqual Less LessOrEqual Mul Pow Range
        ReduceLogSumExp ReduceSum ReduceSumSquare Sub TopK
    """,
    "f4 f8 i4 i8 ? O": "Equal",
    "f4 f8 i4 i8 u1 O": "Where",
    "f4 f8 i4 i8 u4 u8": "MatMul Max Min",
    "f4 f8 i1 i4 i8": "Neg",
    "f4 f8 i1 i4 i8 u1": "ReduceMax ReduceMin",
    "f4 f8 i1 i4 i8 u1 u4 u8": "Clip",
    "f4 f8 i1 i4 i8 u1 u4 u8 ?": "Pad",
    "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8": "Abs Mod",
    "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ? O": "Size Tile",
    "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ? O": "Expand",
    "f4 f8 i1 i8 O": "Unique",
    "f4 f8 i8": "Trilu",
    "f4 i4 i8": "ReduceL1 ReduceL2 ReduceLogSum ReduceProd",
    "f4 i4 i8 u1 ?": "NonZero",
    "f4 i1 i4 u1": "Resize",
    "u1 u4 u8": "BitShift",
})  # fmt: skip
"""The types that every release runs well. An operator that isn't listed takes all of its own."""

NEWER_KERNELS: Final = types_by_operator({
    "f8": "Cos ReduceL1 ReduceL2 ReduceLogSum ReduceProd",
    "i8": "ReduceMean",
    "u8": "Div",
})  # fmt: skip
"""Types with no stand-in. The node stays, and releases that lack it decline to load the model."""

_SIGN_BLIND: Final = ("Add", "CumSum", "Equal", "Mul", "Sub", "Where")
_STAND_INS: Final = {
    **{op_type: {np.dtype("u8"): dtypes("i8")} for op_type in _SIGN_BLIND},
    "MaxPool": {x: dtypes("f4") for x in dtypes("i1 i2 u1 u2")},  # Only float32 is vectorized.
}
_LARGE_BYTES: Final = 2**16

WIDENING = Rewrites()


@WIDENING.add(*KERNELS)
def in_a_wider_type(node: Node) -> Sequence[Value] | None:
    op_type = node.ir.op_type
    return widen(node, KERNELS[op_type], _STAND_INS.get(op_type, {}), _cast_while_loading)


def require_kernel(node: ir.Node) -> None:
    op_type = standard_type(node)
    if op_type not in KERNELS or not (x := node.inputs[op_type == "Where"]) or x.dtype is None:
        return
    dtype = as_dtype(int(x.dtype))
    if dtype not in KERNELS[op_type] and dtype not in NEWER_KERNELS.get(op_type, ()):
        raise FerryError(
            f"node {node.name!r}: onnxruntime can't run {op_type} on {type_name(dtype)}: "
            "it has no such kernel"
        )


def _cast_while_loading(x: Value, dtype: DType) -> Value:
    """Large weights are hidden from folding, so that the file stays small."""
    is_large = x.constant is not None and x.constant.nbytes > _LARGE_BYTES
    return (x.builder.copy(x) if is_large else x).astype(dtype)
