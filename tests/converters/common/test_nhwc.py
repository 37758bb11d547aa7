import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_ferry import FerryError
from onnx_ferry.converters.common import nhwc, nhwc_resize
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.types.tensor_type import TensorType
from tests.support import layers
from tests.support.running import run


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def paddings(low, high):
    return st.sampled_from(["same", "valid"]) | st.tuples(pairs(low, high), pairs(low, high))


COORDINATES = st.sampled_from(["asymmetric", "align_corners", "half_pixel"])


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def lowered(layer, x, *constants, dynamic=False, **attributes):
    builder = FoldingBuilder("layer")
    shape = (*"ndhw"[: x.ndim - 1], x.shape[-1]) if dynamic else x.shape
    source = builder.input("x", TensorType(x.dtype, shape))
    y = layer(source, *map(builder.constant, constants), **attributes)
    builder.output("y", y)
    model = ir.to_proto(export(builder, [legalise]))
    onnx.checker.check_model(model, full_check=True)
    (result,) = run(model, x, route="portable")
    assert isinstance(y.shape[-1], int)
    assert all(
        a == b or (dynamic and not isinstance(a, int))
        for a, b in zip(y.shape, result.shape, strict=True)
    )
    return result


def assert_close(got, want):
    np.testing.assert_allclose(got, want.astype(got.dtype), atol=1e-4, strict=True)


@given(
    pairs(7, 10),
    pairs(1, 4),
    pairs(1, 4),
    pairs(1, 2),
    paddings(0, 5),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_convolution(image, kernel, strides, dilations, padding, groups, dynamic):
    x, weights, bias = numbers(2, *image, 4), numbers(8, *kernel, 4 // groups), numbers(8)
    window = {"strides": strides, "dilations": dilations, "padding": padding}
    got = lowered(nhwc.convolution, x, weights, bias, dynamic=dynamic, **window)
    assert_close(got, layers.convolution(x, weights, **window) + bias)


def test_depthwise_weights_keep_each_channels_multiples_together():
    x, weights = numbers(1, 2, 2, 3), numbers(2, 2, 3, 4)
    got = lowered(lambda x, w: nhwc.convolution(x, nhwc.depthwise_weights(w)), x, weights)
    assert_close(got, np.einsum("nhwc,hwcm->ncm", x, weights).reshape(1, 1, 1, 12))


@given(
    pairs(5, 6),
    pairs(1, 4),
    pairs(1, 3),
    pairs(1, 2),
    pairs(-3, 2),
    pairs(-3, 2),
    st.integers(1, 2),
    st.booleans(),
)
def test_transposed_convolution(image, kernel, strides, dilations, rows, columns, groups, dynamic):
    x, weights, bias = numbers(2, *image, 4), numbers(4, *kernel, 3), numbers(3 * groups)
    window = {
        "strides": strides,
        "dilations": dilations,
        "padding": (rows, columns),
        "groups": groups,
    }
    got = lowered(nhwc.transposed_convolution, x, weights, bias, dynamic=dynamic, **window)
    assert_close(got, layers.transposed_convolution(x, weights, **window) + bias)


@given(pairs(7, 10), pairs(1, 4), pairs(1, 3), pairs(1, 2), paddings(0, 2), st.booleans())
def test_transposed_convolution_to_a_size_is_the_adjoint(
    size, kernel, strides, dilations, padding, dynamic
):
    window = {"strides": strides, "dilations": dilations, "padding": padding}
    image, weights = numbers(1, *size, 2), numbers(3, *kernel, 2)
    forward = layers.convolution(image, weights, **window)
    x = numbers(*forward.shape)
    got = lowered(nhwc.transposed_convolution, x, weights, dynamic=dynamic, size=size, **window)
    assert np.vdot(got, image) == np.vdot(x, forward)


@given(pairs(7, 10), pairs(2, 4), pairs(1, 5), pairs(1, 2), paddings(0, 1), st.booleans())
def test_pools(image, kernel, strides, dilations, padding, dynamic):
    x = numbers(2, *image, 8) - 9
    window = {"kernel": kernel, "strides": strides, "padding": padding}
    got = lowered(nhwc.max_pool, x, dynamic=dynamic, dilations=dilations, **window)
    assert_close(got, layers.pool(np.nanmax, x, dilations=dilations, **window))
    got = lowered(nhwc.average_pool, x, dynamic=dynamic, **window)
    assert_close(got, layers.pool(np.nanmean, x, **window))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("layer", "reduce"), [(nhwc.max_pool, np.nanmax), (nhwc.average_pool, np.nanmean)]
)
def test_pools_take_padding_as_large_as_the_kernel(layer, reduce, dynamic):
    x, window = numbers(1, 6, 6, 2), {"kernel": (3, 3), "strides": (3, 3), "padding": [(1, 3)] * 2}
    assert_close(lowered(layer, x, dynamic=dynamic, **window), layers.pool(reduce, x, **window))


@given(pairs(1, 6), pairs(1, 13), COORDINATES, st.booleans())
def test_linear_resize(image, size, coordinates, dynamic):
    x = numbers(2, *image, 3)
    got = lowered(nhwc_resize.resize_linear, x, dynamic=dynamic, size=size, coordinates=coordinates)
    assert_close(got, layers.resize_linear(x, size, coordinates))


@given(pairs(1, 4), pairs(1, 12) | st.just((12, 12)), COORDINATES, st.booleans())
def test_nearest_resize(image, size, coordinates, dynamic):
    x = want = numbers(2, *image, 3)
    for axis, (old, new) in enumerate(zip(image, size, strict=True), 1):
        at = {
            "asymmetric": old / new * np.arange(new),
            "half_pixel": old / new * (np.arange(new) + 0.5),
            "align_corners": (old - 1) / max(new - 1, 1) * np.arange(new) + 0.5,
        }
        want = want.take(at[coordinates].astype(int), axis)
    pick = nhwc_resize.tensorflow_picker(coordinates)
    assert_close(
        lowered(nhwc_resize.resize_nearest, x, dynamic=dynamic, size=size, pick=pick), want
    )


@pytest.mark.parametrize(
    ("weights", "attributes", "words"),
    [
        ((2, 3, 3, 3), {}, "do not fit the input"),
        ((2, 5, 5, 4), {}, "does not fit an image"),
        ((2, 1, 1, 4), {"strides": (0, 1)}, "strides must hold a positive size"),
        ((2, 1, 1, 4), {"padding": [(0, -1), (0, 0)]}, "must not be negative"),
    ],
)
def test_bad_geometry_is_refused(weights, attributes, words):
    with pytest.raises(FerryError, match=words):
        lowered(nhwc.convolution, numbers(1, 4, 4, 4), numbers(*weights), **attributes)
