"""Each lowering, against onnxruntime or NumPy."""

import itertools

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.rescale import Rescale
from tests.support.operator_cases import CASES, IMAGE, LINE, UNARY, single
from tests.support.running import build, run
from tests.support.tflite_target import assert_computes_alike, assert_gives, operators, written
from tests.support.tosa_files import integers
from tests.support.tosa_target import model_of, normal

MORE = {
    "Erf": (IMAGE * 2,),
    "Det": (normal(2, 3, 3),),
    "SpaceToDepth<blocksize=2>": (normal(1, 3, 4, 6),),
    "MaxPool<kernel_shape=[2,2,3],pads=[1,0,1,0,1,1],strides=[1,2,2]>": (normal(1, 2, 4, 5, 6),),
    "MaxPool<kernel_shape=[3],pads=[1,1],strides=[2]>": (-abs(normal(1, 2, 8)),),
    "AveragePool<kernel_shape=[3,3],pads=[1,1,1,1],strides=[2,2]>": (normal(1, 2, 6, 8),),
    "Conv<group=2>": (normal(1, 4, 3, 4, 5), normal(6, 2, 2, 2, 2), normal(6)),
    "ConvTranspose<strides=[2,1,2]>": (normal(1, 2, 2, 3, 2), normal(2, 3, 2, 2, 3)),
    "MatMul": (normal(5), normal(3, 5, 2)),
    "GridSample": (IMAGE, normal(2, 3, 5, 2)),
    "STFT": (normal(1, 40, 1), np.int64(4), normal(8)),
    "NonZero": (IMAGE > 1,),
    "Compress<axis=1>": (LINE, [True, False, True]),
    "ArgMax<axis=1>": (np.int64([[1, 2**40, 2**40], [-3, -2, -2]]),),
    "ReduceMax": (IMAGE > 2, [1]),
    'ScatterND<reduction="max">': (LINE, [[1], [1]], normal(2, 4, 11, seed=1)),
    "MatMulInteger": (integers(np.uint8, 3, 700), integers(np.uint8, 700, 2), np.uint8(7)),
    "Slice": (IMAGE, [-1], [-(2**63)], [2], [-1]),
    "Tile": (integers(np.int8, 2, 3), [2, 2]),
}


@pytest.mark.parametrize("head", UNARY)
def test_one_input(head):
    assert_computes_alike(single(head, IMAGE * 2), IMAGE * 2)


@pytest.mark.parametrize(("head", "operands"), [*CASES.items(), *MORE.items()], ids=[*CASES, *MORE])
def test_with_constants(head, operands):
    assert_computes_alike(single(head, *operands), operands[0])


