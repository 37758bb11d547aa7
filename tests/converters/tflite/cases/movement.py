"""Operators that move elements, choose boxes or transform signals."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.converters.tflite.cases.drawing import cases
from tests.support.tflite_codes import TYPES
from tests.support.tflite_files import Graph, Tensor, constant, fed, single

PADDINGS = [[0, 0], [1, 2], [2, 0], [0, 1]]
# Each takes a [2, 4, 6, 4] first, then these inputs and options.
MOVES = {
    "BATCH_TO_SPACE_ND": ([[2, 1], [[1, 0], [0, 2]]], {}),
    "BROADCAST_TO": ([[2, 2, 4, 6, 4]], {}),
    "DEPTH_TO_SPACE": ([], {"block": 2}),
    "EXPAND_DIMS": ([-2], {}),
    "GATHER": ([[[3, 0], [1, 1]]], {"axis": -2, "batch_dims": 1}),
    "GATHER_ND": ([[[1, 3], [0, 2]]], {}),
    "MATRIX_DIAG": ([], {}),
    "MIRROR_PAD": ([PADDINGS], {"symmetric": 1}),
    "PAD": ([PADDINGS], {}),
    "RESHAPE": ([], {"new_shape": [-1, 8]}),
    "REVERSE_V2": ([[1]], {}),
    "SLICE": ([[0, 1, 2, 0], [-1, 2, 3, 1]], {}),
    "SPACE_TO_BATCH_ND": ([[2, 3], [[1, 1], [0, 3]]], {}),
    "SPACE_TO_DEPTH": ([], {"block": 2}),
    "STRIDED_SLICE": ([[1, 0, -1], [2, 0, 0], [1, 1, -2]], {"shrink": 1, "ellipsis": 2, "end": 4}),
    "TILE": ([[1, 2, 1, 1]], {}),
    "TRANSPOSE": ([[2, 0, -1, 1]], {}),
}


@cases(MOVES, ["int8"])
@cases("GATHER PAD TRANSPOSE", ["float32", "int16"])
def move(draw, op, dtype):
    inputs, options = MOVES[op]
    return single(op, draw.input(dtype, 2, 4, 6, 4), *inputs, **options)


@cases(["float32", "uint8", "int8"])
def concatenate(draw, dtype):
    a = draw.input(dtype, draw.many, 16)
    b = draw.input(dtype, draw.many, 24, like=a if dtype == "int8" else None)
    return single("CONCATENATION", a, b, axis=-1)


@cases()
def cut_and_join(draw):
    g, x = Graph(), draw.input("int16", 2, 6, 1)
    halves = g.add("SPLIT", 1, x, out=[x.like(), x.like()], count=2)
    parts = g.add("SPLIT_V", x, [1, -1], 1, out=[x.like(), x.like()], count=2)
    packed = g.add("PACK", *halves, count=2, axis=-1)
    rows = g.add("UNPACK", packed, out=[x.like() for _ in range(3)], count=3, axis=1)
    padded = g.add("PADV2", x, PADDINGS[:3], constant(np.int16([7]), scale=x.scale))
    offset = g.add("STRIDED_SLICE", x, [0, 2, 0], [1, 3, 1], [1, 1, 1], offset=True)
    return g.returning(*parts, *rows, g.add("SQUEEZE", x, dims=[-1]), padded, offset)


@cases()
def from_shapes(draw):
    g, x, ints = Graph(), draw.input("float32", 3, 1, 2), Tensor("int32")
    shape = g.add("SHAPE", x, out=ints.like(shape=(3,)), output_type=TYPES["int32"])
    both = g.add("BROADCAST_ARGS", shape, [4, 1])
    counted = g.add("RANGE", g.add("RANK", x, out=ints.like()), -4, -2)
    hot = g.add("ONE_HOT", fed(np.int32([2, -1, 0, 7])), 3, 5.0, -1.0, out=x.like(), axis=0)
    where = g.add("WHERE", g.add("LOGICAL_NOT", draw.input("bool", 3, 4)), out=Tensor("int64"))
    return g.returning(g.add("FILL", both, 2.5, out=x.like()), counted, hot, where)


@cases([False, True], ["constant", "fed"])
def masked_slices(draw, offset, bounds):
    """With `offset`, LiteRT fills its result only if that lies inside the input."""
    g, x, results = Graph(), draw.input("float32", 5, 6), []
    for _ in range(12):
        masks = {key: draw.number(0, 3) for key in ["begin", "shrink", "end"][: 3 - offset]}
        steps = [1 if masks["shrink"] >> axis & 1 else draw.pick(1, 2, -1, -2) for axis in (0, 1)]
        begin = [draw.pick(2, -3) for _ in steps]
        end = [
            np.sign(step) * 2 if offset else draw.pick(4, -1, 9) if step > 0 else 0
            for step in steps
        ]
        given = [fed(np.int32(begin)) if bounds == "fed" else begin, np.int32(end)]
        results.append(g.add("STRIDED_SLICE", x, *given, steps, offset=offset, **masks))
    return g.returning(*results)


@cases()
def float_ranges(draw):
    g, ranges = Graph(), [(0, 1, 0.01), (1, -0.2, -0.1), (0, draw.number(1, 9) * 0.3, 0.3)]
    g.tolerance = 0
    return g.returning(*(g.add("RANGE", a, fed(b), c) for a, b, c in np.float32(ranges)))


@cases(["float32", "int8", "int64"])
def unique(draw, dtype):
    x, index = draw.input(dtype, 30), draw.pick("int32", "int64")
    x.fed = x.fed[draw.rng.integers(0, 9, 30)]
    return single("UNIQUE", x, out=[x.like(), Tensor(index)], index_type=TYPES[index])


@cases(["float32", "int8"])
def place(draw, dtype):
    g, x = Graph(), draw.input(dtype, 3, 4)
    update, diagonal = draw.input(dtype, 2, 2, like=x), draw.input(dtype, 3, like=x)
    indices, value = (
        fed(np.int32([[4], [0], [4]])),
        constant(x.fed[0, 0], scale=x.scale, zero=x.zero),
    )
    return g.returning(
        g.add("SCATTER_ND", indices, x, [5, 4], out=x.like()),
        g.add("DYNAMIC_UPDATE_SLICE", x, update, fed(np.int32([5, -1]))),
        g.add("MATRIX_SET_DIAG", x, diagonal),
        g.add("SPARSE_TO_DENSE", [[0, 1], [1, 0], [1, 2]], [2, 3], diagonal, value, out=x.like()),
        g.add("DILATE", x, [2, 3], value),
        g.add("STABLEHLO_PAD", x, value, low=[1, -1], high=[0, 2], interior=[1, 0]),
    )


@cases()
def reverse_sequence(draw):
    x = draw.input("float32", 5, 2, 3)
    return single("REVERSE_SEQUENCE", x, fed(np.int32([5, 0, 3])), seq_dim=0, batch_dim=2)


@cases("SUM MAX MIN PROD", ["float32", "int32"])
def segments(draw, kind, dtype):
    ids = fed(np.int32([3, -1, 0, 3, 0]))
    return single(f"UNSORTED_SEGMENT_{kind}", draw.input(dtype, 5, 2), ids, [5], tolerance=0)


@cases()
def lookup_rows(draw):
    rows, wanted = draw.input("float32", 3, 2), fed(np.int32([7, 5, -2]))
    return single("HASHTABLE_LOOKUP", wanted, [-2, 4, 7], rows, out=[rows.like(), Tensor("uint8")])


@cases()
def strings(draw):
    words = constant(["", "a", "żó", "a"])
    g = single("GATHER", words, fed(np.int32([2, 1, 0, 3])), axis=0)
    return g.returning(g.add("EQUAL", g.outputs[0], words, out=Tensor("bool")))


@cases("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def suppression(draw, op):
    boxes, scores = draw.input("float32", 30, 4), draw.input("float32", 30, span=2)
    soft = [draw.pick(0.0, 0.4)] * op.endswith("5")
    out = [Tensor("int32"), *[Tensor("float32")] * len(soft), Tensor("int32")]
    return single(op, boxes, scores, draw.pick(4, 25), 0.3, 0.1, *soft, out=out)


@cases()
def soft_suppression_of_negative_scores(draw):
    boxes, scores = draw.input("float32", 20, 4), draw.input("float32", 20, span=2)
    out = [Tensor("int32"), Tensor("float32"), Tensor("int32")]
    return single("NON_MAX_SUPPRESSION_V5", boxes, scores, 20, 0.9, -2.0, 0.05, out=out)


@cases(["float32", "uint8"], ["fast", "regular", "two_classes"])
def detection(draw, dtype, mode):
    """The fast modes leave what they don't fill undefined, so there they get enough boxes."""
    dtype = "float32" if mode == "two_classes" else dtype  # Ties among classes are undefined too.
    unit = Tensor(dtype, scale=1 / 256 if dtype == "uint8" else None)
    anchors = draw.input(dtype, 60, 4, span=2, low=0.05, like=unit).fixed()
    scores = draw.input(dtype, 1, 60, 3 + draw.flag(), span=2, low=0, like=unit)
    options = {
        "max_detections": draw.pick(5, 40) if mode == "regular" else 5,
        "max_classes_per_detection": 2 if mode == "two_classes" else 1,
        "detections_per_class": 6,
        "use_regular_nms": mode == "regular",
        "num_classes": 3,
        "nms_score_threshold": draw.pick(0.0, 0.5),
        "nms_iou_threshold": 0.3,
        **{f"{axis}_scale": scale for axis, scale in zip("yxhw", [10.0, 9.0, 5.0, 4], strict=True)},
    }
    inputs, out = [draw.input(dtype, 1, 60, 4), scores, anchors], [Tensor("f4") for _ in range(4)]
    return single(
        "TFLite_Detection_PostProcess", *inputs, out=out, custom=flexbuffers.Dumps(options)
    )


