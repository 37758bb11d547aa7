"""Models whose outputs `tests/oracles/tfjs.py` records from TensorFlow.js itself.

They dwell on what NumPy can't vouch for: padding, sampling, ties, and JavaScript's numbers.
Each returns its outputs, and feeds its inputs through `feed`.
"""

import math
from pathlib import Path

import numpy as np

from tests.support.tfjs_control import Frames, Functions, for_each, length, reserve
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
        *outputs(g, soft, 2),
    ]


def scattering(g, feed):
    """Row 1 is named twice."""
    at, rows, x = feed(np.int32([[1], [3], [1]])), feed(eighths(3, 2)), feed(eighths(4, 2))
    pairs, values = feed(np.int32([[2, 1], [0, 2], [2, 0], [0, 2]])), feed(eighths(4))
    ids, none = feed(np.int32([0, 0, 2, 5])), np.zeros(0, np.float32)
    filled = g.node("SparseFillEmptyRows", pairs, values, [5, 3], 9.0)
    return [
        g.node("ScatterNd", at, rows, [5, 2]),
        g.node("ScatterNd", ids, values, [7]),
        g.node("TensorScatterUpdate", g.node("Neg", x), at, rows),
        g.node("SparseToDense", pairs, [3, 3], values, -1.0),
        g.node("SparseToDense", ids, [6], 7, 0),
        *(g.node(f"SparseSegment{op}", x, [3, 0, 1, 1], ids) for op in ("Sum", "Mean")),
        *outputs(g, filled, 4),
        *outputs(g, g.node("SparseReshape", pairs, [4, 3], [2, -1, 2]), 2),
        *(g.node("Bincount", ids, 4, weights) for weights in (values, none)),
        *(g.node("DenseBincount", pairs, 2, x, binary_output=flag) for flag in (False, True)),
        *(g.node(op, [[0, 2, 2]] * 4, pairs) for op in ("LowerBound", "UpperBound")),
        *outputs(g, g.node("ListDiff", ids, [2, 7]), 2),
    ]


def sampling(g, feed):
    x = feed(eighths(2, 5, 6, 2))
    boxes = [[0, 0, 1, 1], [0.1, 0.7, 0.9, 0.2], [-0.3, 0.5, 0.6, 1.4], [0, 0, 1, 1]]
    boxes, owners = feed(np.float32(boxes)), feed(np.int32([1, 0, 1, 2]))
    warps = feed(np.float32([[3, 1, -9, -1, 2.5, 3, 0.25, -0.5]]))
    one = feed(eighths(1, 5, 6, 2))
    windows = [{"strides": [1, 2, 1, 1], "padding": padding} for padding in ("SAME", "VALID")]
    pools = [
        g.node("MaxPoolWithArgmax", x, ksize=[1, 2, 3, 1], include_batch_in_index=flag, **window)
        for flag, window in zip((True, False), windows, strict=True)
    ]
    return [
        *(
            g.node("CropAndResize", x, boxes, owners, size, method=how, extrapolation_value=9.0)
            for how in ("bilinear", "nearest")
            for size in ([4, 7], [1, 2])
        ),
        *(
            g.node(
                "ImageProjectiveTransformV3",
                one,
                warps,
                [4, 7],
                9.0,
                interpolation=how,
                fill_mode=mode,
            )
            for how in ("BILINEAR", "NEAREST")
            for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
        ),
        *(g.node("Dilation2D", x, eighths(2, 3, 2), rates=[1, 1, 2, 1], **w) for w in windows),
        *(y for pool in pools for y in outputs(g, pool, 2)),
    ]


def spectra(g, feed):
    results = []
    for shape in ((8,), (2, 6), (2, 1, 5)):
        x = feed(eighths(*shape))
        z, half = g.node("Complex", x, g.node("Square", x)), g.node("RFFT", x, [16])
        mixed = g.node(
            "Sub", g.node("Mul", z, g.node("FFT", z)), g.node("Cast", x, DstT=np.complex64)
        )
        joined = g.node("ConcatV2", g.node("Reshape", half, [-1]), np.complex64([1 + 2j]), 0, N=2)
        for y in (mixed, g.node("IFFT", z), half, joined):
            results += [g.node("Real", y), g.node("Imag", y)]
        results += [g.node("ComplexAbs", half), g.node("IRFFT", half, [4])]
    return results


def rarities(g, feed):
    x, shape = feed(eighths(2, 3, 4)), feed(np.int32([3, 1]))
    flags = (False, True)
    return [
        g.node("Einsum", x, eighths(4, 5, 3), equation="abc,cdb->da", N=2),
        g.node("Einsum", x, equation="abC->Ca", N=1),
        *(g.node("Cumprod", x, 1, exclusive=a, reverse=b) for a in flags for b in flags),
        g.node("EuclideanNorm", x, [0, 2], keep_dims=True),
        g.node("MatrixBandPart", x, 1, 1),
        g.node("LinSpace", 0.1, 2.0, 7),
        g.node("BroadcastArgs", shape, [2, 1, 5]),
        g.node("Concat", 1, x, x, N=2),
        g.node("Reverse", x, [True, False, True]),
        *(g.node(op, shape, T=np.int32) for op in ("Ones", "Zeros")),
    ]


