"""The numbers and field orders of TOSA's flatbuffer, stated apart from the product's own.

`tests/oracles/schemas.py` holds them against Arm's schema.
"""

from tests.support.flatbuffer_writer import numbered, spread

OPERATORS = numbered("""
    ARGMAX=1 AVG_POOL2D=2 CONV2D=3 CONV3D=4 DEPTHWISE_CONV2D=5 FFT2D=6 MATMUL=7 MAX_POOL2D=8
    RFFT2D=9 TRANSPOSE_CONV2D=10 CLAMP=11 ERF=12 SIGMOID=13 TANH=14 ADD=15 ARITHMETIC_RIGHT_SHIFT=16
    BITWISE_AND=17 BITWISE_OR=18 BITWISE_XOR=19 INTDIV=20 LOGICAL_AND=21 LOGICAL_LEFT_SHIFT=22
    LOGICAL_RIGHT_SHIFT=23 LOGICAL_OR=24 LOGICAL_XOR=25 MAXIMUM=26 MINIMUM=27 MUL=28 POW=29 SUB=30
    TABLE=31 ABS=32 BITWISE_NOT=33 CEIL=34 CLZ=35 COS=36 EXP=37 FLOOR=38 LOG=39 LOGICAL_NOT=40
    NEGATE=41 RECIPROCAL=42 RSQRT=43 SIN=44 SELECT=45 EQUAL=46 GREATER=47 GREATER_EQUAL=48
    REDUCE_ALL=49 REDUCE_ANY=50 REDUCE_MAX=51 REDUCE_MIN=52 REDUCE_PRODUCT=53 REDUCE_SUM=54
    CONCAT=55 PAD=56 RESHAPE=57 REVERSE=58 SLICE=59 TILE=60 TRANSPOSE=61 GATHER=62 SCATTER=63
    RESIZE=64 CAST=65 RESCALE=66 CONST=67 IDENTITY=68 CUSTOM=69 COND_IF=70 WHILE_LOOP=71 VARIABLE=72
    VARIABLE_WRITE=73 VARIABLE_READ=74 CONST_SHAPE=75 ARGMIN=101
""")
LAST_OF_1_0 = OPERATORS["CONST_SHAPE"]
ELEMENTS = numbered("""
    UNKNOWN=0 BOOL=1 INT4=2 INT8=3 INT16=4 INT32=5 INT48=6 FP32=7 FP16=8 BF16=9 SHAPE=10 FP8E4M3=11
    FP8E5M2=12 FP6E2M3=13 FP6E3M2=14 FP4E2M1=15 FP8UE8M0=16 INT64=17 MXINT8=18
""")
CHOICES = {
    "acc_type": ELEMENTS,
    "mode": numbered("UNKNOWN=0 NEAREST=1 BILINEAR=2"),
    "nan_mode": numbered("UNKNOWN=0 PROPAGATE=1 IGNORE=2"),
    "rounding_mode": numbered("UNKNOWN=0 SINGLE_ROUND=1 INEXACT_ROUND=2 DOUBLE_ROUND=3"),
}

# Fields in slot order. A `_` is one that no test writes.
TABLES = spread(
    {
        "TosaGraph": "version:table regions:table[] _ compatibility:table",
        "Version": "major:i4 minor:i4 patch:i4 draft:?",
        "SerializationCompatibility": "_ features:u8",
        "TosaRegion": "name:str blocks:table[]",
        "TosaBasicBlock": (
            "name:str operators:table[] tensors:table[] inputs:str[] outputs:str[] shapes:table[]"
        ),
        "TosaOperator": "op:u4 attribute_type:u1 attribute:table inputs:str[] outputs:str[]",
        "TosaTensor": (
            "name:str shape:i4[] type:u4 data:u1[] variable:? is_unranked:? variable_name:str "
            "offset:u8 size:u8 scale_type:u4"
        ),
        "TosaShape": "name:str rank:u4 data:u1[]",
        "ARGMAX REDUCE_MAX REDUCE_MIN": "axis:i4 nan_mode:u4",
        "ARITHMETIC_RIGHT_SHIFT": "round:?",
        "AVG_POOL2D": "kernel:i4[] stride:i4[] pad:i4[] acc_type:u4",
        "CAST": "input_unsigned:?",
        "CLAMP": "min_val:u1[] max_val:u1[] nan_mode:u4",
        "CONCAT REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM REVERSE": "axis:i4",
        "COND_IF": "then_graph:str else_graph:str",
        "CONV2D CONV3D DEPTHWISE_CONV2D": (
            "pad:i4[] stride:i4[] dilation:i4[] local_bound:? acc_type:u4"
        ),
        "CUSTOM": "operator_name:str",
        "FFT2D": "inverse:? local_bound:?",
        "MAX_POOL2D": "kernel:i4[] stride:i4[] pad:i4[] nan_mode:u4",
        "MAXIMUM MINIMUM": "nan_mode:u4",
        "RESCALE": "scale32:? rounding_mode:u4 per_channel:? input_unsigned:? output_unsigned:?",
        "RESIZE": "mode:u4",
        "RFFT2D": "local_bound:?",
        "TRANSPOSE": "perms:i4[]",
        "TRANSPOSE_CONV2D": "out_pad:i4[] stride:i4[] local_bound:? acc_type:u4",
        "WHILE_LOOP": "cond_graph:str body_graph:str",
    }
)
