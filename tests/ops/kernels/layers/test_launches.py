"""The layer kernels against NumPy, between guard pages, as they are made for each processor."""

import re
import sys
import zlib

import numpy as np
import pytest

from onnx_ferry import FerryError
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.compiler.codegen import optimized_module, stage_entry
from onnx_ferry.ops.compiler.processor import Processor, default_processor, targeting
from onnx_ferry.ops.kernels import arrays
from onnx_ferry.ops.kernels.layers.convolutions import Convolution, transposed
from onnx_ferry.ops.kernels.layers.geometry import Geometry
from onnx_ferry.ops.kernels.layers.launches import Pool, Product, Resize, Taps
from onnx_ferry.ops.kernels.layers.variants import unchanged
from onnx_ferry.ops.kernels.layers.winograd_launches import Winograd, fastest
from tests.support import layers, processors
from tests.support.guard_pages import guard_kernels

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="calls mprotect")
x86_only = pytest.mark.skipif(not processors.IS_X86, reason="names an x86 processor")


@pytest.fixture
def rng(request, monkeypatch):
    seed = zlib.crc32(request.node.name.encode())
    guard_kernels(monkeypatch, at_end=seed % 4 > 0)
    return np.random.default_rng(seed)


def launch_of(layer):
    return layer.launch(unchanged(layer.held_as))


def check(layer, inputs, expected, processor=None, rtol=1e-4):
    with targeting(processor or default_processor()):
        launch, constants = launch_of(layer)
    result = np.empty(expected.shape, f"{layer.held_as.kind}{layer.held_as.size}")
    launch = processors.compiled_for(launch, processor or default_processor())
    arrays.run_kernel(launch, [*inputs, *constants], [result])
    if result.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(result, expected.astype(result.dtype))
    assert result.shape == expected.shape


def sample(rng, dtype, *shape):
    """Integers are often at their ends, where a product would saturate."""
    if dtype == "f4":
        return rng.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return (
        rng.integers(2 * limits.min - 128, 2 * limits.max, shape)
        .clip(limits.min, limits.max)
        .astype(dtype)
    )


def zero_point(rng, dtype):
    return 0 if dtype == "f4" else int(sample(rng, dtype))


def wide(x):
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


def type_of(x):
    return TensorType(x.dtype, x.shape)


def check_random_convolution(
    rng, x_type, w_type, outputs, depthwise=False, groups=1, processor=None
):
    kernel, strides = rng.integers(1, 5, 2).tolist(), rng.integers(1, 4, 2).tolist()
    dilations, pads = rng.choice([1, 1, 2, 5], 2).tolist(), rng.integers(0, 3, (2, 2))
    inputs, groups = (1, outputs) if depthwise else (int(rng.choice([1, 3, 5, 18])), groups)
    image = (np.array(kernel) - 1) * dilations + np.array(strides) * rng.integers(3, 9, 2)
    x = sample(rng, x_type, rng.integers(1, 3), *image, groups * inputs)
    weights, same = sample(rng, w_type, outputs, *kernel, inputs), rng.random() < 0.3
    bias = sample(rng, "f4" if x_type == "f4" else "i2", outputs)
    x_zero, w_zero = zero_point(rng, x_type), zero_point(rng, w_type) * (w_type == "u1")
    window = Geometry.of(
        kernel, strides, dilations, None if same else pads.T.ravel().tolist(), same
    )
    # The tile follows from a guess at the sizes, so that the cases share kernels.
    stated = TensorType(x.dtype, (None, None, None, x.shape[-1]))
    layer = Convolution(stated, weights, window, groups, bias, x_zero, w_zero)
    padding = "same" if same else pads.tolist()
    sums = layers.convolution(wide(x) - x_zero, wide(weights) - w_zero, strides, dilations, padding)
    check(layer, [x], sums + bias, processor)


@pytest.mark.parametrize(
    ("x_type", "w_type", "outputs", "depthwise"),
    [
        ("i1", "i1", 3, False),
        ("i1", "i1", 24, False),
        ("u1", "u1", 28, False),
        ("i2", "i1", 12, False),
        ("f4", "f4", 28, False),
        ("i1", "i1", 3, True),
        ("i1", "i1", 24, True),
        ("u1", "u1", 28, True),
        ("i2", "i1", 12, True),
        ("f4", "f4", 28, True),
    ],
)
def test_convolutions(rng, x_type, w_type, outputs, depthwise):
    for _ in range(12):
        check_random_convolution(rng, x_type, w_type, outputs, depthwise)


