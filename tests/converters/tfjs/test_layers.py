import numpy as np
import pytest

from onnx_ferry import FerryError
from tests.support import layers
from tests.support.tfjs_files import (
    GraphModel,
    assert_close,
    check,
    random,
    run_file,
    run_operator,
    tensor,
)

IMAGE = random(2, 7, 6, 3)
FILTER = random(3, 2, 3, 4)
PLAIN = {"strides": [1, 1, 1, 1], "dilations": [1, 1, 1, 1], "padding": "SAME"}
ACTIVATIONS = {
    "Elu": lambda y, slope: np.where(y > 0, y, np.expm1(y)),
    "LeakyRelu": lambda y, slope: np.where(y > 0, y, 0.3 * y),
    "Prelu": lambda y, slope: np.where(y > 0, y, slope * y),
    "Relu": lambda y, slope: np.maximum(y, 0),
    "Relu6": lambda y, slope: np.clip(y, 0, 6),
    "Sigmoid": lambda y, slope: 1 / (1 + np.exp(-y)),
    "Tanh": lambda y, slope: np.tanh(y),
    None: lambda y, slope: y,
}


def convolve(x, weights, strides=(1, 1), dilations=(1, 1), padding="same"):
    return layers.convolution(x, np.moveaxis(weights, -1, 0), strides, dilations, padding)


def depthwise(x, weights, *geometry):
    planes = [convolve(x[..., [c]], weights[:, :, [c]], *geometry) for c in range(x.shape[-1])]
    return np.concatenate(planes, -1)


def padding_attributes(padding):
    if isinstance(padding, str):
        return {"padding": padding.upper()}
    return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *padding[0], *padding[1], 0, 0]}


@pytest.mark.parametrize("padding", ["same", "valid", [(1, 0), (2, 1)]])
@pytest.mark.parametrize(
    ("strides", "dilations"), [((2, 1), (1, 1)), ((4, 3), (1, 1)), ((1, 1), (2, 3))]
)
def test_convolutions(strides, dilations, padding):
    geometry = {"strides": [1, *strides, 1], "dilations": [1, *dilations, 1]}
    geometry |= padding_attributes(padding)
    for op, oracle in [
        ("Conv2D", convolve),
        ("DepthwiseConv2d", depthwise),
        ("DepthwiseConv2dNative", depthwise),
    ]:
        want = oracle(IMAGE, FILTER, strides, dilations, padding)
        check(op, IMAGE, FILTER.tolist(), want=want, **geometry)


def test_channels_first_convolution():
    bias, padding = random(4), [(1, 0), (2, 1)]
    y = convolve(IMAGE, FILTER, padding=padding) + bias
    check(
        "_FusedConv2D",
        np.moveaxis(IMAGE, -1, 1),
        *(x.tolist() for x in (FILTER, bias, bias)),
        **PLAIN | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 0, 2, 1]},
        data_format="NCHW",
        fused_ops=["BiasAdd", "Prelu"],
        num_args=2,
        want=np.moveaxis(ACTIVATIONS["Prelu"](y, bias), -1, 1),
    )


def test_volumes():
    x, weights = random(1, 4, 5, 3, 2), random(2, 3, 2, 2, 3)
    geometry = {"strides": [1, 2, 1, 2, 1], "padding": "SAME", "data_format": "NDHWC"}
    want = convolve(x, weights, (2, 1, 2), (1, 1, 1))
    check("Conv3D", x, weights.tolist(), dilations=[1] * 5, want=want, **geometry)
    windows = layers.windows(x, (2, 2, 2), (2, 1, 2), (1, 1, 1), "same", np.nan)
    for op, reduce in (("MaxPool3D", np.nanmax), ("AvgPool3D", np.nanmean)):
        check(op, x, ksize=[1, 2, 2, 2, 1], want=reduce(windows, (-3, -2, -1)), **geometry)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("op", "weights", "oracle"),
    [
        ("_FusedConv2D", FILTER, convolve),
        ("FusedDepthwiseConv2dNative", FILTER, depthwise),
        ("_FusedMatMul", FILTER[0, 0], np.matmul),
    ],
)
def test_fused_forms(op, weights, oracle, activation):
    x = IMAGE[0, 0] if op == "_FusedMatMul" else IMAGE
    y = oracle(x, weights)
    bias, slope = random(y.shape[-1]), -random(y.shape[-1])
    extras = [bias, slope] if activation == "Prelu" else [bias]
    check(
        op,
        x,
        *(operand.tolist() for operand in (weights, *extras)),
        **PLAIN,
        fused_ops=["BiasAdd", activation] if activation else ["BiasAdd"],
        num_args=len(extras),
        leakyrelu_alpha=0.3,
        want=ACTIVATIONS[activation](y + bias, slope),
    )


