"""The element types that onnxruntime has kernels for, and computing in a wider type instead."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.inference import find_schema
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import input_at
from onnx_ferry.graphs.rewriting.targets import dtypes, types_by_operator, widen
from onnx_ferry.graphs.types.tensor_type import DType, as_dtype, type_name
from onnx_ferry.graphs.value import Value

KERNELS: Final = types_by_operator({
    "f4": """
        Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Col2Im Conv ConvTranspose Cos Cosh Det Elu
        Erf GRU Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool HardSigmoid HardSwish Hardmax
        InstanceNormalization LRN LSTM LeakyRelu LpPool MaxUnpool Mean MeanVarianceNormalization
        Mish PRelu RNN Selu Sinh Softplus Softsign Tan ThresholdedRelu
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
    "i8": "ArgMin ReduceMean",
    "u8": "Div",
})  # fmt: skip
"""Types with no stand-in. The node stays, and releases that lack it decline to load the model."""

CAUSE_KEY: Final = "onnx_ferry.not_decomposed"
"""Where in its `meta` a node says why the table of decompositions declined it."""

_OLDEST_LIKE_OURS: Final = 13
"""In older opsets, float64 has fewer kernels than the table says."""
_SIGN_BLIND: Final = """
    Add CumSum Einsum Equal Mul ReduceProd ReduceSum ReduceSumSquare Sub Trilu Where
""".split()
_STAND_INS: Final = {
    **{op_type: {np.dtype("u8"): dtypes("i8")} for op_type in _SIGN_BLIND},
    "MaxPool": {x: dtypes("f4") for x in dtypes("i1 i2 u1 u2")},  # Only float32 is vectorized.
}
_LARGE_BYTES: Final = 2**16

WIDENING = Rewrites()


@WIDENING.add(*KERNELS)
def in_a_wider_type(node: Node) -> Sequence[Value] | None:
    op_type = node.ir.op_type
    stand_ins, newer = _STAND_INS.get(op_type, {}), NEWER_KERNELS.get(op_type, [])
    return widen(node, KERNELS[op_type], stand_ins, _cast_while_loading) or (
        widen(node, [*KERNELS[op_type], *newer], stand_ins, _cast_while_loading)
    )


def has_type(node: ir.Node) -> bool:
    """By the tables."""
    op_type = "" if node.domain else node.op_type
    if op_type not in KERNELS or (dtype := _element_type(node)) is None:
        return True
    return dtype in KERNELS[op_type] or dtype in NEWER_KERNELS.get(op_type, ())


def lacks_kernel(node: ir.Node, opset: int) -> bool:
    """Whether the installed onnxruntime can't run a node of a model of this opset.

    It is asked only where the tables leave doubt, since listing its kernels takes milliseconds.
    """
    op_type = "" if node.domain else node.op_type
    if (op_type not in KERNELS and op_type != "OneHot") or (dtype := _element_type(node)) is None:
        return False
    if dtype == np.float16:  # It casts those to float32 itself.
        return False
    if op_type in KERNELS and has_type(node):
        if opset >= _OLDEST_LIKE_OURS or dtype != np.float64:
            return False
    elif op_type in ("GRU", "LSTM"):  # Their kernels of float64 are listed, and fail.
        return True
    if (schema := find_schema(node.op_type, opset)) is None:
        return False
    given = [
        (port.type_str, f"tensor({x.dtype.name.lower()})")
        for port, x in zip(schema.inputs, node.inputs, strict=False)
        if x is not None and x.dtype is not None
    ]
    return not any(
        kernel.version_range[0] <= schema.since_version <= kernel.version_range[1]
        and all(name in kernel.type_constraints.get(port, [name]) for port, name in given)
        for kernel in _registry()[node.op_type]
    )


def why_it_cannot_run(node: ir.Node) -> str:
    dtype, cause = _element_type(node), node.meta.get(CAUSE_KEY)
    assert dtype is not None
    return (
        f"node {node.name!r}: onnxruntime can't run {node.op_type} on {type_name(dtype)}: it has "
        f"no such kernel{f', and other nodes cannot stand in: {cause}' if cause else ''}"
    )


def _element_type(node: ir.Node) -> DType | None:
    x = input_at(node, node.op_type == "Where")
    return as_dtype(int(x.dtype)) if x is not None and x.dtype else None


@functools.cache
def _registry() -> defaultdict[str, list[Any]]:
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if (kernel.provider, kernel.domain) == ("CPUExecutionProvider", ""):
            kernels[kernel.op_name].append(kernel)
    return kernels


def _cast_while_loading(x: Value, dtype: DType) -> Value:
    """Large weights are hidden from folding, so that the file stays small."""
    is_large = x.constant is not None and x.constant.nbytes > _LARGE_BYTES
    return (x.builder.copy(x) if is_large else x).astype(dtype)
