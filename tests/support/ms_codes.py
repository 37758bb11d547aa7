"""The numbers and field orders of the `.ms` flatbuffer, stated apart from the product's own.

`tests/oracles/schemas.py` holds the primitives and fields against MindSpore Lite's schema.
"""

from tests.support.flatbuffer_writer import numbered, spread

PRIMITIVES = numbered("""
    Abs=1 Activation=2 ActivationGrad=3 AddFusion=5 AddN=8 ArgMaxFusion=11 ArgMinFusion=12
    AvgPoolFusion=17 BatchNorm=19 BiasAdd=23 BroadcastTo=27 Cast=28 Ceil=29 Clip=30 Concat=31
    Conv2DFusion=35 Conv2dTransposeFusion=36 Cos=37 ConstantOfShape=38 Crop=39 DepthToSpace=45
    DivFusion=47 Eltwise=52 Equal=53 ExpFusion=55 ExpandDims=56 Flatten=61 Floor=63 FloorDiv=64
    FloorMod=65 Fill=66 FullConnection=67 FusedBatchNorm=68 Gather=69 GatherNd=70 Greater=71
    GreaterEqual=72 InstanceNorm=74 LayerNormFusion=75 Less=77 LessEqual=78 Log=79 LogicalAnd=81
    LogicalNot=82 LogicalOr=83 LSTM=87 L2NormalizeFusion=88 MatMulFusion=89 Maximum=90
    MaxPoolFusion=92 Mfcc=95 Minimum=96 Mod=98 MulFusion=99 Neg=101 NotEqual=103 OneHot=105
    PadFusion=107 PowFusion=110 PReLUFusion=112 QuantDTypeCast=113 Range=115 Reciprocal=116
    RealDiv=117 ReduceFusion=118 Reshape=119 Resize=120 Round=125 Rsqrt=126 ScaleFusion=127 SGD=129
    Shape=130 Sin=133 SliceFusion=135 Softmax=138 SpaceToDepth=142 Split=145 Sqrt=146 Squeeze=147
    Square=148 SquaredDifference=149 Stack=150 StridedSlice=151 SubFusion=152 Switch=154
    TileFusion=160 TopKFusion=161 Transpose=162 Unique=163 Unsqueeze=165 Unstack=166 Where=168
    Select=170 Erf=178 LogSoftmax=189 Custom=191
""")
TYPE_CODES = {
    "bool": 30,
    "int8": 32,
    "int16": 33,
    "int32": 34,
    "int64": 35,
    "uint8": 37,
    "float16": 42,
    "float32": 43,
    "float64": 44,
}

# Fields in slot order. A `_` is one that no test writes.
_ACT = "activation_type:i1"
_CONV = "_ kernel_size:i8[] stride:i8[] dilation:i8[] pad_mode:i1"
_CHANNELS = f"pad_list:i8[] _ group:i8 in_channel:i8 out_channel:i8 {_ACT}"
TABLES = spread(
    {
        "AddFusion DivFusion MulFusion SubFusion": _ACT,
        "Activation": f"{_ACT} alpha:f4 min_val:f4 max_val:f4 approximate:?",
        "ArgMaxFusion ArgMinFusion": "axis:i8 top_k:i8 keep_dims:? out_max_value:?",
        "AvgPoolFusion MaxPoolFusion": (
            f"kernel_size:i8[] strides:i8[] pad:i8[] pad_mode:i1 round_mode:i1 _ global_:? {_ACT}"
        ),
        "BatchNorm FusedBatchNorm InstanceNorm": "epsilon:f4",
        "BroadcastTo": "shape:i8[]",
        "Clip": "max:f4 min:f4",
        "Concat Flatten LogSoftmax OneHot Stack Unstack": "axis:i8",
        "ConstantOfShape": "data_type:i8 value:f4[]",
        "Conv2DFusion": f"{_CONV} {_CHANNELS}",
        "Conv2dTransposeFusion": f"{_CONV} _ {_CHANNELS} output_paddings:i8[]",
        "Crop": "axis:i8 offsets:i8[]",
        "Custom": "type:str",
        "DepthToSpace": "block_size:i8 format:i4 mode:str",
        "Eltwise": "mode:i1",
        "ExpFusion": "base:f4 scale:f4 shift:f4",
        "FullConnection": f"has_bias:? use_axis:? axis:i8 {_ACT}",
        "L2NormalizeFusion": f"axis:i8[] epsilon:f4 {_ACT}",
        "LayerNormFusion": (
            "begin_norm_axis:i8 epsilon:f4 elementwise_affine:? begin_params_axis:i8"
        ),
        "LSTM": (
            "bidirectional:? has_bias:? input_size:i8 hidden_size:i8 _ _ _ zoneout_cell:f4 "
            "zoneout_hidden:f4 proj_size:i8"
        ),
        "MatMulFusion": f"transpose_a:? transpose_b:? {_ACT}",
        "PadFusion": "_ padding_mode:i1 constant_value:f4",
        "PReLUFusion": "channel_shared:?",
        "PowFusion": "scale:f4 shift:f4",
        "QuantDTypeCast": "src_t:i8 dst_t:i8 axis:i8",
        "Range": "d_type:i8 start:i8 limit:i8 delta:i8",
        "ReduceFusion": "keep_dims:? mode:i1 reduce_to_end:? coeff:f4",
        "Resize": (
            "_ method:i1 new_height:i8 new_width:i8 preserve_aspect_ratio:? "
            "coordinate_transform_mode:i1 cubic_coeff:f4 _ _ nearest_mode:i1"
        ),
        "ScaleFusion": f"axis:i8 {_ACT}",
        "SliceFusion": "axes:i8[]",
        "Softmax Squeeze Unsqueeze": "axis:i8[]",
        "SpaceToDepth": "block_size:i8 format:i4",
        "Split": "output_num:i8 size_splits:i8[] axis:i8",
        "StridedSlice": (
            "begin_mask:i8 end_mask:i8 ellipsis_mask:i8 new_axis_mask:i8 shrink_axis_mask:i8"
        ),
        "TileFusion": "dims:i8[]",
        "TopKFusion": "sorted:? axis:i8 largest:i8",
        "MetaGraph": (
            "name:str version:str _ inputs:u4[] outputs:u4[] _ nodes:table[] tensors:table[] "
            "subgraphs:table[] obfuscate:?"
        ),
        "SubGraph": "name:str inputs:u4[] outputs:u4[] nodes:u4[] tensors:u4[]",
        "CNode": "name:str _ primitive:table inputs:u4[] outputs:u4[] quant_type:i4",
        "Primitive": "code:u1 value:table",
        "Tensor": (
            "node_type:i4 data_type:i4 dims:i4[] format:i4 _ _ data:u1[] quant:table[] "
            "clusters:f4[] name:str huffman:? packing:i4 external:table[]"
        ),
        "QuantParam": (
            "scale:f8 zero_point:i4 _ _ _ bits:i4 inited:? var_corr:f4 mean_corr:f4 dst_dtype:i4 "
            "round_type:i4 multiplier:i4"
        ),
        "ExternalData": "_ location:str",
    }
)