def test_a_fused_form_without_a_bias():
    want = ACTIVATIONS["Prelu"](convolve(IMAGE, FILTER), 0.5)
    fused = {"fused_ops": ["NoOp", "Prelu"], "num_args": 1}
    check("_FusedConv2D", IMAGE, FILTER.tolist(), [0.5], want=want, **PLAIN, **fused)


@pytest.mark.parametrize("operand", [tensor, list], ids=["input", "constant"])
@pytest.mark.parametrize("padding", ["same", "valid", [(1, 0), (2, 1)]])
@pytest.mark.parametrize("strides", [(1, 1), (2, 3)])
def test_the_transposed_convolution_is_the_adjoint(strides, padding, operand):
    shape = (1, 6, 7, 3)
    basis = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape[1:])
    responses = convolve(basis, FILTER, strides, padding=padding)
    dy = random(1, *responses.shape[1:])
    check(
        "Conv2DBackpropInput",
        operand(shape),
        FILTER.tolist(),
        dy,
        strides=[1, *strides, 1],
        **padding_attributes(padding),
        want=np.tensordot(responses, dy[0], 3).reshape(shape),
    )


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("kernel", "strides"), [((3, 2), (2, 2)), ((2, 2), (1, 4))])
@pytest.mark.parametrize(("op", "reduce"), [("MaxPool", np.nanmax), ("AvgPool", np.nanmean)])
def test_pools(op, reduce, kernel, strides, padding):
    geometry = {"ksize": [1, *kernel, 1], "strides": [1, *strides, 1], "padding": padding.upper()}
    check(op, IMAGE, want=layers.pool(reduce, IMAGE, kernel, strides, padding), **geometry)


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_an_image_that_turns_out_smaller_than_the_window_gives_no_result(op):
    geometry = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    check(op, random(1, 2, 7, 2), sizes=["dynamic"], want=np.zeros((1, 0, 3, 2)), **geometry)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_max_pool_skips_nan_and_starts_from_minus_infinity(padding):
    special = [np.nan, -np.inf, np.inf, np.finfo(np.float32).min, -1, 2]
    shares = [0.4, 0.4, 0.05, 0.05, 0.05, 0.05]
    x = np.random.default_rng(0).choice(np.float32(special), (2, 7, 6, 16), p=shares)
    want = layers.pool(np.nanmax, np.fmax(x, -np.inf), (2, 2), (2, 2), padding)
    geometry = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": padding.upper()}
    check("MaxPool", x, want=want, **geometry)


def test_a_window_in_which_nothing_beats_minus_infinity_has_no_place():
    x = np.float32([np.nan, -np.inf, np.nan, 2, np.nan, np.nan]).reshape(1, 1, 6, 1)
    want = [np.reshape(y, (1, 1, 3, 1)) for y in ([-np.inf, 2, -np.inf], np.int32([-1, 3, -1]))]
    geometry = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
    check("MaxPoolWithArgmax", x, want=tuple(want), **geometry)