@pytest.mark.parametrize("largest", [3, 32, 33, 64, 65, 90, 127])
@pytest.mark.parametrize("rows", [1, 2, 7, 130])
def test_pairs_of_bytes_never_saturate(rng, largest, rows):
    weights = rng.normal(0, largest / 3, (40, 1, 1, 1030)).clip(-largest, largest).astype("i1")
    weights[::9, ..., 8:16], weights[1::9, ..., 100:108] = largest, -largest - 1
    x = np.where(rng.random((rows, 1030)) < 0.7, 255, sample(rng, "u1", rows, 1030)).astype("u1")
    layer = Convolution(TensorType(x.dtype, (None, 1030)), weights, Geometry(), x_zero=3)
    check(layer, [x], (wide(x) - 3) @ wide(weights[:, 0, 0]).T)


def winograd(x, weights, pads, bias=None, zero=0):
    """And its results, in 64 bits."""
    stated = TensorType(x.dtype, (None, None, None, x.shape[-1]))
    layer = Winograd(stated, weights, Geometry.of([3, 3], pads=pads), 1, bias, zero)
    padding = np.reshape(pads, (2, 2)).T.tolist()
    with np.errstate(invalid="ignore"):
        sums = layers.convolution(wide(x) - zero, wide(weights), (1, 1), (1, 1), padding)
    return layer, sums if bias is None else sums + bias


@pytest.mark.parametrize("name", ["generic", pytest.param("x86-64-v4", marks=x86_only), None])
@pytest.mark.parametrize("dtype", ["i1", "u1", "f4"])
def test_winograd(rng, dtype, name):
    for inputs, outputs in [(16, 16), (33, 272), (50, 272)][: 2 if name else 3]:
        x = sample(rng, dtype, rng.integers(3), *rng.integers(3, 30, 2), inputs)
        weights = sample(rng, "f4" if dtype == "f4" else "i1", outputs, 3, 3, inputs)
        bias, pads = sample(rng, "f4" if dtype == "f4" else "i2", outputs), rng.integers(0, 4, 4)
        layer, want = winograd(x, weights, pads.tolist(), bias, zero_point(rng, dtype))
        check(layer, [x], want, name and processors.runnable(name))


def test_winograd_keeps_infinities_and_outliers_in_their_windows(rng):
    x, weights = sample(rng, "f4", 1, 13, 14, 16), sample(rng, "f4", 16, 3, 3, 16) / 64
    x[0, 1, 2, 3], x[0, 6, 7, 0], x[0, 12, 13, 15], x[0, 9, 2, 5] = np.inf, np.nan, -np.inf, 1e30
    x[0, 2, 10:12, 1] = 3e38
    layer, want = winograd(x, weights, [1, 1, 1, 1])
    check(layer, [x], want, rtol=2e-3)


@pytest.mark.parametrize("channels", [113, 114, 115])
def test_winograd_is_exact_up_to_its_limit(channels):
    x, weights = (
        np.full((1, 16, 16, channels), 255, "u1"),
        np.full((16, 3, 3, channels), -128, "i1"),
    )
    layer, want = winograd(x, weights, [1, 1, 1, 1])
    check(fastest(Convolution(**vars(layer))), [x], want)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_groups(rng, dtype):
    for _ in range(6):
        check_random_convolution(rng, dtype, dtype, 3 * 28, groups=3)


@pytest.mark.parametrize(
    "name",
    [
        "generic",
        *(
            pytest.param(x, marks=x86_only)
            for x in ("x86-64", "x86-64-v3", "alderlake", "x86-64-v4", "icelake-server")
        ),
    ],
)
@pytest.mark.parametrize("depthwise", [False, True])
def test_every_processor_gives_the_same_bits(rng, name, depthwise):
    processor = processors.runnable(name)
    for _ in range(5):
        check_random_convolution(rng, "i1", "i1", 30, depthwise, processor=processor)


STEPS = {"four": ("u1", 16, 1), "three": ("u1", 3, 1), "depthwise": ("u1", 1, 28)}


