"""QDQ graphs become integers that nearly always round as the floats do."""

import numpy as np
import pytest

from tests.support.tosa_files import integers
from tests.support.tosa_target import (
    elements,
    model_of,
    normal,
    operators,
    run_file,
    unoptimized,
    written,
)

SHAPE = (2, 4, 8, 12)
CONSTANTS = {
    "w8": integers(np.int8, 4, 4, 3, 3),
    "u8": integers(np.uint8, 4, 4, 3, 3),
    "half8": integers(np.int8, 4, 2, 3, 3),
    "m8": integers(np.int8, 12, 4),
    "ws": np.float32([0.002, 0.003, 0.001, 0.004]),
    "uz": np.uint8([100, 128, 140, 120]),
    "one": np.float32(0.002),
    "c": normal(4),
    "c2": normal(4) ** 2 + 0.1,
    "column": normal(4, 1, 1),
    "row": normal(12),
    "deep": np.float32([[[[0.7]]]]),
    "p8": integers(np.int8, 12, 4) * np.int8([1, 0, 1, 1]),
    "ps": np.float32([2e-7, 1, 1e-7, 4e-7]),
    "two": np.float32(2),
    "six": np.float32(1.3),
    "level": np.float32(5000),
    "inf": np.float32(-np.inf),
    "mask": normal(12) > 0,
    "image": [2, 3],
    "pads": [0, 0, 1, 2, 0, 0, 2, 1],
    "halved": np.float32([1, 1, 0.5, 0.5]),
    "twice": np.float32([1, 1, 2, 2]),
}
WEIGHTS = """
    w = DequantizeLinear<axis=0>(w8, ws) t = DequantizeLinear<axis=1>(w8, ws)
    u = DequantizeLinear<axis=0>(u8, ws, uz) g = DequantizeLinear(half8, one)
    m = DequantizeLinear<axis=1>(m8, ws) pruned = DequantizeLinear<axis=1>(p8, ps)
"""
CASES = [
    "r = Conv<pads=[1,0,1,2],strides=[2,2]>(a, w, c)",
    "r = Conv(a, u)",
    "r = Conv<group=2>(a, g, c)",
    "p = Conv(a, w, c) q = Relu(p) r = MaxPool<kernel_shape=[2,2]>(q)",
    "r = ConvTranspose<strides=[2,2],pads=[1,1,1,1],output_padding=[1,1]>(a, t, c)",
    "r = ConvTranspose<group=2>(a, g)",
    'r = ConvTranspose<strides=[2,1],dilations=[2,3],auto_pad="SAME_UPPER">(a, t, c)',
    "p = Add(a, b) q = Add(p, level) r = LayerNormalization(q, row)",
    "p = MatMul(a, m) r = Add(p, c)",
    "p = Transpose<perm=[0,1,3,2]>(b) q = MatMul(a, p) r = Div(q, six)",
    "s = Add(a, b) p = Mul(s, deep) q = Flatten(p) o = Transpose(q) r = Mul(o, o)",
    "p = MatMul(a, pruned) r = Add(p, p)",
    "r = Add(a, b)",
    "p = Sub(a, b) r = Mul(p, column)",
    "r = Mul(a, b)",
    "p = Abs(b) q = Add(p, six) r = Div(a, q)",
    "r = PRelu(a, column)",
    "p = Sigmoid(a) r = Mul(a, p)",
    "p = Gelu(a) r = Mul(p, b)",
    "p = Add(a, b) r = Clip(p, inf, six)",
    "r = Concat<axis=1>(a, b)",
    "r = Pad(a, pads)",
    "r = Where(mask, a, inf)",
    "p = IsNaN(a) q = Greater(a, six) o = Or(p, q) r = Where(o, a, b)",
    "r = ReduceMean(a, image)",
    "r = AveragePool<kernel_shape=[2,2],strides=[2,2]>(a)",
    "r = AveragePool<kernel_shape=[3,3],pads=[1,1,1,1],count_include_pad=1>(a)",
    'r = Resize<mode="linear">(a, "", twice)',
    'r = Resize<mode="cubic">(a, "", twice)',
    'r = Resize<mode="linear",coordinate_transformation_mode="asymmetric">(a, "", halved)',
    'r = Resize(a, "", twice)',
    "r = Softmax(a)",
    "p = Mul(a, b) r = Softmax<axis=1>(p)",
    "p = Flatten<axis=0>(a) r = Softmax(p)",
    "p = Mul(a, b) q = Mul(p, row) o = Flatten(q) r = Softmax(o)",
    "p = Sub(a, b) q = Pow(p, two) r = ReduceMean(q, image)",
    "r = LayerNormalization(a, row, row)",
    "r = InstanceNormalization(a, c, c)",
    "r = GroupNormalization<num_groups=2>(a, c, c)",
    "r = BatchNormalization(a, c, c, c, c2)",
    "r = ConvTranspose<strides=[2,2],output_shape=[16,22]>(a, t, c)",
]


