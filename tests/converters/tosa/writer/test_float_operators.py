"""Each lowering, against onnxruntime."""

import numpy as np
import pytest

from tests.support.tosa_target import assert_computes_alike, model_of, normal, operators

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


@pytest.mark.parametrize("head", UNARY)
def test_one_input(head):
    assert_computes_alike(single(head, IMAGE * 2), IMAGE * 2)


@pytest.mark.parametrize("head", CASES)
def test_with_constants(head):
    assert_computes_alike(single(head, *CASES[head]), CASES[head][0])


@pytest.mark.parametrize("places", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize(
    ("mode", "size", "operator"),
    [
        ('"nearest",nearest_mode="floor"', [14, 18], "RESIZE"),
        ('"nearest"', [10, 4], "RESIZE"),
        ('"linear"', [15, 5], "RESIZE"),
        ('"cubic"', [9, 20], "GATHER"),
    ],
)
def test_resize(places, mode, size, operator):
    head = f'Resize<mode={mode},coordinate_transformation_mode="{places}">'
    data = assert_computes_alike(single(head, IMAGE, None, None, [2, 4, *size]), IMAGE)
    assert operator in operators(data)


@pytest.mark.parametrize(
    ("head", "gates"),
    [("LSTM<", 4), ("GRU<", 3), ("GRU<linear_before_reset=1,", 3), ("RNN<", 1)],
)
def test_recurrent_layers_with_lengths_and_first_states(head, gates):
    x, outputs = normal(3, 2, 4), ("y", "h", "c")[: 2 + (gates == 4)]
    weights = normal(2, gates * 5, 4), normal(2, gates * 5, 5) / 2, normal(2, gates * 10)
    more = [normal(2, 2, 5, seed=1), normal(2, 15)] if gates == 4 else []
    head += 'hidden_size=5,direction="bidirectional">'
    model = single(head, x, *weights, np.int32([3, 2]), normal(2, 2, 5), *more, outputs=outputs)
    assert_computes_alike(model, x)


def test_top_k_takes_the_first_of_equals():
    x = np.float32([[1, 3, 3, -np.inf, -np.inf], [2, 2, 2, 2, 5]])
    assert_computes_alike(single("TopK", x, [5], outputs=("y", "i")), x)


def test_a_quotient_that_is_rounded_has_its_last_bit_right():
    b = np.arange(1, 2000, dtype=np.float32)
    inputs = {"a": np.stack([b, b * 3, np.nextafter(b * 7, 0), b * np.inf]), "b": b}
    assert_computes_alike(model_of("q = Div(a, b) y = Floor(q)", inputs), *inputs.values())


@pytest.mark.parametrize(
    ("opset", "head", "constants"),
    [
        (9, 'Upsample<mode="linear">', [np.float32([1, 1, 2, 3])]),
        (10, 'Resize<mode="linear">', [np.float32([1, 1, 0.5, 2])]),
        (10, "Clip<min=-0.5>", []),
        (11, "Softmax", []),
        (12, "ReduceSum<axes=[1]>", []),
        (23, "RMSNormalization", [normal(9)]),
        (23, "Attention<is_causal=1>", [normal(2, 4, 7, 9, seed=1), normal(2, 4, 7, 3)]),
        (24, "Swish", []),
        (24, "Swish<alpha=2.0>", []),
    ],
)
def test_other_opsets(opset, head, constants):
    assert_computes_alike(single(head, IMAGE, *constants, opset=opset), IMAGE)


def test_transposes_stay_only_at_the_ports():
    nodes = """
        a = Conv(x, w) b = HardSwish(a) c, d = Split<axis=1,num_outputs=2>(b)
        e = Concat<axis=1>(d, c) f = InstanceNormalization(e, g, g) h = Softmax<axis=1>(f)
        i = MaxPool<kernel_shape=[2,2]>(h) j = Flatten(i) y = MatMul(j, m)
    """
    constants = {"w": normal(6, 4, 3, 3), "g": normal(6), "m": normal(144, 3)}
    data = assert_computes_alike(model_of(nodes, {"x": IMAGE}, constants), IMAGE)
    assert operators(data)["TRANSPOSE"] == 1


def test_a_long_concat_keeps_to_the_level():
    model = model_of(f"y = Concat<axis=0>({', '.join(['x'] * 130)})", {"x": LINE})
    assert operators(assert_computes_alike(model, LINE))["CONCAT"] == 4


def test_a_transpose_of_too_many_axes_merges_those_that_stay_together():
    nodes = "a = Reshape(x, cut) b = Transpose<perm=[3,4,0,1,6,2,5]>(a) y = Flatten(b)"
    x = normal(288)
    assert_computes_alike(model_of(nodes, {"x": x}, {"cut": [2, 3, 2, 2, 3, 2, 2]}), x)


def test_ports_that_no_node_touches():
    inputs = {"x": LINE, "unused": IMAGE}
    model = model_of("y = Identity(c) z = Identity(x)", inputs, {"c": normal(3)}, "yz")
    model.graph.output.append(model.graph.input[0])
    assert_computes_alike(model, *inputs.values())
