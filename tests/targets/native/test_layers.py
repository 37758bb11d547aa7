"""Which layers get kernels, and that the model then gives what plain onnxruntime does."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.kernels.layers.lending import lending, lent_if_possible
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.targets.native import pipeline
from tests.support.fusing import assert_as_plain, unfused_types, whole_range

RANDOM = np.random.default_rng(0)
ROUNDING = {"rtol": 1e-4, "atol": 1e-4}
IMAGE = (2, 16, 12, 10)


@pytest.fixture(autouse=True)
def _only_layers(request, monkeypatch, every_layer):
    """So that what is left unfused shows."""
    if "default_threshold" not in request.fixturenames:
        for name in ("fuse_regions", "join_sequences"):
            monkeypatch.setattr(pipeline, name, lambda _: False)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model_of(function, dtype, shape):
    g = ferry.Graph()
    results = function(g.op, g.input("x", dtype, shape))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(f"y{index}", result)
    return g.model()


def conv(op, x, outputs=16, size=3, group=1, **attributes):
    weights = floats(outputs, x.shape[1] // group, *[size] * (x.ndim - 2)) / 8
    attributes = attributes or {"pads": [size // 2] * 2 * (x.ndim - 2)}
    return op.Conv(x, weights, floats(outputs), group=group, **attributes)


def blaze_block(op, x):
    y = conv(op, conv(op, x, group=16, strides=[2, 2], auto_pad="SAME_UPPER"), 28, 1)
    pooled = op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], outputs=1)[0]
    return op.PRelu(y + op.Pad(pooled, [0, 0, 0, 0, 0, 12, 0, 0]), floats(28, 1, 1))


def resize(**attributes):
    return lambda op, x: op.Resize(x, None, np.float32([1, 1, 2, 3]), **attributes)


BETWEEN_CONVOLUTIONS = {
    "residual": (blaze_block, []),
    "excitation": (lambda op, x: x * conv(op, op.GlobalAveragePool(x), 16, 1), ["Mul"]),
    "mean": (lambda op, x: x - op.ReduceMean(x, [-1, 2]), ["Sub"]),
    "channel maximum": (lambda op, x: x - op.ReduceMax(x, [1]), ["ReduceMax", "Sub"]),
    "average": (
        lambda op, x: op.AveragePool(x, kernel_shape=[3, 2], pads=[1, 0, 2, 1], outputs=1)[0],
        [],
    ),
    "half pixel": (resize(mode="linear"), []),
    "corners": (resize(mode="linear", coordinate_transformation_mode="align_corners"), []),
    "nearest": (resize(), []),
    "transposed": (
        lambda op, x: op.ConvTranspose(x, floats(16, 16, 4, 2), strides=[2, 2], pads=[1, 0, 1, 0]),
        [],
    ),
    "concat": (lambda op, x: op.Concat(x, floats(2, 3, 12, 10), x, axis=-3), ["Concat"]),
    "split": (lambda op, x: op.Split(x, [5, 7], axis=2, outputs=2)[1], ["Split"]),
    "slice": (lambda op, x: op.Slice(x, [1, 2], [9, 7], [1, -1]), ["Slice"]),
    "pad": (lambda op, x: op.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode="reflect"), ["Pad"]),
    "row constant": (lambda op, x: op.Softmax(x + floats(10), axis=1), ["Add", "Softmax"]),
}


@pytest.mark.parametrize("name", BETWEEN_CONVOLUTIONS)
def test_a_stretch_is_permuted_only_at_its_ends(name):
    middle, left = BETWEEN_CONVOLUTIONS[name]
    model = model_of(lambda op, x: conv(op, middle(op, conv(op, x))), np.float32, IMAGE)
    assert unfused_types(model) == ["OnnxFerryPermute", *left, "OnnxFerryPermute"]
    assert_as_plain(model, [floats(*IMAGE)], threads=2, **ROUNDING)


@pytest.mark.parametrize(
    "middle",
    [
        resize(mode="cubic"),
        lambda op, x: op.AveragePool(x, kernel_shape=[3, 3], dilations=[2, 2], outputs=1)[0],
        lambda op, x: op.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, outputs=1)[0],
        lambda op, x: op.ConvTranspose(x, floats(16, 16, 3, 3), strides=[2, 2]),
        lambda op, x: conv(op, x, auto_pad="SAME_LOWER", size=2),
    ],
)
def test_what_has_no_kernel_keeps_its_layout(middle):
    model = model_of(lambda op, x: conv(op, middle(op, conv(op, x))), np.float32, IMAGE)
    assert unfused_types(model).count("OnnxFerryPermute") == 4
    assert_as_plain(model, [floats(*IMAGE)], **ROUNDING)


def test_a_models_own_transposes_cancel_and_inner_outputs_stay():
    def network(op, x):
        y = conv(op, op.Transpose(x, perm=[0, 3, 1, 2]))
        return y, op.Transpose(conv(op, y), perm=[0, 2, 3, 1])

    model = model_of(network, np.float32, ("n", "h", "w", 3))
    assert unfused_types(model) == ["OnnxFerryPermute"]
    assert_as_plain(model, [floats(1, 1, 1, 3)], [floats(3, 70, 9, 3)], threads=2, **ROUNDING)


def test_convolving_along_one_axis():
    model = model_of(lambda op, x: conv(op, x, dilations=[3], strides=[2]), np.float32, (2, 5, 700))
    assert unfused_types(model) == 2 * ["OnnxFerryPermute"]
    assert_as_plain(model, [floats(2, 5, 700)], **ROUNDING)


def test_the_repair_of_a_max_pool_becomes_one_maximum():
    def network(op, x):
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        marks = op.HardSigmoid(x, alpha=0.5, beta=float(np.finfo(np.float32).max))
        means = op.Conv(marks, np.full((16, 1, 2, 2), 0.125, np.float32), group=16, **window)
        return op.MaxPool(x, outputs=1, **window)[0] / op.Ceil(means)

    model = model_of(network, np.float32, IMAGE)
    assert unfused_types(model) == 2 * ["OnnxFerryPermute"]
    assert_as_plain(model, [RANDOM.choice(np.float32([np.nan, 1, 2, *5 * [-np.inf]]), IMAGE)])


def test_products_of_floats():
    def network(op, x):
        y = op.Gemm(x, floats(16, 9), floats(1, 16), transB=1) @ floats(16, 16)
        return y.reshape([3, 4, 16]) @ y.reshape([3, 16, 4])

    model = model_of(network, np.float32, (12, 9))
    assert set(unfused_types(model)) == {"Reshape"}
    assert_as_plain(model, [floats(12, 9)], **ROUNDING)


def rescale(sums, dtype, shift):
    channels = sums.shape[-1]
    multipliers = RANDOM.integers(2**30, 2**31, channels, np.int32)
    shifts = RANDOM.integers(shift, shift + 3, channels, np.int8)
    code = {"i1": 3, "u1": 2, "i2": 5}[dtype]
    operator = Rescale(
        output_type=code, double_round=1, output_zero_point=7, min=np.iinfo(dtype).min + 3
    )
    return operator(sums, multipliers, shifts, RANDOM.integers(-999, 999, channels, np.int32))[0]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2"])
def test_a_quantized_network_keeps_every_bit(dtype):
    zeros = np.array(5, dtype), np.int8(0)

    def layer(operator, x, *shape):
        return rescale(operator(x, whole_range(RANDOM, np.int8, shape), *zeros)[0], dtype, 37)

    def network(op, x):
        x = layer(IntegerConv(strides=(2, 2), same_padding=1), x, 24, 3, 3, 3)
        y = layer(IntegerConv(groups=24, pads=(2, 2, 2, 2)), x, 24, 5, 5, 1)
        y = rescale(x.astype(np.int32) + y.astype(np.int32), dtype, 31)
        y = layer(IntegerConvTranspose(strides=(2, 2), pads=(0, 1, 1, 0)), y, 24, 3, 3, 24)
        (y,) = IntegerMaxPool(kernel_shape=(3, 3), strides=(2, 2), same_padding=1)(y)
        return y, layer(IntegerMatMul(), IntegerAveragePool()(y, zeros[0], zeros[0])[0], 24, 10)

    model = model_of(network, dtype, ("n", 21, 30, 3))
    assert unfused_types(model) == []
    assert_as_plain(
        model, *([whole_range(RANDOM, dtype, (n, 21, 30, 3))] for n in (1, 3)), threads=2
    )


def test_a_blend_of_gathered_integers_is_a_resize():
    def network(op, x):
        x, near = x.astype(np.int32), np.arange(9) // 3
        for axis, shape in ((1, (9, 1, 1)), (2, (9, 1))):
            share = RANDOM.integers(0, 1025, shape, np.int32)
            x = (
                op.Gather(x, near, axis=axis) * (1024 - share)
                + op.Gather(x, near + 1, axis=axis) * share
            )
        return rescale(x, "i1", 51)

    model = model_of(network, np.int8, (2, 4, 5, 21))
    assert unfused_types(model) == ["Cast"]
    assert_as_plain(model, [whole_range(RANDOM, np.int8, (2, 4, 5, 21))])


@pytest.mark.usefixtures("default_threshold")
@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (conv, (1, 2, 4, 4)),
        (lambda op, x: op.Relu(op.Conv(x, floats(64, 64, 5, 5))), (1, 64, 56, 56)),
        (lambda op, x: x @ x, (384, 384)),
    ],
    ids=["tiny", "suits its blocked layout", "large product"],
)
def test_onnxruntime_keeps_what_it_does_well(network, shape):
    model = model_of(network, np.float32, shape)
    assert unfused_types(model) == [node.op_type for node in model.graph.node]


def test_a_product_takes_any_number_of_rows():
    def network(op, x):
        return op.Relu(x @ (floats(600, 600) / 25) + floats(600)) + x

    model = model_of(network, np.float32, ("n", "length", 600))
    assert unfused_types(model) == []
    feeds = ([floats(*rows, 600)] for rows in [(1, 1), (2, 1), (1, 6), (0, 3), (3, 211)])
    assert_as_plain(model, *feeds, threads=2, **ROUNDING)


def test_batch_normalization_follows_the_layers():
    def network(op, x):
        for _ in range(2):
            statistics = floats(16), floats(16), floats(16), floats(16) ** 2 + 1
            x = conv(op, op.Relu(op.BatchNormalization(conv(op, x), *statistics)))
        return x

    model = model_of(network, np.float32, IMAGE)
    assert unfused_types(model) == ["OnnxFerryPermute"] * 2
    assert_as_plain(model, [floats(*IMAGE)], rtol=1e-3, atol=1e-3)


def test_transposed_weights_are_left_to_be_folded():
    def network(op, x):
        weights = op.Neg(op.Transpose(floats(16, 3, 3, 16), perm=[0, 3, 1, 2]))
        return op.Conv(conv(op, x), weights)

    model = model_of(network, np.float32, IMAGE)
    assert unfused_types(model).count("OnnxFerryPermute") == 2
    assert_as_plain(model, [floats(*IMAGE)], **ROUNDING)


@pytest.mark.parametrize("terms", [511, 512, 513])
@pytest.mark.parametrize("bias", [0, 2**31 - 1])
def test_sums_of_int16_at_the_edge_of_int32(terms, bias):
    weights, biases = np.full((terms, 8), -128, np.int8), np.full(8, bias, np.int32)

    def layer(_, x):
        (sums,) = IntegerMatMul()(x, weights, np.int16(0), np.int8(0))
        return Rescale(output_type=6)(sums, np.int32([1]), np.int8([4]), biases)

    x = np.repeat(np.int16([[-32768], [32767], [1]]), terms, axis=1)
    model = model_of(layer, np.int16, x.shape)
    assert unfused_types(model) == []
    (y,) = ferry.session(model).run(None, {"x": x})
    np.testing.assert_array_equal(y, (x.astype(np.int64) @ weights + bias + 8) >> 4)


def test_equal_weights_are_lent_once():
    weights = RANDOM.integers(0, 256, (4, 1 << 13), np.uint8)
    other = np.concatenate([weights[:1] ^ 1, weights[1:]])
    with lending():
        first, again, another = (lent_if_possible(x)[0] for x in (weights, weights.copy(), other))
    assert first == again == weights.ctypes.data
    assert another == other.ctypes.data
