"""The .tflite format's numbers and field orders, stated apart from the product's own tables.

LiteRT itself reads the files that are written with them, in tests/oracles/litert.py.
"""

from tests.support.flatbuffer_writer import numbered, spread

BUILTINS = numbered("""
    ABS=101 ADD=0 ADD_N=106 ARG_MAX=56 ARG_MIN=79 ASSIGN_VARIABLE=144 ATAN2=156 AVERAGE_POOL_2D=1
    BATCH_MATMUL=126 BATCH_TO_SPACE_ND=37 BIDIRECTIONAL_SEQUENCE_LSTM=52
    BIDIRECTIONAL_SEQUENCE_RNN=46 BITCAST=159 BITWISE_XOR=160 BROADCAST_ARGS=145 BROADCAST_TO=130
    BUCKETIZE=147 CALL_ONCE=129 CAST=53 CEIL=104 COMPLEX_ABS=135 CONCATENATION=2 CONV_2D=3
    CONV_3D=132 CONV_3D_TRANSPOSE=141 COS=108 CUMSUM=128 CUSTOM=32 DENSIFY=124 DEPTHWISE_CONV_2D=4
    DEPTH_TO_SPACE=5 DEQUANTIZE=6 DILATE=203 DIV=42 DYNAMIC_UPDATE_SLICE=151 ELU=111
    EMBEDDING_LOOKUP=7 EMBEDDING_LOOKUP_SPARSE=33 EQUAL=71 EXP=47 EXPAND_DIMS=70 FAKE_QUANT=80
    FILL=94 FLOOR=8 FLOOR_DIV=90 FLOOR_MOD=95 FULLY_CONNECTED=9 GATHER=36 GATHER_ND=107 GELU=150
    GREATER=61 GREATER_EQUAL=62 HARD_SWISH=117 HASHTABLE=136 HASHTABLE_FIND=137 HASHTABLE_IMPORT=138
    HASHTABLE_LOOKUP=10 HASHTABLE_SIZE=139 IF=118 IMAG=133 L2_NORMALIZATION=11 L2_POOL_2D=12
    LEAKY_RELU=98 LESS=58 LESS_EQUAL=63 LOCAL_RESPONSE_NORMALIZATION=13 LOG=73 LOGICAL_AND=86
    LOGICAL_NOT=87 LOGICAL_OR=84 LOGISTIC=14 LOG_SOFTMAX=50 LSH_PROJECTION=15 LSTM=16
    MATRIX_DIAG=113 MATRIX_SET_DIAG=115 MAXIMUM=55 MAX_POOL_2D=17 MEAN=40 MINIMUM=57 MIRROR_PAD=100
    MUL=18 MULTINOMIAL=149 NEG=59 NON_MAX_SUPPRESSION_V4=120 NON_MAX_SUPPRESSION_V5=121 NOT_EQUAL=72
    ONE_HOT=85 PACK=83 PAD=34 PADV2=60 POW=78 PRELU=54 QUANTIZE=114 RANDOM_STANDARD_NORMAL=146
    RANDOM_UNIFORM=148 RANGE=96 RANK=110 READ_VARIABLE=143 REAL=134 REDUCE_ALL=140 REDUCE_ANY=91
    REDUCE_MAX=82 REDUCE_MIN=89 REDUCE_PROD=81 REDUCE_WINDOW=205 RELU6=21 RELU=19 RELU_0_TO_1=152
    RELU_N1_TO_1=20 RESHAPE=22 RESIZE_BILINEAR=23 RESIZE_NEAREST_NEIGHBOR=97 REVERSE_SEQUENCE=112
    REVERSE_V2=105 RFFT2D=131 RIGHT_SHIFT=161 RNN=24 ROUND=116 RSQRT=76 SCATTER_ND=122
    SEGMENT_SUM=125 SELECT=64 SELECT_V2=123 SHAPE=77 SIGN=158 SIN=66 SKIP_GRAM=30 SLICE=65
    SOFTMAX=25 SPACE_TO_BATCH_ND=38 SPACE_TO_DEPTH=26 SPARSE_TO_DENSE=68 SPLIT=49 SPLIT_V=102
    SQRT=75 SQUARE=92 SQUARED_DIFFERENCE=99 SQUEEZE=43 STABLEHLO_ADD=163 STABLEHLO_COMPOSITE=206
    STABLEHLO_MAXIMUM=166 STABLEHLO_MINIMUM=181 STABLEHLO_MULTIPLY=165 STABLEHLO_PAD=195
    STABLEHLO_GATHER=201 STABLEHLO_REDUCE_WINDOW=198 STABLEHLO_SCATTER=190
    STRIDED_SLICE=45 SUB=41 SUM=74 SVDF=27 TANH=28 TILE=69 TOPK_V2=48 TRANSPOSE=39 TRANSPOSE_CONV=67
    UNIDIRECTIONAL_SEQUENCE_LSTM=44 UNIDIRECTIONAL_SEQUENCE_RNN=35 UNIQUE=103 UNPACK=88
    UNSORTED_SEGMENT_MAX=154 UNSORTED_SEGMENT_MIN=157 UNSORTED_SEGMENT_PROD=153
    UNSORTED_SEGMENT_SUM=155 VAR_HANDLE=142 WHERE=109 WHILE=119 ZEROS_LIKE=93
""")
TYPES = numbered("""
    float32=0 float16=1 int32=2 uint8=3 int64=4 object=5 bool=6 int16=7 complex64=8 int8=9
    float64=10 resource=13 variant=14 uint32=15 uint16=16 int4=17 int2=19 uint4=20
""")
PADDINGS = numbered("SAME=0 VALID=1")
ACTIVATIONS = numbered("NONE=0 RELU=1 RELU_N1_TO_1=2 RELU6=3 TANH=4")

