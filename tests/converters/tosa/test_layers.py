from fractions import Fraction

import numpy as np
import pytest

from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support import layers
from tests.support.tosa_files import Const, check, convert, floats, integers, one, shape, single

FLOATS = [np.float16, BFLOAT16, np.float32]
ACCUMULATORS = {"int8": ("INT32", np.int32), "int16": ("INT48", np.int64)}
each_type = pytest.mark.parametrize("dtype", [np.int8, np.int16, *FLOATS])
each_holder = pytest.mark.parametrize("hold", [np.asarray, Const])


def pairs(pad):
    return list(zip(pad[::2], pad[1::2], strict=True))


def layer_oracle(op, x, w, stride, dilation=None, pad=None, out_pad=None):
    if op == "TRANSPOSE_CONV2D":
        cut = pairs([-n for n in out_pad])
        return layers.transposed_convolution(x, w.swapaxes(0, 3), stride, (1, 1), cut)
    if op == "DEPTHWISE_CONV2D":
        w = w.reshape(*w.shape[:2], -1).transpose(2, 0, 1)[..., None]
    return layers.convolution(x, w, stride, dilation, pairs(pad))


def check_layer(op, x, w, zeros, hold, bias_size=None, weight_element=None, **geometry):
    acc_type, dtype = ACCUMULATORS.get(x.dtype.name, ("FP32", x.dtype))
    sums = layer_oracle(op, np.float64(x) - zeros[0], np.float64(w) - zeros[1], **geometry)
    bias = floats(dtype, bias_size or sums.shape[-1], seed=2)
    weights = Const(w, weight_element) if weight_element else hold(w)
    zero_points = [hold(np.array(zeros[:1], x.dtype)), hold(np.array(zeros[1:], w.dtype))]
    if weight_element:
        zero_points[1] = Const(np.int8([0]), weight_element)
    want = (sums + bias.astype(np.float64)).astype(dtype)
    check(
        op,
        x,
        weights,
        hold(bias),
        *zero_points,
        out=want,
        acc_type=acc_type,
        tolerance=1e-9,
        **geometry,
    )


PLAIN = {"stride": [1, 1], "dilation": [1, 1], "pad": [0, 0, 0, 0]}
WINDOW = {"stride": [2, 1], "dilation": [1, 2], "pad": [1, 0, 2, 1]}
LAYERS = {
    "2d": ("CONV2D", (2, 6, 5, 3), (4, 3, 2, 3), WINDOW),
    "linear": ("CONV2D", (5, 1, 1, 3), (4, 1, 1, 3), PLAIN),
    "3d": (
        "CONV3D",
        (1, 3, 5, 4, 2),
        (3, 2, 3, 1, 2),
        {"stride": [1, 2, 1], "dilation": [2, 1, 1], "pad": [1, 0, 1, 1, 0, 2]},
    ),
    "depthwise": ("DEPTHWISE_CONV2D", (2, 6, 5, 3), (3, 2, 3, 2), WINDOW),
    "transposed": (
        "TRANSPOSE_CONV2D",
        (2, 3, 4, 3),
        (2, 3, 2, 3),
        {"stride": [2, 3], "out_pad": [-1, 1, 0, -1]},
    ),
    "extended": (
        "TRANSPOSE_CONV2D",
        (1, 3, 4, 3),
        (2, 3, 2, 3),
        {"stride": [1, 2], "out_pad": [2, -2, 1, 3]},
    ),
}


@each_type
@each_holder
@pytest.mark.parametrize("name", LAYERS)
def test_convolution(name, hold, dtype):
    op, x_shape, w_shape, geometry = LAYERS[name]
    if dtype in FLOATS:
        x, w, zeros = floats(dtype, *x_shape), floats(dtype, *w_shape, seed=1), (0, 0)
    else:
        x, w = integers(dtype, *x_shape), integers(np.int8, *w_shape, seed=1)
        zeros = (-77 if dtype == np.int8 else 0, 100)
    check_layer(op, x, w, zeros, hold, bias_size=None if hold is Const else 1, **geometry)


@pytest.mark.parametrize(("dtype", "weight_type"), [(np.int16, np.int8), (np.float16, np.float16)])
def test_large_weights_are_stored_in_their_own_type(dtype, weight_type):
    x, w = floats(dtype, 1, 2, 2, 300), floats(weight_type, 300, 1, 1, 300)
    check_layer("CONV2D", x, w, (0, 0), Const, **PLAIN)
    acc_type, sums = ACCUMULATORS.get(x.dtype.name, ("FP32", dtype))
    operands = [x, Const(w), one(0, sums), one(0, dtype), one(0, weight_type)]
    model = convert(single("CONV2D", *operands, out=x.astype(sums), acc_type=acc_type, **PLAIN))
    assert model.ByteSize() < 1.1 * w.nbytes


def test_int4_weights():
    x, w = integers(np.int8, 1, 4, 4, 3), integers(np.int8, 3, 3, 3, 3) >> 4
    check_layer("CONV2D", x, w, (5, 0), Const, weight_element="INT4", **PLAIN)