def test_zeros_padded_before_a_max_pool_count(tmp_path):
    g, x, amounts = GraphModel(), -np.abs(IMAGE), [[0, 0], [1, 1], [1, 1], [0, 0]]
    padded = g.node("Pad", g.placeholder(x.dtype, x.shape), amounts)
    y = g.node("MaxPool", padded, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID")
    (got,) = run_file(g.write(tmp_path, y), x)
    assert_close(got, layers.pool(np.nanmax, np.pad(x, amounts), (3, 3), (2, 2), "valid"))


@pytest.mark.parametrize(("first", "second"), [(False, True), (True, False), (True, True)])
def test_matrix_products(first, second):
    a, b = random(2, 1, 3, 4), random(5, 4, 2)
    left, right = a.mT if first else a, b.mT if second else b
    flags = {"adj_x": first, "adj_y": second}
    check("BatchMatMulV2", left, right, want=a @ b, **flags)
    check("BatchMatMulV2", left, right[0], want=a @ b[0], **flags)
    check("BatchMatMul", left[:, 0], right[:2], want=a[:, 0] @ b[:2], **flags)
    flags = {"transpose_a": first, "transpose_b": second}
    check("MatMul", left[0, 0], right[0].tolist(), want=a[0, 0] @ b[0], **flags)


def test_bias_add():
    check("BiasAdd", IMAGE, [1.0, 2, 3], data_format="NHWC", want=IMAGE + tensor([1.0, 2, 3]))


@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
def test_batch_norm(op):
    scale, offset, mean, variance = statistics = np.abs(random(4, 3))
    want = (IMAGE - mean) / np.sqrt(variance + 0.01) * scale + offset
    check(op, IMAGE, *statistics.tolist(), epsilon=0.01, want=want)


def test_local_response_norm():
    x = random(1, 2, 2, 6)
    sums = np.stack([np.square(x[..., max(c - 2, 0) : c + 3]).sum(-1) for c in range(6)], -1)
    want = x / (2 + 0.5 * sums) ** 0.75
    check("LRN", x, depth_radius=2, bias=2.0, alpha=0.5, beta=0.75, want=want)


@pytest.mark.parametrize("size", [[14, 12], [3, 10], [1, 1], tensor([10, 4])])
@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners", "half_pixel"])
def test_resizing(coordinates, size):
    flags = {
        "align_corners": coordinates == "align_corners",
        "half_pixel_centers": coordinates == "half_pixel",
    }
    want = layers.resize_linear(IMAGE, size, coordinates)
    check("ResizeBilinear", IMAGE, size, want=want, **flags)
    rows, columns = (
        (layers.source_positions(old, new, coordinates) + 0.5 * any(flags.values())).astype(int)
        for old, new in zip(IMAGE.shape[1:3], size, strict=True)
    )
    check("ResizeNearestNeighbor", IMAGE, size, want=IMAGE[:, rows][:, :, columns], **flags)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Conv2D", [IMAGE, FILTER], {"strides": [2, 1, 1, 1]}, "1 for the batch"),
        ("Conv2D", [IMAGE, FILTER], {"padding": "FULL"}, "unsupported padding FULL"),
        ("Conv2D", [IMAGE, FILTER[0]], {}, "do not fit"),
        ("DepthwiseConv2dNative", [IMAGE, FILTER], {"data_format": "NCHW"}, "NCHW"),
        ("MaxPool", [IMAGE], {"ksize": [1, 1, 2, 2], "data_format": "NCHW"}, "NCHW"),
        ("_FusedConv2D", [IMAGE, FILTER], {"fused_ops": ["FusedBatchNorm"]}, "fused_ops"),
        ("_FusedConv2D", [IMAGE, FILTER], {"fused_ops": ["BiasAdd"]}, "1 extra inputs"),
        ("Conv2DBackpropInput", [[1] * 4, FILTER, IMAGE], {"dilations": [1, 2, 2, 1]}, "dilations"),
        ("FusedBatchNormV3", [IMAGE, [1.0], [1.0], [], []], {}, "training mode"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(FerryError, match=message):
        run_operator(op, *operands, **PLAIN | attributes)


@pytest.mark.parametrize("op", ["AvgPool3D", "Conv3D", "MaxPool3D"])
def test_same_padding_centres_small_windows_in_three_dimensions(op):
    x = random(1, 4, 6, 8, 1)
    weights = [np.ones((1, 1, 1, 1, 1)).tolist()] if op == "Conv3D" else []
    window = {"ksize": [1] * 5, "strides": [1, 4, 3, 2, 1], "padding": "SAME"}
    check(op, x, *weights, want=x[:, 2::4, 1::3, 1::2], **window)


def test_an_infinite_weight_skips_the_padding():
    weights = np.ones((3, 3, 1, 1))
    weights[0, 0] = np.inf
    want = np.reshape([4, 4, 4, np.inf], (1, 2, 2, 1))
    check("Conv2D", np.ones((1, 2, 2, 1), np.float32), weights.tolist(), want=want, **PLAIN)