_WINDOW = "padding:i1 stride_w:i4 stride_h:i4"
_DILATED = "dilation_w:i4 dilation_h:i4"
_CELL = "fused:i1 cell_clip:f4 proj_clip:f4"
# Operators, the code of their options in the union (negative in the second union), and the fields.
_OPTIONS = [
    ("CONV_2D", 1, f"{_WINDOW} fused:i1 {_DILATED} bias_type:i1"),
    ("DEPTHWISE_CONV_2D", 2, f"{_WINDOW} multiplier:i4 fused:i1 {_DILATED}"),
    ("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", 5, f"{_WINDOW} filter_w:i4 filter_h:i4 fused:i1"),
    ("SVDF", 6, "rank:i4 fused:i1 asymmetric:?"),
    ("RNN", 7, "fused:i1 asymmetric:?"),
    (
        "FULLY_CONNECTED",
        8,
        "fused:i1 weights_format:i1 keep_dims:? asymmetric:? bias_type:i1 quant_spec:u1[]",
    ),
    ("SOFTMAX", 9, "beta:f4"),
    ("CONCATENATION", 10, "axis:i4 fused:i1"),
    ("ADD", 11, "fused:i1 pot_scale:?"),
    ("L2_NORMALIZATION", 12, "fused:i1"),
    ("LOCAL_RESPONSE_NORMALIZATION", 13, "radius:i4 bias:f4 alpha:f4 beta:f4"),
    ("LSTM", 14, f"{_CELL} kernel_type:i1 asymmetric:?"),
    ("RESIZE_BILINEAR", 15, "_ _ align_corners:? half_pixel:?"),
    ("RESHAPE", 17, "new_shape:i4[]"),
    ("SPACE_TO_DEPTH", 19, "block:i4"),
    ("MUL", 21, "fused:i1"),
    ("GATHER", 23, "axis:i4 batch_dims:i4"),
    ("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", 27, "keep_dims:?"),
    ("SUB", 28, "fused:i1 pot_scale:?"),
    ("DIV", 29, "fused:i1"),
    ("SQUEEZE", 30, "dims:i4[]"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", 31, "time_major:? fused:i1 asymmetric:?"),
    ("STRIDED_SLICE", 32, "begin:i4 end:i4 ellipsis:i4 new_axis:i4 shrink:i4 offset:?"),
    ("SPLIT", 35, "count:i4"),
    ("NEG", 42, ""),
    ("ARG_MAX", 40, "output_type:i1"),
    ("TRANSPOSE_CONV", 49, f"{_WINDOW} fused:i1 bias_type:i1"),
    ("SPARSE_TO_DENSE", 50, "validate:?"),
    ("SHAPE", 55, "output_type:i1"),
    ("ARG_MIN", 57, "output_type:i1"),
    ("FAKE_QUANT", 58, "min:f4 max:f4 bits:i4 narrow:?"),
    ("PACK", 59, "count:i4 axis:i4"),
    ("ONE_HOT", 61, "axis:i4"),
    ("UNPACK", 64, "count:i4 axis:i4"),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", 69, f"{_CELL} merge:? time_major:? asymmetric:?"),
    ("BIDIRECTIONAL_SEQUENCE_RNN", 70, "time_major:? fused:i1 merge:? asymmetric:?"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 71, f"{_CELL} time_major:? asymmetric:? diagonal:?"),
    ("RESIZE_NEAREST_NEIGHBOR", 74, "align_corners:? half_pixel:?"),
    ("LEAKY_RELU", 75, "alpha:f4"),
    ("MIRROR_PAD", 77, "symmetric:i1"),
    ("SPLIT_V", 79, "count:i4"),
    ("UNIQUE", 80, "index_type:i1"),
    ("REVERSE_SEQUENCE", 87, "seq_dim:i4 batch_dim:i4"),
    ("IF", 92, "then:i4 otherwise:i4"),
    ("WHILE", 93, "cond:i4 body:i4"),
    ("DEPTH_TO_SPACE", 94, "block:i4"),
    ("BATCH_MATMUL", 101, "adj_x:? adj_y:? asymmetric:?"),
    ("CUMSUM", 102, "exclusive:? reverse:?"),
    ("CALL_ONCE", 103, "init:i4"),
    (
        "CONV_3D CONV_3D_TRANSPOSE",
        106,
        f"padding:i1 stride_d:i4 stride_w:i4 stride_h:i4 fused:i1 dilation_d:i4 {_DILATED}",
    ),
    ("HASHTABLE", 107, "table_id:i4 key_type:i1 value_type:i1"),
    ("VAR_HANDLE", 111, "container:str shared_name:str"),
    ("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", 114, "seed:i8 seed2:i8"),
    ("BUCKETIZE", 115, "boundaries:f4[]"),
    ("GELU", 116, "approximate:?"),
    ("STABLEHLO_PAD", -10, "low:i8[] high:i8[] interior:i8[]"),
    ("STABLEHLO_GATHER", -16, "offset:i8[] collapsed:i8[] map:i8[] vector:i8 sizes:i8[]"),
    ("STABLEHLO_SCATTER", -7, "_ window:i8[] inserted:i8[] map:i8[] vector:i8 _ body:i4"),
    (
        "STABLEHLO_REDUCE_WINDOW",
        -13,
        "sizes:i8[] strides:i8[] base:i8[] dilations:i8[] pads:i8[] body:i4",
    ),
    ("STABLEHLO_COMPOSITE", -21, "name:str decomposition:i4 attributes:u1[]"),
]
OPTION_CODES = {op: code for ops, code, _ in _OPTIONS for op in ops.split()}
TABLES = spread(
    {
        "Model": "version:u4 codes:table[] subgraphs:table[] _ buffers:table[] _ "
        "metadata:table[] signatures:table[]",
        "Metadata": "name:str buffer:u4",
        "Code": "deprecated:i1 custom:str version:i4 builtin:i4",
        "Subgraph": "tensors:table[] inputs:i4[] outputs:i4[] operators:table[] name:str",
        "Operator": "code:u4 inputs:i4[] outputs:i4[] options_type:u1 options:table custom:u1[] _ "
        "_ intermediates:i4[] _ _ options_2_type:u1 options_2:table",
        "Tensor": "shape:i4[] type:i1 buffer:u4 name:str quantization:table variable:? "
        "sparsity:table signature:i4[] has_rank:?",
        "Quantization": "_ _ scale:f4[] zero_point:i8[] details_type:u1 details:table axis:i4",
        "Blocks": "scales:i4 zero_points:i4 size:i4",
        "Sparsity": "order:i4[] block_map:i4[] levels:table[]",
        "Level": "compressed:i1 size:i4 segments_type:u1 segments:table indices_type:u1 "
        "indices:table",
        "Int32s": "values:i4[]",
        "Uint8s": "values:u1[]",
        "Buffer": "data:u1[] offset:u8 size:u8",
        "Signature": "inputs:table[] outputs:table[] key:str _ subgraph:u4",
        "Alias": "name:str tensor:u4",
        **{ops: fields for ops, _, fields in _OPTIONS},
    }
)