@pytest.mark.parametrize(
    ("name", "dtype", "inputs", "groups"),
    [
        *(
            pytest.param(name, *case, id=f"{name or 'here'}-{kind}")
            for name in (None, "cortex-a53", "cortex-a76")
            for kind, case in STEPS.items()
        ),
        pytest.param(None, "f4", 16, 1, id="here-floats"),
        ("cortex-a76", "f4", 3, 1),
        ("neoverse-v1", *STEPS["four"]),
    ],
)
def test_each_kind_of_step(rng, name, dtype, inputs, groups):
    """Of a processor that multiplies by lane. Centred, some of the bytes don't fit int8."""
    x, weights = sample(rng, dtype, 2, 9, 8, groups * inputs), sample(rng, dtype, 28, 3, 3, inputs)
    for x_zero, w_zero in [(0, 0)] if dtype == "f4" else [(3, 0), (250, 131), (128, 255)]:
        window = Geometry.of([3, 3], [1, 2], pads=[1, 1, 1, 1])
        stated = TensorType(x.dtype, (None, None, None, x.shape[-1]))
        layer = Convolution(stated, weights, window, groups, None, x_zero, w_zero)
        centred = wide(x) - x_zero, wide(weights) - w_zero
        sums = layers.convolution(*centred, (1, 2), (1, 1), [[1, 1], [1, 1]])
        check(layer, [x], sums, name and processors.runnable(name))


