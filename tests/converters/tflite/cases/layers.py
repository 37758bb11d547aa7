"""Convolutions, products, pools and resizing. "hybrid" has float inputs and int8 weights."""

import numpy as np

from tests.converters.tflite.cases.drawing import QUANTIZED, SIGNED, cases
from tests.support.tflite_codes import TYPES
from tests.support.tflite_files import Graph, Tensor, constant, single

KINDS = ["float32", "hybrid", *QUANTIZED]


def types(kind):
    """Of the activations and of the weights."""
    return {"hybrid": ("float32", "int8"), "int16": ("int16", "int8")}.get(kind, (kind, kind))


def _window(draw, axes="hw", most=3):
    strides = {f"stride_{axis}": draw.number(1, most) for axis in axes}
    return {"padding": draw.pick("SAME", "VALID"), "fused": draw.fused(), **strides}


def _sums(draw, kind):
    """The type of an int16 layer's bias, and the option that states it."""
    if kind != "int16" or draw.flag():
        return None, {}
    dtype = draw.pick("int32", "int64")
    return dtype, {"bias_type": TYPES[dtype]}


@cases(KINDS)
def convolution(draw, kind):
    (dtype, stored), groups, (bias, option) = types(kind), draw.pick(1, 1, 2), _sums(draw, kind)
    x = draw.input(dtype, 2, 7, 6 + draw.many // 4, 3 * groups)
    w = draw.weights(stored, 4, draw.number(1, 3), draw.number(1, 3), 3, axis=0)
    if kind == "hybrid" and groups > 1:
        w.scale = np.broadcast_to(w.scale, 4)
    options = {**_window(draw), "dilation_h": draw.number(1, 2), "dilation_w": 1, **option}
    b = draw.bias(x, w, 4, bias)
    return single("CONV_2D", x, w, b, out=draw.scaled(dtype, 30), **options)


@cases("CONV_2D TRANSPOSE_CONV FULLY_CONNECTED", "int32 int64")
def unstated_bias_type(draw, op, dtype):
    x = draw.input("int16", 1, 8, 4 * draw.many, 4)
    w = draw.weights("int8", 4, *[1, 1] * ("CONV" in op), 4)
    options = {"stride_h": 1, "stride_w": 1} if "CONV" in op else {"fused": "NONE"}
    options |= {"dilation_h": 1, "dilation_w": 1} if "2D" in op else {}
    inputs = [list(x.shape), w, x] if op == "TRANSPOSE_CONV" else [x, w]
    return single(op, *inputs, draw.bias(x, w, 4, dtype), out=draw.scaled("int16", 20), **options)


@cases(KINDS)
def depthwise(draw, kind):
    (dtype, stored), multiplier = types(kind), draw.number(1, 2)
    x = draw.input(dtype, 2, 7, 6 + draw.many // 4, 3)
    w = draw.weights(stored, 1, draw.number(1, 3), draw.number(1, 3), 3 * multiplier, axis=3)
    if kind == "hybrid":
        w.scale, w.axis = np.broadcast_to(w.scale, 3 * multiplier), 3
    options = {**_window(draw), "dilation_h": 1, "dilation_w": draw.number(1, 2)}
    b, y = draw.bias(x, w, 3 * multiplier), draw.scaled(dtype, 20)
    return single("DEPTHWISE_CONV_2D", x, w, b, out=y, multiplier=multiplier, **options)


def _spread(options, image, kernel, axes):
    """A size from which a convolution would give `image`."""
    strides = [options[f"stride_{axis}"] for axis in axes]
    same = options["padding"] == "SAME"
    return [
        n * s if same else (n - 1) * s + k for n, k, s in zip(image, kernel, strides, strict=True)
    ]


@cases(KINDS)
def transposed(draw, kind):
    (dtype, stored), (bias, option), options = types(kind), _sums(draw, kind), _window(draw)
    x = draw.input(dtype, 2, 3, 2 + draw.many // 8, 3)
    w = draw.weights(stored, 2, draw.number(1, 4), draw.number(1, 4), 3, axis=0)
    if kind == "hybrid":
        w.scale = np.broadcast_to(w.scale, 2)
    shape = [2, *_spread(options, x.shape[1:3], w.shape[1:3], "hw"), 2]
    b = [draw.bias(x, w, 2, bias)] * draw.flag()
    return single(
        "TRANSPOSE_CONV", shape, w, x, *b, out=draw.scaled(dtype, 20), **options, **option
    )


@cases("CONV_3D CONV_3D_TRANSPOSE")
def volume(draw, op):
    options = _window(draw, "dhw", 2) | {f"dilation_{axis}": 1 for axis in "dhw"}
    x, w = draw.input("float32", 1, 3, 4, 3, 2), draw.weights("float32", 2, 3, 1, 2, 2)
    if op == "CONV_3D":
        return single(op, x, w, draw.bias(x, w, 2), **options)
    shape = [1, *_spread(options, x.shape[1:4], w.shape[:3], "dhw"), 2]
    return single(op, shape, w, x, draw.bias(x, w, 2), out=x.like(), **options)


@cases([*KINDS, "int4", "int16x16"])
def dense(draw, kind):
    dtype, stored = types({"int4": "int8", "int16x16": "int16"}.get(kind, kind))
    x = draw.input(dtype, draw.many, 3, 8)
    w = draw.weights("int16" if kind == "int16x16" else stored, 6, 8, axis=0)
    if kind == "int4":
        nibbles = w.data.ravel().view(np.uint8) >> 4
        w.dtype, w.data, w.scale = "int4", nibbles[::2] | nibbles[1::2] << 4, w.scale * 16
    bias, option = ("int64", {"bias_type": TYPES["int64"]}) if "x" in kind else _sums(draw, kind)
    b = draw.bias(x, w, 6, bias) if draw.flag() else None
    options = {"fused": draw.fused(), "keep_dims": draw.flag(), "asymmetric": draw.flag()}
    return single("FULLY_CONNECTED", x, w, b, out=draw.scaled(dtype, 30), **options, **option)


def _in_blocks(tensor, width):
    """Stored by rows, with only those blocks of 1 x `width` that aren't all zeros."""
    rows, columns = tensor.shape
    blocks = tensor.data.reshape(rows, -1, width)
    kept = blocks.any(axis=2)
    segments = ("Int32s", {"values": np.cumsum([0, *kept.sum(axis=1)])})
    sparse = {"compressed": 1, "size": columns // width, "segments_type": 1, "indices_type": 1}
    sparse |= {"segments": segments, "indices": ("Int32s", {"values": kept.nonzero()[1]})}
    levels = [("Level", x) for x in ({"size": rows}, sparse, {"size": width})]
    tensor.fields["sparsity"] = "Sparsity", {"order": [0, 1, 2], "block_map": [1], "levels": levels}
    tensor.data = blocks[kept]
    return tensor


@cases(["float32", "float16", "int8"])
def sparse(draw, dtype):
    w = draw.weights(dtype, 4, 32)
    w.data = w.data * draw.rng.integers(0, 2, (4, 2)).repeat(16, axis=1).astype(dtype)
    w.data[0] = 1
    graph, w = Graph(), _in_blocks(w, 16 if dtype == "int8" else 4)
    x = draw.input(dtype.replace("16", "32"), draw.many, 32)
    b = draw.bias(x, w, 4)
    if dtype == "float16":
        w = graph.add("DEQUANTIZE", graph.add("DENSIFY", w), out=Tensor("float32", w.shape))
    graph.add("FULLY_CONNECTED", x, w, b, out=draw.scaled(x.dtype, 60), fused="NONE")
    return graph


@cases(["float32", "hybrid", *SIGNED])
def batch_matmul(draw, kind):
    dtype, left, right = types(kind)[0], draw.flag(), draw.flag()
    a = draw.input(dtype, 1 if kind == "hybrid" else draw.many, 2, *[(3, 5), (5, 3)][left])
    shape = [(5, 4), (4, 5)][right]
    b = draw.weights("int8", *shape) if kind == "hybrid" else draw.input(dtype, 2, *shape)
    options = {"adj_x": left, "adj_y": right, "asymmetric": draw.flag()}
    return single("BATCH_MATMUL", a, b, out=draw.scaled(dtype, 80), **options)


@cases("AVERAGE_POOL_2D MAX_POOL_2D", ["float32", *QUANTIZED])
@cases("L2_POOL_2D", ["float32"])
def pool(draw, op, dtype):
    x = draw.input(dtype, 2, 5, 4 + draw.many // 4, 3)
    height, width = draw.pick(x.shape[1:3], (2, 2), (3, 2), (1, 4))
    return single(op, x, filter_h=height, filter_w=width, **_window(draw))


@cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", ["float32", *QUANTIZED])
def resize(draw, op, dtype):
    x = draw.input(dtype, 1, draw.number(1, 6), draw.number(2, 6), draw.many)
    doubled = [2 * size for size in x.shape[1:3]]
    size = draw.pick(doubled, *[[draw.number(1, 11), draw.number(1, 11)]] * 2)
    corners, half = draw.pick((False, False), (True, False), (False, True))
    return single(op, x, size, align_corners=corners, half_pixel=half)


@cases(["float32", "hybrid", "int8"])
def embedding(draw, kind):
    dtype, stored = types(kind)
    table = draw.weights(stored, 6, 4, axis=0 if kind == "hybrid" else None)
    ids = constant(draw.rng.integers(0, 6, 5), np.int32)
    ids.fed, ids.data = ids.data, None
    return single(
        "EMBEDDING_LOOKUP", ids, table, out=table.like() if kind == "int8" else Tensor(dtype)
    )