@each_holder
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "geometry"),
    [
        ("CONV2D", (1, 4, 4, 301), (2, 3, 3, 301), PLAIN),
        ("CONV2D", (3, 1, 1, 2001), (17, 1, 1, 2001), PLAIN),
        ("DEPTHWISE_CONV2D", (1, 34, 34, 2), (33, 33, 2, 1), PLAIN),
        (
            "TRANSPOSE_CONV2D",
            (1, 3, 3, 301),
            (2, 3, 3, 301),
            {"stride": [1, 1], "out_pad": [0] * 4},
        ),
    ],
)
def test_large_sums_neither_saturate_nor_round(op, x_shape, w_shape, geometry, dtype, hold):
    """Pairs of these products outgrow int16, and their sums float32's 24 bits."""
    x, w = np.iinfo(dtype).max - (integers(dtype, *x_shape) & 3), integers(np.int8, *w_shape) | 120
    check_layer(op, x, w & 127, (-128 if dtype == np.int8 else 0, 0), hold, **geometry)


@each_holder
@each_type
def test_matmul(dtype, hold):
    make = floats if dtype in FLOATS else integers
    a, b = make(dtype, 2, 3, 70), make(dtype, 2, 70, 20, seed=1)
    zeros = np.array([[-128], [127]] if dtype == np.int8 else [[0], [0]], dtype)
    want = (np.float64(a) - zeros[0].item()) @ (np.float64(b) - zeros[1].item())
    _, result = ACCUMULATORS.get(a.dtype.name, (None, np.float32))
    check("MATMUL", a, hold(b), *map(hold, zeros), out=want.astype(result), tolerance=1e-9)


POOLS = [
    {"kernel": [3, 2], "stride": [2, 1], "pad": [2, 1, 0, 1]},
    {"kernel": [2, 3], "stride": [2, 2], "pad": [0, 0, 0, 0]},
    {"kernel": [6, 5], "stride": [1, 1], "pad": [0, 0, 0, 0]},
    {"kernel": [7, 1], "stride": [1, 2], "pad": [1, 0, 0, 0]},
]


def pooled(reduce, x, kernel, stride, pad):
    return layers.pool(reduce, np.float64(x), kernel, stride, pairs(pad))


@each_type
@pytest.mark.parametrize("window", POOLS[:2])
def test_max_pool(window, dtype):
    x = (floats if dtype in FLOATS else integers)(dtype, 2, 6, 5, 3)
    check("MAX_POOL2D", x, out=pooled(np.nanmax, x, **window).astype(dtype), **window)


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(("nan_mode", "oracle"), [("PROPAGATE", np.maximum), ("IGNORE", np.fmax)])
@pytest.mark.parametrize(
    "window", [*POOLS[:2], {"kernel": [2, 2], "stride": [1, 1], "pad": [0] * 4}]
)
def test_max_pool_of_special_values(window, nan_mode, oracle, channels):
    values = np.float32([np.nan, -np.inf, np.inf, np.finfo(np.float32).min, 1])
    rng = np.random.default_rng(0)
    x = np.stack(
        [rng.choice(values, (6, 5, channels), p=rng.dirichlet([0.3] * 5)) for _ in range(20)]
    )
    loser = np.nan if nan_mode == "IGNORE" else -np.inf
    groups = layers.windows(
        x, window["kernel"], window["stride"], (1, 1), pairs(window["pad"]), loser
    )
    check("MAX_POOL2D", x, out=oracle.reduce(groups, (-2, -1)), nan_mode=nan_mode, **window)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("window", POOLS)
def test_float_average_pool(window, dtype):
    x, zero = floats(dtype, 2, 6, 5, 3), one(0, dtype)
    want, tolerance = (
        pooled(np.nanmean, x, **window).astype(dtype),
        1e-6 if dtype == np.float32 else 1e-2,
    )
    check("AVG_POOL2D", x, zero, zero, out=want, acc_type="FP32", tolerance=tolerance, **window)


@pytest.mark.parametrize(
    ("dtype", "zeros", "hold"),
    [(np.int8, (-90, 30), Const), (np.int8, (-90, 30), np.asarray), (np.int16, (0, 0), Const)],
)
@pytest.mark.parametrize("window", POOLS)
def test_integer_average_pool_rounds_half_away_from_zero(window, dtype, zeros, hold):
    x, limits = integers(dtype, 2, 6, 5, 9), np.iinfo(dtype)
    mean = pooled(np.nanmean, np.float64(x) - zeros[0], **window)
    want = (np.trunc(mean + np.sign(mean) / 2) + zeros[1]).clip(limits.min, limits.max)
    zero_points = [hold(np.array([zero], dtype)) for zero in zeros]
    check("AVG_POOL2D", x, *zero_points, out=want.astype(dtype), acc_type="INT32", **window)


@each_type
@pytest.mark.parametrize("mode", ["NEAREST", "BILINEAR"])
def test_resize(mode, dtype):
    x = (floats if dtype in FLOATS else integers)(dtype, 2, 3, 7, 2)
    want = np.float64(x)
    for axis, positions in [
        (1, [Fraction(2 * i - 1, 4) for i in range(6)]),
        (2, [Fraction(3 * i + 1, 2) for i in range(5)]),
    ]:
        at = [float(p) if mode == "BILINEAR" else int(p + Fraction(1, 2)) for p in positions]
        want = np.apply_along_axis(
            lambda line, at=at: np.interp(at, range(len(line)), line), axis, want
        )
    if mode == "BILINEAR" and dtype not in FLOATS:
        want, dtype = want * 4 * 2, ACCUMULATORS[x.dtype.name][1]
    geometry = [shape(4, 2, 2, 3), shape(-1, 1), shape(1, 1)]
    check("RESIZE", x, *geometry, out=want.astype(dtype), mode=mode, tolerance=1e-9)