def quantized(nodes, dtype=np.int8, output="y"):
    """`nodes` make `r` of `a` and `b`, and its scale is calibrated."""
    inputs = {"qa": integers(dtype, *SHAPE), "qb": integers(dtype, *SHAPE, seed=1)}
    least = np.iinfo(dtype).min
    text = f"a = DequantizeLinear(qa, sa, za) b = DequantizeLinear(qb, sb, zb) {WEIGHTS} {nodes}"
    constants = CONSTANTS | {"sa": np.float32(0.0213), "sb": np.float32(0.0171)}
    constants |= {"za": dtype(least + 120), "zb": dtype(least + 141)}
    (real,) = unoptimized(model_of(text, inputs, constants, ["r"]), *inputs.values())
    low, high = min(real[np.isfinite(real)].min(), 0), max(real.max(), 0)
    scale = np.float32((high - low) / 251.3)
    constants |= {"sy": scale, "zy": dtype(least + round(-low / scale))}
    model = model_of(f"{text} y = QuantizeLinear(r, sy, zy)", inputs, constants, [output])
    return model, list(inputs.values())


@pytest.mark.parametrize("nodes", CASES)
def test_no_float_remains(nodes):
    dtype = (np.int8, np.uint8)[CASES.index(nodes) % 2]
    model, arrays = quantized(nodes, dtype)
    data, warnings = written(model)
    assert "FP32" not in elements(data)
    assert not [text for text in warnings if "float" in text]
    (got,), (want,) = run_file(data, *arrays), unoptimized(model, *arrays)
    steps = np.abs(got.view(dtype).astype(int) - want)
    assert steps.max() <= 1
    assert steps.mean() < 0.03


def test_a_layer_is_one_convolution_and_one_rescale():
    data, _ = written(quantized("p = Conv(a, w, c) r = Relu(p)")[0])
    assert operators(data) == {"TRANSPOSE": 2, "CONV2D": 1, "RESCALE": 1}


def test_a_last_layer_with_a_float_result_still_sums_integers():
    model, arrays = quantized("r = MatMul(a, m)", output="r")
    data, _ = written(model)
    assert "MATMUL" not in operators(data)
    np.testing.assert_allclose(run_file(data, *arrays), unoptimized(model, *arrays), atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("[slow] r = LRN<size=3>(a)", "LRN has no integer form"),
        (
            "far = Constant<value=float[2,1,1,1]{0,-1e9}>() p = Add(a, far) [slow] r = Relu(p)",
            "32 bits are too few",
        ),
    ],
)
def test_what_stays_float_is_named_and_right(nodes, reason):
    model, arrays = quantized(nodes)
    data, warnings = written(model)
    assert "node 'slow'" in warnings[-1]
    assert f"it stays float: {reason}" in warnings[-1]
    (got,), (want,) = run_file(data, *arrays), unoptimized(model, *arrays)
    assert np.abs(got.astype(int) - want).max() <= 1
