"""The numbers by which a file names primitives, their attributes and those attributes' values."""

from typing import Any

from onnx_ferry.converters.flatbuffer import Table, parse_layout, with_names
from onnx_ferry.errors import FerryError, located

NAMES = """
    NONE Abs Activation ActivationGrad Adam AddFusion AdderFusion AddGrad AddN All ApplyMomentum
    ArgMaxFusion ArgMinFusion Assert Assign AssignAdd AudioSpectrogram AvgPoolFusion AvgPoolGrad
    BatchNorm BatchNormGrad BatchToSpace BatchToSpaceND BiasAdd BinaryCrossEntropy
    BinaryCrossEntropyGrad BiasAddGrad BroadcastTo Cast Ceil Clip Concat Attention
    Conv2DBackpropFilterFusion Conv2DBackpropInputFusion Conv2DFusion Conv2dTransposeFusion Cos
    ConstantOfShape Crop CustomExtractFeatures CustomNormalize CustomPredict DeConv2DGradFilter
    Depend DepthToSpace DetectionPostProcess DivFusion DivGrad Dropout DropoutGrad Elu Eltwise Equal
    EmbeddingLookupFusion ExpFusion ExpandDims FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel FftReal FftImag Flatten FlattenGrad Floor FloorDiv FloorMod
    Fill FullConnection FusedBatchNorm Gather GatherNd Greater GreaterEqual HashtableLookup
    InstanceNorm LayerNormFusion LeakyRelu Less LessEqual Log LogGrad LogicalAnd LogicalNot
    LogicalOr LpNormalization LRN LshProjection LSTM L2NormalizeFusion MatMulFusion Maximum
    MaximumGrad MaxPoolFusion MaxPoolGrad SwitchLayer Mfcc Minimum MinimumGrad Mod MulFusion MulGrad
    Neg NegGrad NotEqual NonMaxSuppression OneHot OnesLike PadFusion PartialFusion PowerGrad
    PowFusion PriorBox PReLUFusion QuantDTypeCast Rank Range Reciprocal RealDiv ReduceFusion Reshape
    Resize ReverseSequence ReverseV2 Rfft ROIPooling Round Rsqrt ScaleFusion ScatterNd SGD Shape
    SigmoidCrossEntropyWithLogits SigmoidCrossEntropyWithLogitsGrad Sin SkipGram SliceFusion
    SmoothL1Loss SmoothL1LossGrad Softmax SoftmaxCrossEntropyWithLogits SpaceToBatch SpaceToBatchND
    SpaceToDepth SparseSoftmaxCrossEntropyWithLogits SparseToDense Split Sqrt Squeeze Square
    SquaredDifference Stack StridedSlice SubFusion SubGrad Switch TensorListFromTensor
    TensorListGetItem TensorListReserve TensorListSetItem TensorListStack TileFusion TopKFusion
    Transpose Unique UnsortedSegmentSum Unsqueeze Unstack LSTMGrad Where ZerosLike Select
    ScatterNdUpdate GRU NonZero InvertPermutation Size RandomStandardNormal CropAndResize Erf
    StridedSliceGrad IsFinite LinSpace UniformReal AbsGrad RsqrtGrad SqrtGrad LayerNormGrad
    ResizeGrad Splice LogSoftmax Call Custom CumSum SplitWithOverlap GenOP RaggedRange GLU
    TensorArray TensorArrayRead TensorArrayWrite Affine AllGather ReduceScatter DynamicQuant
    LSTMGradData LSTMGradWeight RandomNormal NLLLoss NLLLossGrad FormatTranspose GatherD
    GroupNormFusion Log1p TensorScatterAdd SparseFillEmptyRows SparseReshape SparseSegmentSum
    ScatterElements Triu Tril AdamWeightDecay FillV2
""".split()
"""Indexed by the primitive's code."""

_FUSED = "activation_type:i8"
_WINDOW = "_ _ stride:i64[] dilation:i64[] pad_mode:i8"
_POOL = f"kernel_size:i64[] strides:i64[] pad:i64[] pad_mode:i8 round_mode:i8 _ whole:bool {_FUSED}"

