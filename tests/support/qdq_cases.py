"""Stretches between DequantizeLinear and QuantizeLinear, which every target is tested on."""

import numpy as np

from tests.support.tosa_files import integers
from tests.support.tosa_target import model_of, normal, unoptimized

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
