"""Models as other tools write and edit them give what plain onnxruntime does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import onnx_ferry as ferry
from tests.support.fusing import assert_as_plain, unfused_types
from tests.support.running import run

RANDOM = np.random.default_rng(0)
ROUNDING = {"rtol": 1e-4, "atol": 1e-4}
CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, w)"

pytestmark = pytest.mark.usefixtures("every_layer")


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def parsed(graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {graph}')
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("image", [(7, 9), ("H", "W")], ids=["resized", "symbolic"])
def test_an_input_that_was_changed_after_shape_inference(image):
    model = parsed(
        f"""(float[1, 8, 6, 6] x) => (float[?, ?, ?, ?] y)
        {{ {CONV} r = Resize<mode = "linear">(c, , s) y = Relu(r) }}""",
        w=floats(8, 8, 3, 3),
        s=np.float32([1, 1, 2, 2]),
    )
    assert "Resize" not in unfused_types(model)
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], image, strict=True):
        setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)
    assert_as_plain(model, [floats(1, 8, 7, 9)], **ROUNDING)


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape = [3, 3], strides = [2, 2]>",
        "AveragePool<kernel_shape = [3, 3], strides = [2, 2]>",
        "AveragePool<kernel_shape = [3, 3], strides = [2, 2], count_include_pad = 1>",
        "AveragePool<kernel_shape = [3, 4], pads = [1, 1, 0, 1], count_include_pad = 1>",
    ],
)
def test_a_pool_takes_images_smaller_than_its_window(pool):
    graph = f"(float[1, 8, H, W] x) => (y) {{ {CONV} y = {pool}(c) }}"
    model = parsed(graph, w=floats(4, 8, 3, 3))
    assert not any("Pool" in op_type for op_type in unfused_types(model))
    images = [(1, 5), (2, 2), (2, 7), (3, 1), (8, 9)]
    assert_as_plain(model, *([floats(1, 8, *image)] for image in images), **ROUNDING)


@pytest.mark.parametrize("channels", [8, 16])
def test_a_convolution_of_nothing_but_padding(channels):
    graph = f"(float[1, {channels}, H, W] x) => (y) {{ y = Conv<pads = [2, 2, 2, 2]>(x, w, b) }}"
    model = parsed(graph, w=floats(16, channels, 3, 3), b=floats(16))
    for image in [(0, 5), (4, 0)]:
        (y,) = run(model, floats(1, channels, *image))
        bias = numpy_helper.to_array(model.graph.initializer[1])[:, None, None]
        np.testing.assert_array_equal(y[0], np.broadcast_to(bias, (16, *np.add(image, 2))))


@pytest.mark.parametrize("axis", [1, -1])
def test_a_softmax_of_flattened_rows(axis):
    graph = f"""(float[N, 3, 40] x) => (y) {{ m = MatMul(x, w) s = Shape(m)
        f = Flatten<axis = 2>(m) p = Softmax<axis = {axis}>(f) y = Reshape(p, s) }}"""
    assert_as_plain(parsed(graph, w=floats(40, 40)), [floats(2, 3, 40)], **ROUNDING)


def test_weights_shared_with_an_embedding():
    graph = "(int64[N] x) => (y) { e = Gather(w, x) t = Transpose(w) y = MatMul(e, t) }"
    model = parsed(graph, w=floats(300, 40))
    assert "MatMul" not in unfused_types(model)
    assert_as_plain(model, [np.int64([3, 299, 0])], **ROUNDING)


def test_a_resize_follows_the_shape_of_another_input():
    model = parsed(
        f"""(float[1, 8, 6, 6] x, float[1, 8, H, W] z) => (float[1, 8, 12, 12] y)
        {{ {CONV} s = Shape(z) y = Resize<mode = "linear">(c, , , s) }}""",
        w=floats(8, 8, 3, 3),
    )
    assert_as_plain(model, [floats(1, 8, 6, 6), floats(1, 8, 9, 9)], **ROUNDING)


def test_a_signal_may_be_shorter_than_a_strided_pool():
    model = parsed(
        """(float[1, 8, L] x) => (float[1, 8, ?] y)
        { c = Conv<pads = [1, 1]>(x, w) y = MaxPool<kernel_shape = [3], strides = [2]>(c) }""",
        w=floats(8, 8, 3),
    )
    assert_as_plain(model, [floats(1, 8, 2)], [floats(1, 8, 9)], **ROUNDING)


def test_a_residual_needs_the_shape_of_its_layer_and_not_only_the_size():
    model = parsed(
        """(float[N, T, 8] x, float[N, T, 8] z) => (float[N, T, 8] y)
        { m = MatMul(x, w) y = Add(m, z) }""",
        w=floats(8, 8),
    )
    assert_as_plain(model, [floats(2, 3, 8), floats(2, 3, 8)], **ROUNDING)
    with pytest.raises(Exception, match="broadcast"):
        run(model, floats(2, 3, 8), floats(3, 2, 8))


def test_sizes_that_are_all_called_unknown_may_broadcast():
    model = parsed(
        "(float[N, 8] x, float[N, 8] z) => (float[N, 8] y) { m = MatMul(x, w) y = Add(m, z) }",
        w=floats(8, 8),
    )
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "?"
    assert_as_plain(model, [floats(3, 8), floats(1, 8)], **ROUNDING)


def test_a_pool_whose_last_window_would_start_in_the_padding():
    model = parsed(
        """(float[1, 8, 5, 5] a) => (float[?, ?, ?, ?] y) {
        x = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(a)
        c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Resize<mode = "linear">(c, , s) y = Relu(r) }""",
        w=floats(8, 8, 3, 3),
        s=np.float32([1, 1, 2, 2]),
    )
    assert_as_plain(model, [floats(1, 8, 5, 5)], **ROUNDING)


def test_a_weight_in_the_options_takes_the_place_of_the_models():
    graph = "(float[3, 8] x) => (float[3, 8] y) { m = MatMul(x, w) y = Relu(m) }"
    model, x, weights = parsed(graph, w=floats(8, 8)), floats(3, 8), floats(8, 8)
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(weights)
    options.add_initializer("w", value)
    (y,) = ferry.session(model, options).run(None, {"x": x})
    np.testing.assert_allclose(y, np.maximum(x @ weights, 0), **ROUNDING)


def test_an_output_needs_no_declared_type():
    x = floats(2, 3, 4, 4).astype(np.float64)
    model = parsed("(double[2, 3, 4, 4] x) => (y) { y = MeanVarianceNormalization(x) }")
    (y,) = ferry.session(model).run(None, {"x": x})
    centred = x - x.mean((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(y, centred / x.std((0, 2, 3), keepdims=True), 1e-7)