@pytest.mark.parametrize(
    ("name", "dtype", "groups", "instruction"),
    [
        pytest.param("alderlake", "i1", 1, r"{vex}\tvpdpbusd.*ymm", marks=x86_only),
        pytest.param("icelake-server", "i1", 1, r"vpdpbusd.*zmm", marks=x86_only),
        pytest.param("icelake-server", "i1", 32, r"vpdpwssd.*zmm", marks=x86_only),
        ("cortex-a53", "i1", 1, r"smlal2.*\.h\[7\]"),
        ("cortex-a76", "u1", 1, r"sdot.*\.4b\[3\]"),
        ("cortex-a76", "u1", 32, r"sdot.*\.16b\n"),
        ("cortex-a76", "f4", 1, r"fmla.*\.s\[3\]"),
        ("neoverse-v1", "i1", 1, r"smmla"),
    ],
)
def test_each_processor_gets_its_own_products(name, dtype, groups, instruction):
    x, weights = np.ones((1, 6, 8, 32), dtype), np.ones((32, 1, 1, 32 // groups), dtype)
    processor = Processor.named(name)
    with targeting(processor):
        launch, _ = launch_of(Convolution(type_of(x), weights, Geometry(), groups))
    module = optimized_module(lambda: stage_entry(*launch.callees), processor)
    assert len(re.findall(instruction, processor.machine().emit_assembly(module))) >= 12


@pytest.mark.parametrize(
    ("dtype", "rows", "terms", "columns"),
    [
        ("i1", (1,), 701, 100),  # Its weights stay bytes.
        ("i1", (3, 401), 7, 24),
        ("i1", (0,), 7, 24),
        ("i2", (5,), 3001, 12),  # Its sums outgrow int32.
        ("f4", (), 33, 40),
        ("f4", (2, 600), 5, 28),
    ],
)
def test_products_with_a_constant(rng, dtype, rows, terms, columns):
    x, x_zero = sample(rng, dtype, *rows, terms), zero_point(rng, dtype)
    weights = sample(rng, "f4" if dtype == "f4" else "i1", columns, terms)
    if dtype == "i2":
        x[0], weights[0] = -32768, -128
    layer = Convolution(
        type_of(x), weights[:, None, None], Geometry(), x_zero=x_zero, has_wide_sums=dtype == "i2"
    )
    check(layer, [x], (wide(x) - x_zero) @ wide(weights).T)


@pytest.mark.parametrize(("a_type", "b_type"), [("i1", "u1"), ("f4", "f4")])
def test_products_of_two_tensors(rng, a_type, b_type):
    for batch, rows, terms in [((), 6, 1), ((2, 3), 12, 7), ((1,), 601, 64), ((2,), 0, 4)]:
        a, b = sample(rng, a_type, *batch, rows, terms), sample(rng, b_type, *batch, terms, 30)
        zeros = zero_point(rng, a_type), zero_point(rng, b_type)
        stated = TensorType(a.dtype, (*batch, 96, terms))
        check(
            Product(stated, type_of(b), *zeros), [a, b], (wide(a) - zeros[0]) @ (wide(b) - zeros[1])
        )


def test_products_of_bytes_take_any_sizes_and_broadcast(rng):
    layer = Product(*(TensorType(np.dtype(x), (None,) * 4) for x in ("u1", "i1")), 200, -7)
    for _ in range(40):
        rows, terms, columns = rng.choice([0, 1, 2, 7, 15, 16, 33, 300], 3)
        batches = np.where(rng.random((2, 2)) < 0.3, 1, rng.integers(0, 4, 2))
        a = sample(rng, "u1", *batches[0], rows, terms)
        b = sample(rng, "i1", *batches[1], terms, columns)
        check(layer, [a, b], (wide(a) - 200) @ (wide(b) + 7))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_transposed_convolutions(rng, dtype):
    for _ in range(8):
        strides = np.array([2, 3])
        kernel = strides * rng.integers(1, 3, 2) if dtype == "f4" else rng.integers(1, 6, 2)
        before = rng.integers(-1, 3, 2)
        after = (kernel - before) % strides - strides * rng.integers(0, 2, 2)
        x, weights = sample(rng, dtype, 2, 5, 4, 3), sample(rng, dtype, 8, *kernel, 3)
        zeros = zero_point(rng, dtype), zero_point(rng, dtype)
        window = Geometry.of(
            kernel.tolist(), strides.tolist(), None, [*before.tolist(), *after.tolist()]
        )
        layer = transposed(Convolution(type_of(x), weights, window, 1, None, *zeros))
        flipped, pads = (
            np.swapaxes(wide(weights) - zeros[1], 0, -1),
            zip(before, after, strict=True),
        )
        check(
            layer,
            [x],
            layers.transposed_convolution(wide(x) - zeros[0], flipped, strides, (1, 1), [*pads]),
        )


@pytest.mark.parametrize("dtype", ["i1", "f4"])
@pytest.mark.parametrize("reduction", ["max", "mean"])
def test_pools(rng, dtype, reduction):
    for _ in range(8):
        kernel, strides = rng.integers(1, 5, 2).tolist(), rng.integers(1, 4, 2).tolist()
        pads = rng.integers(0, kernel, (2, 2))
        x = sample(rng, dtype, 2, *rng.integers(4, 12, 2), rng.integers(16, 32))
        zeros = (zero_point(rng, dtype), zero_point(rng, dtype)) if reduction == "mean" else (0, 0)
        reduce = np.nanmax if reduction == "max" else np.nanmean
        y = layers.pool(reduce, x.astype(np.float64) - zeros[0], kernel, strides, pads.T.tolist())
        if dtype == "i1":
            y = np.clip(np.trunc(y + np.copysign(0.5, y)) + zeros[1], -128, 127)
        window = Geometry.of(kernel, strides, None, pads.ravel().tolist())
        check(Pool(type_of(x), reduction, window, True, *zeros), [x], y)


def test_long_sums_of_floats_keep_their_digits(rng):
    """Summed one term after another, each is off by 20 to 100 last bits."""
    x, rtol = rng.random((1, 6, 6, 2001), np.float32), 8 * 2.0**-24
    weights = rng.random((28, 3, 3, 2001), np.float32)
    sums = layers.convolution(wide(x), wide(weights), (1, 1), (1, 1), "valid")
    check(Convolution(type_of(x), weights, Geometry((3, 3))), [x], sums, rtol=rtol)
    a, b = rng.random((96, 1023), np.float32), rng.random((1023, 30), np.float32)
    check(Product(type_of(a), type_of(b)), [a, b], wide(a) @ wide(b), rtol=rtol)
    for image in [(1, 40_001), (40_001, 1)]:
        x = 1000 * rng.random((1, *image, 16), np.float32)
        means = wide(x).mean((1, 2), keepdims=True)
        check(Pool(type_of(x), "mean", Geometry(image)), [x], means, rtol=rtol)


def test_a_maximum_keeps_nan_and_infinity(rng):
    x = rng.choice([np.nan, -np.inf, -np.inf, -np.inf, 1], (1, 8, 8, 16)).astype(np.float32)
    expected = x.reshape(1, 4, 2, 4, 2, 16).max((2, 4))
    check(Pool(type_of(x), "max", Geometry((2, 2), (2, 2))), [x], expected)


def test_resizing(rng):
    x, size = sample(rng, "f4", 2, 5, 7, 21), (11, 4)
    axes = [
        Taps.between(layers.source_positions(old, new, "half_pixel"), old)
        for old, new in zip(x.shape[1:3], size, strict=True)
    ]
    check(Resize(type_of(x), tuple(axes)), [x], layers.resize_linear(x, size, "half_pixel"))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 9, 9, 4), "expected 3 channels, got 4"),
        ((9, 9, 3), "expected 4 axes, got 3"),
        ((1, 9, 2, 3), "a window of 3 does not fit an axis of 2"),
    ],
)
def test_an_image_that_does_not_fit_is_an_error(rng, shape, message):
    stated = TensorType(np.dtype(np.int8), (None, None, None, 3))
    layer = Convolution(stated, sample(rng, "i1", 24, 3, 3, 3), Geometry((3, 3)))
    with pytest.raises(FerryError, match=message):
        check(layer, [sample(rng, "i1", *shape)], np.empty(1))
