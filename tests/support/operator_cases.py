"""Standard operators with their operands, which every target is tested on."""

import numpy as np

from tests.support.tosa_target import model_of, normal

IMAGE, LINE, VOLUME = normal(2, 4, 7, 9), normal(2, 4, 11), normal(1, 2, 4, 5, 6)
UNARY = """
    Atan Celu Cosh Elu Gelu Gelu<approximate="tanh"> HardSigmoid HardSwish Hardmax LeakyRelu
    LogSoftmax<axis=1> LpNormalization Mish Round Selu Shrink<bias=0.2> Sign Sinh Softmax<axis=2>
    Softplus Softsign ThresholdedRelu Cast<to=6> Cast<to=9> ArgMin<axis=1,select_last_index=1>
    ReduceL1 ReduceL2 ReduceLogSumExp ReduceMean ReduceMin ReduceSumSquare GlobalAveragePool
    LRN<size=3> Trilu Flatten<axis=2> DepthToSpace<blocksize=2> DepthToSpace<blocksize=2,mode="CRD">
    MaxPool<kernel_shape=[3,2],strides=[2,3],ceil_mode=1>
    MaxPool<kernel_shape=[2,2],strides=[2,2],pads=[1,1,1,1],ceil_mode=1>
    MaxPool<kernel_shape=[2,3],dilations=[2,2],pads=[1,0,0,1]>
    AveragePool<kernel_shape=[3,3],strides=[2,2],auto_pad="SAME_LOWER">
    AveragePool<kernel_shape=[3,3],strides=[3,3],pads=[1,1,1,1],ceil_mode=1,count_include_pad=1>
    AveragePool<kernel_shape=[2,3],dilations=[2,2],strides=[2,3],pads=[1,0,0,1],ceil_mode=1>
    AveragePool<kernel_shape=[2,3],dilations=[3,1],pads=[1,0,0,1],count_include_pad=1>
    LpPool<kernel_shape=[3,2],strides=[2,1],pads=[1,0,0,1],p=3> GlobalLpPool
    MeanVarianceNormalization
""".split()
CASES = {
    "Conv<strides=[2,3],pads=[1,0,2,1],dilations=[2,1]>": (IMAGE, normal(3, 4, 2, 2), normal(3)),
    "Conv<strides=[2,2]>": (IMAGE, normal(3, 4, 2, 2)),
    'Conv<group=2,auto_pad="SAME_UPPER">': (IMAGE, normal(6, 2, 2, 3), normal(6)),
    "Conv<group=4>": (IMAGE, normal(8, 1, 3, 3)),
    "Conv<pads=[2,0]>": (LINE, normal(3, 4, 3)),
    "Conv<group=1>": (VOLUME, normal(3, 2, 2, 2, 2)),
    "ConvTranspose<strides=[2,3],pads=[1,0,0,1],output_padding=[1,2]>": (
        IMAGE,
        normal(4, 3, 3, 2),
        normal(3),
    ),
    "ConvTranspose<strides=[2,2],group=2,dilations=[1,2]>": (IMAGE, normal(4, 3, 3, 2)),
    'ConvTranspose<strides=[2],auto_pad="SAME_UPPER">': (LINE, normal(4, 3, 3)),
    'ConvTranspose<strides=[2],auto_pad="SAME_LOWER",output_padding=[1]>': (LINE, normal(4, 3, 4)),
    "ConvTranspose<pads=[3,2,0,0]>": (IMAGE, normal(4, 3, 2, 2)),
    "AveragePool<kernel_shape=[2,2,3],pads=[1,0,1,0,1,1]>": (VOLUME,),
    "MatMul": (IMAGE, normal(4, 9, 2)),
    "Gemm<transB=1,alpha=0.5,beta=2.0>": (normal(3, 4), normal(5, 4), normal(5)),
    'Einsum<equation="bc...w,cwk->k...b">': (IMAGE, normal(4, 9, 3)),
    "DFT<onesided=1>": (normal(2, 6, 1),),
    "BatchNormalization": (IMAGE, normal(4), normal(4, seed=1), normal(4, seed=2), normal(4) ** 2),
    "InstanceNormalization": (IMAGE, normal(4), normal(4, seed=1)),
    "GroupNormalization<num_groups=2>": (IMAGE, normal(4), normal(4, seed=1)),
    "LayerNormalization<axis=2>": (IMAGE, normal(7, 9)),
    "Pow": (IMAGE, np.float32(-3)),
    "Pow ": (LINE, np.arange(11, dtype=np.float32) - 5),
    "Mod": (np.arange(-9, 9, dtype=np.int32), np.int32(-4)),
    "CumSum<exclusive=1,reverse=1>": (IMAGE, np.int32(-1)),
    "Slice": (IMAGE, [8, -1, 1], [0, -99, 99], [3, 0, 2], [-3, -1, 4]),
    'Pad<mode="reflect">': (IMAGE, [0, 0, 2, -1, 0, 1, 3, 2]),
    'Pad<mode="edge">': (LINE, [0, 0, 2, 0, 1, 3]),
    "Pad": (LINE, [-1, 2, 3, -2], np.float32(7), [1, 2]),
    "Expand": (normal(3, 1), [2, 1, 4]),
    "Gather<axis=2>": (IMAGE, [[6, -1], [0, 2]]),
    "Gather<axis=1>": (IMAGE > 0, [3, 0, 1]),
    "GatherElements<axis=1>": (LINE, [[[3, -1], [0, 2]]]),
    "GatherND<batch_dims=1>": (IMAGE, [[[3, -1]], [[0, 2]]]),
    "ScatterND": (LINE, [[1, -1], [0, 2]], normal(2, 11)),
    'ScatterND<reduction="add">': (LINE, [[1], [1]], normal(2, 4, 11, seed=1)),
    "ScatterElements<axis=2>": (LINE, [[[3, -1], [0, 2]]], normal(1, 2, 2)),
    "ReverseSequence": (LINE, [2, 1, 2, 1]),
    "OneHot<axis=0>": (np.array([0, -1, 2]), np.int64(4), np.float32([3, 5])),
}


def single(head, x, *constants, outputs=("y",), opset=21):
    named = {f"c{i}": item for i, item in enumerate(constants) if item is not None}
    names = ["x", *(f"c{i}" if item is not None else '""' for i, item in enumerate(constants))]
    text = f"{', '.join(outputs)} = {head}({', '.join(names)})"
    return model_of(text, {"x": x}, named, outputs, opset)