def lists(g, feed):
    x, at, floats = feed(eighths(4, 2)), feed(np.int32([2, 0, 1, 3])), {"element_dtype": np.float32}

    def stack(source):
        return g.node("TensorListStack", source, -1, num_elements=-1, **floats)

    def rows():  # TensorFlow.js changes a list in place, so each use gets its own.
        return g.node("TensorListFromTensor", x, [2], **floats)

    pushed = g.node("TensorListPushBack", g.node("EmptyTensorList", [2], -1, **floats), [1.0, 2.0])
    short = g.node("TensorListSetItem", reserve(g), 0, x, **floats)
    array = g.node("TensorArrayV3", 4, dtype=np.float32, clear_after_read=False)
    flow = g.node("TensorArrayScatterV3", array, at, x, f"{array}:1")
    return [
        stack(pushed),
        stack(short),
        g.node("TensorListLength", short),
        stack(g.node("TensorListSetItem", rows(), 1, [1.0, 2.0], **floats)),
        stack(g.node("TensorListScatterV2", x, at, [2], -1, **floats)),
        stack(g.node("TensorListResize", rows(), 3)),
        g.node("TensorListGather", rows(), [3, 3, 0, 1, 2], [2], **floats),
        g.node("TensorListConcat", rows(), element_shape={"shape": {"dim": [{"size": 2}]}}),
        g.node("TensorArrayGatherV3", array, [1, 2], flow, dtype=np.float32),
        g.node("TensorArrayConcatV3", array, flow, dtype=np.float32),
        g.node("TensorArraySizeV3", array, flow),
    ]


def recurrence(form, feed):
    """A loop over a list, with a branch, that fills one list and reads back another."""
    g, floats = form.g, {"element_dtype": np.float32}
    x = feed(eighths(5, 3))
    steps = g.node("TensorListFromTensor", x, [3], **floats)

    def step(i, state, filled, reread, steps):
        row = g.node("TensorListGetItem", steps, i, [3], **floats)
        (state,) = form.cond(
            g.node("Greater", g.node("Sum", row, [0]), 0.0),
            lambda state, row: [g.node("AddV2", state, row)],
            lambda state, row: [g.node("Tanh", state)],
            [state, row],
        )
        reread = g.node("TensorListSetItem", reread, i, state, **floats)
        half = g.node("TensorListGetItem", reread, g.node("FloorDiv", i, 2), -1, **floats)
        return [state, g.node("TensorListSetItem", filled, i, half, **floats), reread]

    initial = [np.zeros(3, np.float32), reserve(g), reserve(g)]
    state, *filled = for_each(form, length(g, x), step, initial, [steps])
    return [state, *(g.node("TensorListStack", y, -1, num_elements=5, **floats) for y in filled)]


def frames(g, feed):
    return recurrence(Frames(g), feed)


def functions(g, feed):
    return recurrence(Functions(g), feed)


def extremes(g, feed):
    a, zero = feed(np.float32([1, -1, -3, 3, 2])), feed(np.float32([0, 0, -0.0, -0.0, 0]))
    infinite = g.node("RealDiv", a, zero)
    negative_zero = g.node("Select", g.node("Greater", a, zero), zero, a)
    factors = feed(np.float32([[1e-30, 1e-30, 1e30, 2e30], [1e30, 1e30, 1e-30, 1e-30]]))
    peaked = feed(np.float32([[[[1e5, 1, 1, 2]]]]))
    boxes = feed(np.float32([[0, 0, 2, 2], [0, 0, 2, 1.5], [5, 5, 6, 6], [5, 5, 6, 5.5]]))
    soft = g.node("NonMaxSuppressionV5", boxes, np.float32([-1, -3, -2, -2.5]), 4, 0.9, -9.0, 0.5)
    return [
        g.node("Pow", a, infinite),
        g.node("FloorMod", a, infinite),
        g.node("FloorDiv", feed(np.float32([3e20, -7e22])), np.float32(7)),
        g.node("Prod", factors, [1]),
        g.node("Reciprocal", negative_zero),
        g.node("LRN", peaked, depth_radius=1, bias=0.25, alpha=1.0, beta=0.5),
        *outputs(g, soft, 2),
    ]


def outputs(g, node, count):
    return [g.node("Identity", f"{node}:{index}") for index in range(count)]


MODELS = {
    model.__name__: model
    for model in (
        *(layers, resizing, numbers, indexing, suppression, scattering, sampling, spectra),
        *(rarities, lists, frames, functions, extremes),
    )
}


def write(name, folder):
    """The path of the model, and its inputs."""
    g, inputs = GraphModel(), []

    def feed(array):
        inputs.append(array)
        return g.placeholder(array.dtype, array.shape)

    return g.write(folder, *MODELS[name](g, feed)), inputs