@pytest.mark.parametrize("places", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize(
    ("mode", "size", "operator"),
    [
        ('"nearest",nearest_mode="round_prefer_ceil"', [4, 13, 17], None),
        ('"linear"', [4, 15, 5], "RESIZE_BILINEAR"),
        ('"linear"', [4, 7, 20], "RESIZE_BILINEAR"),
        ('"cubic"', [4, 9, 20], "GATHER"),
    ],
)
def test_resize(places, mode, size, operator):
    head = f'Resize<mode={mode},coordinate_transformation_mode="{places}">'
    data = assert_computes_alike(single(head, IMAGE, None, None, [2, *size]), IMAGE)
    assert operator is None or operator in operators(data)


@pytest.mark.parametrize(("head", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_is_a_loop_and_keeps_no_state(head, gates):
    x, outputs = normal(3, 2, 4), ("y", "h")
    weights = normal(2, gates * 5, 4), normal(2, gates * 5, 5) / 2, normal(2, gates * 10)
    head += '<hidden_size=5,direction="bidirectional">'
    model = single(head, x, *weights, np.int32([3, 2]), normal(2, 2, 5), outputs=outputs)
    assert operators(assert_computes_alike(model, x))["WHILE"] == 2


@pytest.mark.parametrize("head", ["Unique", "Unique<sorted=0>", "Unique<axis=0>"])
def test_unique(head):
    x = np.int64([[5, 2**40], [-1, 5], [5, 2**40], [-1, -7]])
    assert_computes_alike(single(head, x, outputs="yijk"), x)


@pytest.mark.parametrize(("classes", "least"), [(1, 0.25), (5, 0.25), (1, 2), (5, 2)])
def test_suppression_keeps_the_first_of_equals_and_a_box_at_the_threshold(classes, least):
    corners = np.random.default_rng(0).integers(0, 4, (2, 30, 2))
    boxes = np.float32(np.concatenate([corners, corners + 3], axis=2))
    scores = np.float32(np.random.default_rng(1).integers(0, 4, (2, classes, 30))) / 4
    limits = {"k": [2**40], "overlap": np.float32([0.5]), "least": np.float32([least])}
    inputs = {"boxes": boxes, "scores": scores}
    model = model_of("y = NonMaxSuppression(boxes, scores, k, overlap, least)", inputs, limits)
    assert "NON_MAX_SUPPRESSION_V4" in operators(assert_computes_alike(model, boxes, scores))


def edges(dtype):
    limits = np.iinfo(dtype)
    ends = np.array([limits.min + 1, limits.max // 2, limits.max - 1, 1, 7, 33], dtype)
    numbers = np.concatenate([ends, ~ends, integers(dtype, 6) | 1])
    return np.array([*itertools.product(numbers, repeat=2)], dtype).T.copy()


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_integers_over_their_whole_range(dtype):
    a, b = edges(dtype)
    expected = {
        "Add": a + b,
        "Mul": a * b,
        "Div": (a - np.fmod(a, b)) // b,
        "Mod": a % b,
        "Mod<fmod=1>": np.fmod(a, b),
        "Max": np.maximum(a, b),
        "Less": a < b,
        "BitwiseAnd": a & b,
        "BitwiseOr": a | b,
    }
    if a.dtype.kind == "u":
        expected |= {'BitShift<direction="LEFT">': a << b, 'BitShift<direction="RIGHT">': a >> b}
    names = [f"y{index}" for index in range(len(expected))]
    nodes = " ".join(f"{name} = {head}(a, b)" for name, head in zip(names, expected, strict=True))
    data, _ = written(model_of(nodes, {"a": a, "b": b}, outputs=names))
    assert_gives(data, [a, b], expected.values())


@pytest.mark.parametrize("twice", [0, 1])
def test_a_rescale_keeps_its_bits(twice):
    x = np.concatenate(
        [integers(np.int32, 50, 3), integers(np.int16, 50, 3), integers(np.int8, 50, 3)]
    )
    vectors = (
        np.int32([2**30 + 7, 2**31 - 1, 1234567890]),
        np.int8([28, 38, 55]),
        np.int32([0, -5, 9]),
    )
    model = build(lambda x: Rescale(double_round=twice, output_zero_point=-3)(x, *vectors), x)
    assert_gives(written(model)[0], [x], run(model, x, route="portable"))


def test_float16_is_computed_in_float32_and_cast_only_at_the_ports():
    x = LINE.astype(np.float16)
    model = model_of("a = Tanh(x) b = Mul(a, x) y = Softmax(b)", {"x": x})
    assert operators(assert_computes_alike(model, x))["CAST"] <= 3


def test_a_row_that_is_wholly_masked_is_found():
    nodes = """
        bias = Where(mask, zero, never) a = Add(x, bias) s = Softmax(a) n = IsNaN(s)
        y = Where(n, zero, s) peak = ReduceMax(a, last) z = Mul(peak, two)
    """
    inputs = {"x": normal(2, 2, 3), "mask": np.array([[True, False, True], [False] * 3])}
    numbers = {
        "zero": np.float32(0),
        "never": np.float32(-np.inf),
        "two": np.float32(2),
        "last": [-1],
    }
    assert_computes_alike(model_of(nodes, inputs, numbers, "yz"), *inputs.values())


def test_slopes_that_would_broadcast_their_input_are_refused():
    with pytest.raises(ferry.FerryError, match=r"node 'y'.*must broadcast to its input"):
        written(single("PRelu", normal(2, 1, 5), normal(3, 1)))


def test_the_log_of_an_empty_sum_is_infinite():
    x = normal(2, 0, 3)
    model = model_of("y = ReduceLogSumExp(x, axes)", {"x": x}, {"axes": [1]})
    assert_gives(written(model)[0], [x], [np.full((2, 1, 3), -np.inf, np.float32)])


def test_our_operators_and_a_users_are_written_as_their_bodies():
    @ferry.operator(domain="to_tflite", shape=lambda x: (x.dtype, x.shape), body=lambda x: x + x)
    def twice(x):
        return x + x

    x = np.float32([3, 1, 3, 2])
    data, _ = written(build(lambda x: ferry.unique(twice(x)), x))
    assert_gives(data, [x], [np.float32([6, 2, 4]), np.int32([0, 1, 0, 2])])