LAYOUTS = {
    **dict.fromkeys(["AddFusion", "MulFusion"], _FUSED),
    **dict.fromkeys(["AvgPoolFusion", "MaxPoolFusion"], _POOL),
    # The runtime never reads the activation of DivFusion, nor that of SubFusion.
    **dict.fromkeys(["BiasAdd", "DivFusion", "PReLUFusion", "SubFusion"], "_"),
    **dict.fromkeys(["Concat", "LogSoftmax", "OneHot", "Stack", "Unstack"], "axis:i64"),
    **dict.fromkeys(["SliceFusion", "Softmax", "Squeeze", "TileFusion", "Unsqueeze"], "axes:i64[]"),
    "Activation": f"{_FUSED} alpha:f32 min_val:f32 max_val:f32 approximate:bool",
    "ArgMaxFusion": "axis:i64 top_k:i64=1 keep_dims:bool out_max_value:bool",
    "ArgMinFusion": "axis:i64 top_k:i64 keep_dims:bool out_max_value:bool",
    "BatchNorm": "epsilon:f32 _ _",
    "BroadcastTo": "shape:i64[]",
    "Clip": "max_val:f32 min_val:f32",
    "ConstantOfShape": "data_type:i64 value:f32[]",
    "Conv2DFusion": f"{_WINDOW} pad_list:i64[] _ group:i64 _ _ {_FUSED}",
    "Conv2dTransposeFusion": (
        f"{_WINDOW} _ pad_list:i64[] _ group:i64 _ _ {_FUSED} output_paddings:i64[]"
    ),
    "Crop": "axis:i64 offsets:i64[]",
    "Custom": "type:str _",
    "DepthToSpace": "block_size:i64 _ mode:str",
    "Eltwise": "eltwise_mode:i8",
    "ExpFusion": "base:f32=-1 scale:f32=1 shift:f32",
    "Flatten": "axis:i64=1",
    "FullConnection": f"_ use_axis:bool axis:i64 {_FUSED}",
    "FusedBatchNorm": "epsilon:f32=0.0001 _ _",
    "InstanceNorm": "epsilon:f32",
    "L2NormalizeFusion": f"axes:i64[] epsilon:f32 {_FUSED}",
    "LayerNormFusion": "begin_norm_axis:i64 epsilon:f32=0.00001 _ begin_params_axis:i64",
    "LSTM": (
        "bidirectional:bool has_bias:bool _ _ _ _ _ zoneout_cell:f32 zoneout_hidden:f32 "
        "!proj_size:i64"
    ),
    "MatMulFusion": f"transpose_a:bool transpose_b:bool {_FUSED}",
    "PadFusion": "_ padding_mode:i8 constant_value:f32",
    "PowFusion": "scale:f32=1 shift:f32",
    "QuantDTypeCast": "_ _ axis:i64",
    "Range": "_ start:i64 limit:i64 delta:i64=1",
    "ReduceFusion": "keep_dims:bool reduce_mode:i8 reduce_to_end:bool coeff:f32",
    "Resize": (
        "_ method:i8 new_height:i64 new_width:i64 preserve_aspect_ratio:bool coordinates:i8 "
        "cubic_coeff:f32 _ _ _"
    ),
    "ScaleFusion": f"axis:i64 {_FUSED}",
    "SpaceToDepth": "block_size:i64 _",
    "Split": "_ size_splits:i64[] axis:i64",
    "StridedSlice": (
        "begin_mask:i64 end_mask:i64 ellipsis_mask:i64 new_axis_mask:i64 shrink_axis_mask:i64"
    ),
    "TopKFusion": "by_value:bool=1 axis:i64 _",
}
"""All the attributes in slot order. A `_` is one that the runtime ignores, or that shapes imply."""

CHOICES = {
    "activation_type": (
        "none relu sigmoid relu6 elu leaky_relu abs relu1 softsign softplus tanh selu hswish "
        "hsigmoid threshold_relu linear hard_tanh sign swish gelu fast_gelu"
    ),
    "coordinates": "asymmetric align_corners half_pixel",
    "eltwise_mode": "Mul Add Max",
    "method": "linear nearest cubic",
    "pad_mode": "explicit same valid",
    "padding_mode": "constant reflect symmetric",
    "reduce_mode": "Mean Max Min Prod Sum SumSquare L1 All L2",
    "round_mode": "floor ceil",
}
"""Our names for the values 0, 1, ... of each enumerated attribute."""


def read_primitive(primitive: Table | None) -> tuple[str, dict[str, Any], list[str]]:
    """The primitive's name, its attributes, and the names of those that are unhandled."""
    code = primitive.scalar(0, "u8") if primitive else 0
    name = NAMES[code] if code < len(NAMES) else f"primitive {code}"
    layout, table = LAYOUTS.get(name, ""), primitive.table(1) if primitive else None
    if table is None:
        if parse_layout(layout):
            raise FerryError(f"{name} has no attributes")
        return name, {}, []
    with located(name):
        return name, with_names(table.fields(layout), CHOICES), table.unhandled(layout)