@cases("SAME VALID")
def mediapipe_transposed(draw, padding):
    x, w = draw.input("float32", 1, 3, 4, 2), draw.weights("float32", 3, 4, 2, 2)
    y = Tensor("float32", (1, 6 if padding == "SAME" else 8, 8, 3))
    options = struct.pack("<3i", 1 + (padding == "VALID"), 2, 2)
    return single("Convolution2DTransposeBias", x, w, draw.bias(x, w, 3), out=y, custom=options)


@cases()
def mediapipe_unpooling(draw):
    x, options = draw.input("float32", 1, 4, 6, 3), struct.pack("<10i", 2, 2, 2, 2, 2, *[0] * 5)
    small = [x.like(shape=(1, 2, 3, 3)) for _ in range(2)]
    g = single("MaxPoolingWithArgmax2D", x, out=small, custom=options)
    return g.returning(small[0], g.add("MaxUnpooling2D", *small, out=x.like(), custom=options))


@cases()
def fourier(draw):
    g, z, real = Graph(), Tensor("complex64"), Tensor("float32")
    lengths = draw.pick([1, 16], [4, 8], [2, 4])
    spectrum = g.add("RFFT2D", draw.input("float32", 2, 3, 7), lengths, out=z)
    moved = g.add("RESHAPE", spectrum, [2, -1])
    squared = g.add("MUL", moved, moved, fused="NONE")
    return g.returning(
        *(g.add(op, squared, out=real.like()) for op in ("REAL", "IMAG", "COMPLEX_ABS"))
    )


@cases()
def audio_features(draw):
    window = {"window_size": 100, "stride": 45, "magnitude_squared": draw.flag()}
    bands = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    bands |= {"filterbank_channel_count": 10, "dct_coefficient_count": 6}
    g = single("AudioSpectrogram", draw.input("float32", 200, 2), custom=flexbuffers.Dumps(window))
    (power,) = g.outputs
    return g.returning(
        power, g.add("Mfcc", power, fed(np.int32([16000])), custom=flexbuffers.Dumps(bands))
    )
