"""The element types that onnxruntime has kernels for, and computing in a wider type instead."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import standard_type
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, DType, as_dtype, type_name
from onnx_ferry.graphs.value import Value


def _dtypes(codes: str) -> list[DType]:
    """NumPy's codes: `f4` is float32, `?` bool and `O` string."""
    return [BFLOAT16 if code == "bf2" else np.dtype(code) for code in codes.split()]


def _by_operator(rows: dict[str, str]) -> dict[str, list[DType]]:
    return {op: _dtypes(codes) for codes, ops in rows.items() for op in ops.split()}


KERNELS: Final = _by_operator({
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

NEWER_KERNELS: Final = _by_operator({
    "f8": "Cos ReduceL1 ReduceL2 ReduceLogSum ReduceProd",
    "i8": "ReduceMean",
    "u8": "Div",
})  # fmt: skip
"""Types with no stand-in. The node stays, and releases that lack it decline to load the model."""

_WIDER: Final = {
    _dtypes(narrow)[0]: _dtypes(wider)
    for narrow, wider in {
        "?": "u1 i4 i8",
        "bf2": "f4",
        "f2": "f4",
        "i1": "i4 i8",
        "i2": "i4 i8",
        "i4": "i8",
        "u1": "i4 u4 i8",
        "u2": "i4 u4 i8",
        "u4": "i8",
    }.items()
}
_SIGN_BLIND: Final = frozenset({"Add", "CumSum", "Equal", "Mul", "Sub", "Where"})
_LARGE_BYTES: Final = 2**16

WIDENING = Rewrites()


@WIDENING.add(*KERNELS)
def widen(node: Node) -> Sequence[Value] | None:
    """Compute in a type that holds every value, and round or wrap the results."""
    narrow, op_type = _deciding_type(node.ir), node.ir.op_type
    if narrow is None or narrow in KERNELS[op_type]:
        return None
    wide = next((x for x in _stand_ins(op_type, narrow) if x in KERNELS[op_type]), None)
    if wide is None:
        return None
    inputs = node.inputs
    for index, x in enumerate(inputs):
        if x is not None and x.dtype == narrow and (index or op_type != "Where"):
            inputs[index] = _left_packed(x).astype(wide)
    return [y.astype(old.dtype) for y, old in zip(node.again(*inputs), node.outputs, strict=True)]


def require_kernel(node: ir.Node) -> None:
    op_type = standard_type(node)
    if op_type not in KERNELS or (dtype := _deciding_type(node)) is None:
        return
    if dtype not in KERNELS[op_type] and dtype not in NEWER_KERNELS.get(op_type, ()):
        raise FerryError(
            f"node {node.name!r}: onnxruntime can't run {op_type} on {type_name(dtype)}: "
            "it has no such kernel"
        )


def _deciding_type(node: ir.Node) -> DType | None:
    operand = node.inputs[node.op_type == "Where"]
    return None if operand is None or operand.dtype is None else as_dtype(int(operand.dtype))


def _stand_ins(op_type: str, dtype: DType) -> Sequence[DType]:
    if op_type == "MaxPool" and dtype.itemsize <= 2:  # Only float32 pooling is vectorized.
        return _dtypes("f4")
    if dtype == np.uint64 and op_type in _SIGN_BLIND:
        return _dtypes("i8")
    return _WIDER.get(dtype, ())


def _left_packed(x: Value) -> Value:
    """Large weights, hidden from folding: the file stays small, and loading widens them."""
    return x.builder.copy(x) if x.constant is not None and x.constant.nbytes > _LARGE_BYTES else x
