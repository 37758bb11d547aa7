"""The numbers by which a file names operators, element types, options and their values."""

from collections.abc import Mapping
from typing import Any, Final, TypeAlias

from onnx_ferry.converters.flatbuffer import Table, parse_layout, with_names
from onnx_ferry.converters.flatbuffer_writer import Record

Options: TypeAlias = tuple[dict[str, Any], list[str]]
"""An operator's options, and the names of those that are set but unhandled."""
Geometry: TypeAlias = Mapping[str, Any]
"""A layer's `padding` and `strides`, and its `dilations` or `kernel` if it has those."""

VERSION: Final = 3
OPERATORS: Final = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
""".split()
"""Indexed by the builtin code."""
ELEMENTS: Final = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()

# Each layout accounts for all the slots of LiteRT 2.4.1.
MODEL: Final = (
    "version:u32 codes:table[] subgraphs:table[] _ buffers:table[] _ _ signatures:table[] _ _"
)
WRITTEN_MODEL: Final = MODEL.replace("_ signatures", "metadata:table[] signatures")
"""No runtime minds damage in the metadata, so a reader takes that apart from the rest."""
METADATA: Final = "name:str buffer:u32"
OPERATOR_CODE: Final = "short_code:i8 custom:str version:i32=1 code:i32"
SUBGRAPH: Final = "tensors:table[] inputs:i32[] outputs:i32[] operators:table[] name:str _"
SIGNATURE: Final = "inputs:table[] outputs:table[] name:str _ subgraph:u32"
PORT: Final = "name:str tensor:u32"
OPERATOR: Final = (
    "code:u32 inputs:i32[] outputs:i32[] options_type:u8 options:table custom:bytes _ _ "
    "intermediates:i32[] custom_offset:u64 custom_size:u64 newer_type:u8 newer_options:table _"
)
TENSOR: Final = (
    "shape:i32[] type:i8 buffer:u32 name:str quantization:table is_variable:bool sparsity:table "
    "signature:i32[] has_rank:bool _ external:u32"
)
QUANTIZATION: Final = "_ _ scales:f32[] zeros:i64[] details:u8 blocks:table axis:i32"
BLOCKS: Final = "scales:i32 zeros:i32 size:i32"
BUFFER: Final = "data:bytes offset:u64 size:u64"

_FUSED = "activation:i8"
_HYBRID = "asymmetric:bool"
_STRIDES = "padding:i8 stride_w:i32 stride_h:i32"
_STRIDES_3D = "padding:i8 stride_d:i32 stride_w:i32 stride_h:i32"
_MASKS = "begin_mask:i32 end_mask:i32 ellipsis_mask:i32 new_axis_mask:i32 shrink_axis_mask:i32"
_SLIDING = "window:i64[] strides:i64[] spacings:i64[] dilations:i64[] paddings:i64[]"
_DILATIONS = "dilation_w:i32=1 dilation_h:i32=1"
_CLIPS = f"{_FUSED} cell_clip:f32 projection_clip:f32"
_WINDOWS = "window_axes:i64[] dropped:i64[] indexed:i64[] vector_axis:i64"
_NEWER = 256
_OPTIONS = [  # The operators, their options' code in the first or the newer union, and the fields.
    ("ADD", 11, f"{_FUSED} powers_of_two:bool=1"),
    ("ARG_MAX", 40, "index_type:i8"),
    ("ARG_MIN", 57, "index_type:i8"),
    ("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", 5, f"{_STRIDES} size_w:i32 size_h:i32 {_FUSED}"),
    ("BATCH_MATMUL", 101, f"transpose_a:bool transpose_b:bool {_HYBRID}"),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", 69, f"{_CLIPS} merge:bool time_major:bool=1 {_HYBRID}"),
    ("BIDIRECTIONAL_SEQUENCE_RNN", 70, f"time_major:bool {_FUSED} merge:bool {_HYBRID}"),
    ("BUCKETIZE", 115, "boundaries:f32[]"),
    ("CALL_ONCE", 103, "body_graph:i32"),
    ("CAST", 37, "_ _"),
    ("CONCATENATION", 10, f"axis:i32 {_FUSED}"),
    ("CONV_2D", 1, f"{_STRIDES} {_FUSED} {_DILATIONS} sum_type:i8"),
    ("CONV_3D CONV_3D_TRANSPOSE", 106, f"{_STRIDES_3D} {_FUSED} dilation_d:i32=1 {_DILATIONS}"),
    ("CUMSUM", 102, "exclusive:bool reverse:bool"),
    ("DEPTH_TO_SPACE", 94, "block:i32"),
    ("DEPTHWISE_CONV_2D", 2, f"{_STRIDES} multiplier:i32 {_FUSED} {_DILATIONS}"),
    ("DIV", 29, _FUSED),
    ("FAKE_QUANT", 58, "low:f32 high:f32 bits:i32 narrow:bool"),
    (
        "FULLY_CONNECTED",
        8,
        f"{_FUSED} shuffled:bool keep_dims:bool {_HYBRID} sum_type:i8 !quant_spec:u8[]",
    ),
    ("GATHER", 23, "axis:i32 batch_dims:i32"),
    ("GELU", 116, "approximate:bool"),
    ("HASHTABLE", 107, "table:i32 _ _"),
    ("IF", 92, "then_graph:i32 else_graph:i32"),
    ("L2_NORMALIZATION", 12, _FUSED),
    ("LEAKY_RELU", 75, "alpha:f32"),
    ("LOCAL_RESPONSE_NORMALIZATION", 13, "radius:i32 bias:f32 alpha:f32 beta:f32"),
    ("LSTM", 14, f"{_CLIPS} basic:bool {_HYBRID}"),
    ("MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD", 27, "keep_dims:bool"),
    ("MIRROR_PAD", 77, "mode:i8"),
    ("MUL", 21, _FUSED),
    # The runtime keeps only the low half of each seed.
    ("MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", 114, "seed:i32 seed2:i32"),
    ("ONE_HOT", 61, "axis:i32"),
    ("PACK", 59, "count:i32 axis:i32"),
    ("RESHAPE", 17, "new_shape:i32[]"),
    ("RESIZE_BILINEAR", 15, "_ _ align_corners:bool half_pixel:bool"),
    ("RESIZE_NEAREST_NEIGHBOR", 74, "align_corners:bool half_pixel:bool"),
    ("REVERSE_SEQUENCE", 87, "axis:i32 batch_axis:i32"),
    ("RNN", 7, f"{_FUSED} {_HYBRID}"),
    ("SHAPE", 55, "index_type:i8"),
    ("SOFTMAX", 9, "beta:f32"),
    ("SPACE_TO_DEPTH", 19, "block:i32"),
    ("SPARSE_TO_DENSE", 50, "_"),
    ("SPLIT", 35, "count:i32"),
    ("SPLIT_V", 79, "count:i32"),
    ("SQUEEZE", 30, "axes:i32[]"),
    ("STABLEHLO_COMPOSITE", _NEWER + 21, "_ body_graph:i32 _ _ _"),
    ("STABLEHLO_GATHER", _NEWER + 16, f"{_WINDOWS} window:i64[] _"),
    ("STABLEHLO_PAD", _NEWER + 10, "before:i64[] after:i64[] between:i64[]"),
    ("STABLEHLO_REDUCE_WINDOW", _NEWER + 13, f"{_SLIDING} combiner:i32"),
    ("STABLEHLO_SCATTER", _NEWER + 7, f"_ {_WINDOWS} _ combiner:i32"),
    ("STRIDED_SLICE", 32, f"{_MASKS} offset:bool"),
    ("SUB", 28, f"{_FUSED} powers_of_two:bool=1"),
    ("SVDF", 6, f"rank:i32 {_FUSED} {_HYBRID}"),
    ("TRANSPOSE_CONV", 49, f"{_STRIDES} {_FUSED} sum_type:i8"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 71, f"{_CLIPS} time_major:bool {_HYBRID} diagonal:bool"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", 31, f"time_major:bool {_FUSED} {_HYBRID}"),
    ("UNIQUE", 80, "index_type:i8=2"),
    ("UNPACK", 64, "count:i32 axis:i32"),
    ("VAR_HANDLE", 111, "container:str name:str"),
    ("WHILE", 93, "cond_graph:i32 body_graph:i32"),
]
LAYOUTS: Final = {op: (code, layout) for ops, code, layout in _OPTIONS for op in ops.split()}

_CHOICES = {
    "activation": "none relu relu_n1_to_1 relu6 tanh sign_bit",
    "index_type": " ".join(ELEMENTS),
    "mode": "reflect symmetric",
    "padding": "same valid",
    "sum_type": " ".join(ELEMENTS),
}
GEOMETRY_FIELDS: Final = {"dilations": "dilation", "kernel": "size", "strides": "stride"}
"""How the fields start that hold each part of a `Geometry`. They end in the axis."""
_EMPTY_TABLE = b"\x08\0\0\0\x04\0\x04\0\x04\0\0\0"


def read_options(op: str, operator: Mapping[str, Any]) -> Options:
    """Of a builtin operator, with names for enumerated values."""
    tables: dict[int, Table | None] = {
        operator["options_type"]: operator["options"],
        operator["newer_type"] + _NEWER: operator["newer_options"],
    }
    own = operator["newer_type"] + _NEWER if operator["newer_type"] else operator["options_type"]
    code, layout = LAYOUTS.get(op, (own, ""))
    if not (table := tables.get(code)):  # LiteRT zeroes absent options, and another operator's.
        table, layout = Table.root(_EMPTY_TABLE), layout.replace("bool=1", "bool")
    return with_names(table.fields(layout), _CHOICES), table.unhandled(layout)


def options_table(op: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an operator that hold these options. It has the defaults of all others."""
    if op not in LAYOUTS:
        return {}
    (code, layout), geometry = LAYOUTS[op], dict(options.get("geometry", {}))
    flat = {**options, **geometry}
    for name, stem in GEOMETRY_FIELDS.items():
        flat |= zip(
            (f"{stem}_{axis}" for axis in "whd"), geometry.get(name, [])[::-1], strict=False
        )
    fields = {
        name: _CHOICES[name].split().index(flat[name]) if name in _CHOICES else flat[name]
        for name in parse_layout(layout)
        if name in flat
    }
    if code > _NEWER:
        return {"newer_type": code - _NEWER, "newer_options": Record(layout, fields)}
    return {"options_type": code, "options": Record(layout, fields)}
