"""Models whose outputs `tests/oracles/tfjs.py` records from TensorFlow.js itself.

They dwell on what NumPy can't vouch for: padding, sampling, ties, and JavaScript's numbers.
Each returns its outputs, and feeds its inputs through `feed`.
"""

import math
from pathlib import Path

import numpy as np

from tests.support.tfjs_files import GraphModel

RECORDING = Path(__file__).with_name("recorded.npz")
UNDILATED = {"dilations": [1, 1, 1, 1]}


def eighths(*shape):
    """Scattered numbers of both signs, which no release of NumPy will draw differently."""
    steps = np.arange(1, math.prod(shape) + 1)
    return ((steps**2 * 7919 % 61 - 30) / 8).astype(np.float32).reshape(shape)


def layers(g, feed):
    x = feed(eighths(1, 6, 5, 2))
    window = {"strides": [1, 2, 2, 1], "padding": "SAME", "data_format": "NHWC"}
    fusion = {"fused_ops": ["BiasAdd", "Relu6"], "num_args": 1}
    y = g.node("_FusedConv2D", x, eighths(3, 2, 2, 3), eighths(3), **window, **fusion, **UNDILATED)
    return [
        y,
        g.node("DepthwiseConv2dNative", x, eighths(2, 3, 2, 2), **window, **UNDILATED),
        g.node("Conv2DBackpropInput", [1, 6, 5, 2], eighths(3, 3, 2, 3), y, **window),
        *(g.node(op, x, ksize=[1, 3, 2, 1], **window) for op in ("AvgPool", "MaxPool")),
        g.node("LRN", x, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75),
        g.node("MirrorPad", x, [[0, 0], [2, 1], [0, 2], [0, 0]], mode="SYMMETRIC"),
        g.node("Softmax", x),
    ]


def resizing(g, feed):
    x = feed(eighths(1, 3, 5, 1))
    return [
        g.node(op, x, [7, 3], align_corners=corners, half_pixel_centers=centers)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
        for corners, centers in ((False, False), (True, False), (False, True))
    ]


def numbers(g, feed):
    a, b = feed(np.int32([7, -7, 7, -7, 5, 0])), feed(np.int32([2, 2, -2, -2, 0, 3]))
    x = feed(np.float32([0.5, 1.5, -2.5, -0.75, 3e9, -5e9]))
    return [
        *(g.node(op, a, b) for op in ("RealDiv", "FloorDiv", "FloorMod")),
        g.node("Mean", a, [0]),
        g.node("Round", x),
        g.node("Cast", x, DstT=np.int32),
        g.node("FloorMod", x, np.float32(-2)),
        g.node("ArgMax", g.node("Sqrt", x), 0),
        g.node("Greater", a, b),
    ]


def indexing(g, feed):
    ids, x = feed(np.int32([3, 1, 3, 0, 1, 3])), feed(eighths(2, 4, 3))
    unique, best = g.node("Unique", ids), g.node("TopKV2", ids, 4, sorted=True)
    masks = {"begin_mask": 2, "end_mask": 0, "shrink_axis_mask": 0, "new_axis_mask": 0}
    return [
        *(g.node("Identity", f"{node}:{index}") for node in (unique, best) for index in (0, 1)),
        g.node("GatherV2", x, [[3, 0], [1, 1]], 1, batch_dims=1),
        g.node("Identity", g.node("Unpack", x, axis=-1, num=3) + ":2"),
        g.node("Transpose", x, [2, 0, 1]),
        g.node("StridedSlice", x, [1, 0, -1], [2, 3, 0], [1, 2, -1], **masks),
        g.node("OneHot", ids, 3, 1.0, 0.0),
    ]


def suppression(g, feed):
    """The first two boxes overlap by exactly the threshold."""
    boxes = feed(np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 4, 4], [0, 1, 2, 3], [4, 4, 5, 5]]))
    scores = feed(np.float32([0.9, 0.8, 0.7, 0.6, 0.1]))
    soft = g.node("NonMaxSuppressionV5", boxes, scores, 4, 0.75, 0.0625, 0.5)
    return [
        g.node("NonMaxSuppressionV3", boxes, scores, 4, 0.5, 0.25),
        *(g.node("Identity", f"{soft}:{index}") for index in (0, 1)),
    ]


MODELS = {model.__name__: model for model in (layers, resizing, numbers, indexing, suppression)}


def write(name, folder):
    """The path of the model, and its inputs."""
    g, inputs = GraphModel(), []

    def feed(array):
        inputs.append(array)
        return g.placeholder(array.dtype, array.shape)

    return g.write(folder, *MODELS[name](g, feed)), inputs
