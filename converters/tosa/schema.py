"""The codes and field orders of TOSA's flatbuffer."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import BFLOAT16, DType

# Each list is in the order of its codes. What follows CONST_SHAPE and FP8E5M2 came with 1.1.
OPERATORS: Final = """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
    TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
    BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
    MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE
    RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX
    REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER
    SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE
    VARIABLE_READ CONST_SHAPE
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE
    SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE
    MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED
    MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER
    MATMUL_T ARGMIN
""".split()
ELEMENTS: Final = """
    UNKNOWN BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2
    FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8
""".split()
ENUMERATIONS: Final[dict[str, Sequence[str]]] = {
    "acc_type": ELEMENTS,
    "mode": ("UNKNOWN", "NEAREST", "BILINEAR"),
    "nan_mode": ("UNKNOWN", "PROPAGATE", "IGNORE"),
    "rounding_mode": ("UNKNOWN", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
}
"""By the attribute that holds them."""

DTYPES: Final[dict[str, DType]] = {
    "BOOL": np.dtype(np.bool_),
    "INT4": np.dtype(np.int8),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT48": np.dtype(np.int64),
    "INT64": np.dtype(np.int64),
    "SHAPE": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "BF16": BFLOAT16,
    "FP32": np.dtype(np.float32),
}
"""What holds each element type that we convert."""

GRAPH: Final = "version:table regions:table[] _ compatibility:table"
VERSION: Final = "major:i32=-1 minor:i32=-1 patch:i32=-1 draft:bool=1"
REGION: Final = "name:str blocks:table[]"
BLOCK: Final = (
    "name:str operators:table[] tensors:table[] inputs:str[] outputs:str[] shapes:table[]"
)
OPERATOR: Final = "op:u32 attribute_type:u8 attribute:table inputs:str[] outputs:str[] _"
TENSOR: Final = (
    "name:str shape:i32[] type:u32 data:bytes variable:bool is_unranked:bool variable_name:str "
    "offset:u64 size:u64 scale_type:u32 _ _ _ _"
)
SHAPE: Final = "name:str rank:u32 data:bytes"

_CONVOLUTION = "pad:i32[] stride:i32[] dilation:i32[] local_bound:bool acc_type:u32"
ATTRIBUTES: Final = {
    **dict.fromkeys(["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"], _CONVOLUTION),
    **dict.fromkeys(["ARGMAX", "REDUCE_MAX", "REDUCE_MIN"], "axis:i32 nan_mode:u32"),
    **dict.fromkeys(["REDUCE_ALL", "REDUCE_ANY", "REDUCE_PRODUCT", "REDUCE_SUM"], "axis:i32"),
    **dict.fromkeys(["CONCAT", "REVERSE"], "axis:i32"),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], "nan_mode:u32"),
    "ARITHMETIC_RIGHT_SHIFT": "round:bool",
    "AVG_POOL2D": "kernel:i32[] stride:i32[] pad:i32[] acc_type:u32",
    "CAST": "input_unsigned:bool",
    "CLAMP": "min_val:u8[] max_val:u8[] nan_mode:u32",
    "COND_IF": "then_graph:str else_graph:str",
    "CUSTOM": "operator_name:str _ _",
    "FFT2D": "inverse:bool _",
    "MAX_POOL2D": "kernel:i32[] stride:i32[] pad:i32[] nan_mode:u32",
    "RESCALE": "scale32:bool rounding_mode:u32 per_channel:bool input_unsigned:bool "
    "output_unsigned:bool",
    "RESIZE": "mode:u32",
    "RFFT2D": "_",
    "TRANSPOSE": "perms:i32[]",
    "TRANSPOSE_CONV2D": "out_pad:i32[] stride:i32[] local_bound:bool acc_type:u32",
    "WHILE_LOOP": "cond_graph:str body_graph:str",
}
"""An operator's attribute table has the operator's own code in the union."""


def name_of(code: int, names: Sequence[str]) -> str:
    return names[code] if code < len(names) else f"number {code}"
