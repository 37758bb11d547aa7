"""Convolution, pooling, resizing, products, normalization and LSTM."""

import itertools

import numpy as np

from tests.support import layers
from tests.support.ms_cases import RELU, RELU6, SAME, VALID, Stored, case, floats
from tests.support.ms_writer import NCHW

x = floats(2, 7, 8, 4)
NO_PADS = [(0, 0), (0, 0)]


def window(weights, outputs, stride=(1, 1), dilation=(1, 1), group=1, **others):
    sizes = {"kernel_size": weights.shape[1:3], "in_channel": 4, "out_channel": outputs}
    return {"stride": stride, "dilation": dilation, "group": group, **sizes, **others}


def convolutions():
    paddings = [
        ({"pad_mode": SAME, "pad_list": [9] * 4}, "same"),
        ({"pad_mode": VALID}, "valid"),
        ({"pad_mode": VALID, "pad_list": [1, 0, 0, 1]}, [(1, 0), (0, 1)]),
        ({"pad_list": [2, 1, 0, 1]}, [(2, 1), (0, 1)]),
    ]
    steps = [((2, 3), (1, 1)), ((1, 2), (2, 2))]
    for (mode, padding), (stride, dilation) in itertools.product(paddings, steps):
        weights, bias = floats(6, 3, 2, 4), floats(6)
        want = layers.convolution(x, weights, stride, dilation, padding) + bias
        yield case(
            "Conv2DFusion", [x, weights, bias], want, **window(weights, 6, stride, dilation, **mode)
        )
    for outputs, group in [(6, 2), (4, 4), (8, 4)]:
        weights = floats(outputs, 3, 3, 4 // group)
        want = np.clip(layers.convolution(x, weights, (1, 1), (1, 1), "same"), 0, 6)
        attributes = window(weights, outputs, group=group, pad_mode=SAME, activation_type=RELU6)
        yield case("Conv2DFusion", [x, weights], want, **attributes)


def transposed_convolutions():
    for kernel, stride, dilation, mode, padding in [
        ((3, 4), (2, 2), (1, 1), {"pad_mode": SAME}, [(0, 1), (1, 1)]),
        ((1, 2), (3, 3), (1, 1), {"pad_mode": SAME}, [(-1, -1), (0, -1)]),
        ((3, 3), (1, 2), (2, 2), {"pad_mode": SAME}, [(2, 2), (1, 2)]),
        ((4, 3), (2, 2), (1, 1), {"pad_mode": SAME, "output_paddings": [1, 1]}, [(0, 1), (0, 0)]),
        ((3, 2), (2, 3), (1, 1), {"pad_mode": VALID}, NO_PADS),
        ((3, 2), (2, 1), (2, 2), {"pad_mode": VALID}, [(0, 2), (0, 1)]),
        (
            (3, 3),
            (2, 2),
            (1, 1),
            {"pad_list": [1, 1, 2, 0], "output_paddings": [1, 1]},
            [(1, 0), (2, -1)],
        ),
    ]:
        weights, bias = floats(4, *kernel, 3), floats(3)
        want = layers.transposed_convolution(x, weights, stride, dilation, padding) + bias
        attributes = window(weights, 3, stride, dilation, **mode)
        yield case("Conv2dTransposeFusion", [x, weights, bias], want, **attributes)
    weights = floats(4, 2, 3, 1)
    want = np.maximum(layers.transposed_convolution(x, weights, (2, 2), (1, 1), NO_PADS, 4), 0)
    attributes = window(weights, 4, (2, 2), group=4, activation_type=RELU)
    yield case("Conv2dTransposeFusion", [x, weights], want, **attributes)


def pools():
    for op, reduce in [("MaxPoolFusion", np.nanmax), ("AvgPoolFusion", np.nanmean)]:
        for kernel, strides, mode, padding in [
            ((3, 3), (2, 2), {"pad_mode": SAME}, "same"),
            ((2, 1), (3, 3), {"pad_mode": SAME}, "same"),
            ((2, 3), (2, 2), {"pad_mode": VALID}, "valid"),
            ((3, 3), (2, 2), {"pad": [1, 0, 2, 1]}, [(1, 0), (2, 1)]),
            ((2, 3), (2, 2), {"round_mode": 1}, [(0, 1), (0, 1)]),
            ((3, 3), (3, 3), {"round_mode": 1, "pad": [1, 1, 0, 1]}, [(1, 1), (0, 1)]),
        ]:
            want = layers.pool(reduce, x, kernel, strides, padding)
            yield case(op, [x], want, kernel_size=kernel, strides=strides, **mode)
        want = np.maximum(reduce(x, (1, 2), keepdims=True), 0)
        yield case(op, [x], want, global_=True, strides=(1, 1), activation_type=RELU)
    want = layers.pool(np.nanmax, x, (2, 2), (2, 2), [(1, 0), (1, 1)])
    want = np.pad(want, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=np.finfo("f4").min)
    yield case(
        "MaxPoolFusion", [x], want, kernel_size=(2, 2), strides=(2, 2), pad=[1] * 4, round_mode=1
    )


def cubic(line, positions, a):
    pixels = np.floor(positions)[:, None] + np.arange(-1, 3)
    d = np.abs(pixels - positions[:, None])
    weights = np.where(
        d <= 1, np.polyval([a + 2, -a - 3, 0, 1], d), np.polyval([a, -5 * a, 8 * a, -4 * a], d)
    )
    return (line.take(pixels.astype(int), mode="clip") * weights).sum(1)


def resizes():
    modes = enumerate(["asymmetric", "align_corners", "half_pixel"])
    for (mode, name), size in itertools.product(modes, [(14, 16), (10, 6)]):
        nearest = smooth = x
        for axis, new in enumerate(size, 1):
            at = layers.source_positions(x.shape[axis], new, name)
            nearest = nearest.take((at + 0.5 * (name == "align_corners")).astype(int), axis)
            smooth = np.apply_along_axis(cubic, axis, smooth, at, -0.75)
        attributes = {
            "new_height": size[0],
            "new_width": size[1],
            "coordinate_transform_mode": mode,
        }
        yield case("Resize", [x], layers.resize_linear(x, size, name), **attributes)
        yield case("Resize", [x], nearest, method=1, nearest_mode=4, **attributes)
        yield case("Resize", [x], smooth, method=2, cubic_coeff=-0.75, **attributes)
    for target, size in [
        ([5, 9], (5, 9)),
        ([2, 5, 9, 4], (5, 9)),
        ([1.0, 1.5, 2.0, 1.0], (11, 16)),
        ([2], (13, 15)),
    ]:
        yield case("Resize", [x, target], layers.resize_linear(x, size, "asymmetric"))


def products():
    a, weights, bias = floats(2, 3, 4), floats(5, 4), floats(5)
    want = a @ weights.T + bias
    yield case("FullConnection", [a, weights, bias], want.reshape(6, 5), has_bias=True)
    yield case("FullConnection", [a, weights, bias], want, has_bias=True, use_axis=True, axis=2)
    want = np.maximum(a.reshape(2, 12) @ floats(5, 12).T, 0)
    yield case(
        "FullConnection", [a, floats(5, 12)], want, use_axis=True, axis=1, activation_type=RELU
    )
    want = np.clip(a @ weights.T + bias, 0, 6)
    yield case("MatMulFusion", [a, weights, bias], want, transpose_b=True, activation_type=RELU6)
    b = floats(2, 3, 5)
    yield case("MatMulFusion", [a, b], a.swapaxes(1, 2) @ b, 2, transpose_a=True)
    yield case(
        "MatMulFusion",
        [a[:, None], b.swapaxes(1, 2)],
        a[:, None].swapaxes(2, 3) @ b,
        transpose_a=True,
        transpose_b=True,
    )
    yield case("MatMulFusion", [a[0, 0], weights], a[0, :1] @ weights.T, transpose_b=True)


def standardized(x, axes, epsilon=0.01):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def normalizations():
    scale, offset, mean, variance = (*floats(3, 4), np.abs(floats(4)))
    want = (x - mean) / np.sqrt(variance + 0.01)
    yield case("BatchNorm", [x, mean, variance], want, epsilon=0.01)
    yield case(
        "FusedBatchNorm", [x, scale, offset, mean, variance], want * scale + offset, epsilon=0.01
    )
    want = standardized(x, (1, 2)) * scale + offset
    yield case("InstanceNorm", [x, scale, offset], want, epsilon=0.01)
    for shape in [(2, 4, 7, 8), (2, 4, 56)]:
        first, want_first = (np.moveaxis(item, 3, 1).reshape(shape) for item in (x, want))
        yield case(
            "InstanceNorm", [Stored(first, format=NCHW), scale, offset], want_first, epsilon=0.01
        )
    for axis, first in [(-1, -1), (2, 2), (1, 3), (3, 0)]:
        gamma, beta, axes = (
            floats(*x.shape[first:]),
            floats(*x.shape[first:], seed=1),
            tuple(range(axis % 4, 4)),
        )
        want = [standardized(x, axes) * gamma + beta, x.mean(axes), x.var(axes)]
        attributes = {"begin_norm_axis": axis, "begin_params_axis": first, "epsilon": 0.01}
        yield case(
            "LayerNormFusion", [x, gamma, beta], want if axis == 2 else want[0], **attributes
        )
    yield case("L2NormalizeFusion", [x], x / np.linalg.norm(x, axis=3, keepdims=True), axis=[-1])
    yield case(
        "L2NormalizeFusion",
        [x],
        np.maximum(x / np.linalg.norm(x), 0),
        axis=[],
        activation_type=RELU,
    )
    yield case("L2NormalizeFusion", [x * 1e-5], x * 1e-2, axis=[3], epsilon=1e-12)
    yield case(
        "ScaleFusion",
        [x, scale, offset],
        np.clip(x * scale + offset, 0, 6),
        axis=-1,
        activation_type=RELU6,
    )
    yield case("ScaleFusion", [x, floats(7, 8)], x * floats(7, 8)[..., None], axis=1)


def lstm(steps, weights, recurrence, bias, hidden, cell, zoneout_hidden=0, zoneout_cell=0):
    """The outputs [time, direction, batch, size] and last states. The gates are i, o, f, c."""
    outputs = np.zeros((len(steps), *hidden.shape))
    hidden, cell = hidden.copy(), cell.copy()
    for d in range(len(weights)):
        for t in range(len(steps))[:: -1 if d else 1]:
            gates = (
                steps[t] @ weights[d].T + hidden[d] @ recurrence[d].T + sum(np.split(bias[d], 2))
            )
            i, o, f, _ = np.split(1 / (1 + np.exp(-gates)), 4, 1)
            new_cell = f * cell[d] + i * np.tanh(np.split(gates, 4, 1)[3])
            outputs[t, d] = o * np.tanh(new_cell)
            hidden[d] = zoneout_hidden * hidden[d] + (1 - zoneout_hidden) * outputs[t, d]
            cell[d] = zoneout_cell * cell[d] + (1 - zoneout_cell) * new_cell
    return [outputs, hidden, cell]


def in_mindspore_order(gates):
    return gates.reshape(len(gates), 4, -1)[:, [0, 2, 3, 1]].reshape(len(gates), -1)


def recurrences():
    steps = floats(5, 2, 3)
    for count in (1, 2):
        sizes = {"bidirectional": count == 2, "has_bias": True, "input_size": 3, "hidden_size": 4}
        parameters = [floats(count, *shape) / 4 for shape in [(16, 3), (16, 4), (32,)]]
        states = [floats(count, 2, 4, seed=seed) for seed in (0, 1)]
        operands = [steps, *parameters, *states]
        for zoneout in ({}, {"zoneout_hidden": 0.25, "zoneout_cell": 0.5}):
            yield case("LSTM", operands, lstm(*operands, **zoneout), **sizes, **zoneout)
        for biases in (0, 1, 2):
            bias = parameters[2] * (np.arange(32) < 16 * biases)
            y, *last = lstm(steps, *parameters[:2], bias, *states)
            matrices = [in_mindspore_order(item) for item in parameters[:2]]
            bias = in_mindspore_order(bias.reshape(-1, 16)).reshape(count, -1)[:, : 16 * biases]
            parts = matrices if biases == 1 else [np.hstack(matrices)]
            packed = np.concatenate([*parts, bias], axis=None).reshape(-1, 1, 1)
            want = [y.swapaxes(1, 2).reshape(5, 2, -1), *last]
            yield case("LSTM", [steps, *states, packed], want, **sizes | {"has_bias": biases > 0})


CASES = [
    *convolutions(),
    *transposed_convolutions(),
    *pools(),
    *resizes(),
    *products(),
    *normalizations(),
    *recurrences(),
]
