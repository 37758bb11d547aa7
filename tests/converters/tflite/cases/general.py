"""Axes and strides that are inputs, StableHLO's general forms, and random numbers."""

import numpy as np

from tests.converters.tflite.cases.drawing import cases
from tests.support.tflite_codes import TYPES
from tests.support.tflite_files import Graph, Tensor, fed, single


def some_axes(draw, count, rank):
    axes = draw.rng.permutation(rank)[:count]
    return np.int32(axes - rank * draw.rng.integers(0, 2, count))


@cases("SUM MEAN REDUCE_MAX", ["float32", "int8"])
def reduction_over_given_axes(draw, op, dtype):
    x, axes = draw.input(dtype, 2, 3, 4), fed(some_axes(draw, draw.number(1, 2), 3))
    return single(op, x, axes, keep_dims=draw.flag())


@cases("ARG_MAX CUMSUM EXPAND_DIMS REVERSE_V2 SPLIT SPLIT_V")
def along_a_given_axis(draw, op):
    x, axis = draw.input("float32", 4, 3 + (op[:5] == "SPLIT"), 4), some_axes(draw, 1, 3)
    halves = {"out": [x.like(), x.like()], "count": 2}
    inputs, options = {
        "ARG_MAX": ([x, fed(axis)], {"out": Tensor("int32"), "output_type": TYPES["int32"]}),
        "CUMSUM": ([x, fed(axis[0])], {"exclusive": draw.flag(), "reverse": draw.flag()}),
        "SPLIT": ([fed(axis[0]), x], halves),
        "SPLIT_V": ([x, [1, -1], fed(axis[0])], halves),
    }.get(op, ([x, fed(axis)], {}))
    return single(op, *inputs, **options)


@cases([0, 5])
def given_strides(draw, mask):
    strides = np.int32([draw.pick(-2, -1, 1, 2) for _ in range(3)])
    begin, end = (np.int32(draw.rng.integers(*x, 3)) * np.sign(strides) for x in ((0, 3), (4, 9)))
    x = draw.input("float32", 5, 6, 4)
    ends = fed(begin - (strides < 0)), fed(end), fed(strides)
    return single("STRIDED_SLICE", x, *ends, begin=mask, end=mask >> 1)


def combining(op, dtype):
    body = Graph(Tensor(dtype), Tensor(dtype))
    if op == "none":
        return body.returning(body.inputs[1])
    body.add(op, *body.inputs)
    return body


@cases(["float32", "int32"], [0, 2])
def general_gather(draw, dtype, vector):
    starts = np.moveaxis(draw.rng.integers(-2, 6, (2, 3, 2), np.int32), 2, vector).copy()
    axes = {"offset": [1, 3], "collapsed": [1], "map": [2, 1], "vector": vector}
    x, out = draw.input(dtype, 3, 4, 5), Tensor(dtype, (2, 2, 3, 3))
    return single("STABLEHLO_GATHER", x, fed(starts), out=out, **axes, sizes=[2, 1, 3])


@cases("none STABLEHLO_ADD STABLEHLO_MAXIMUM", ["float32", "int32"])
def general_scatter(draw, op, dtype):
    x, updates = draw.input(dtype, 3, 4, 5), draw.input(dtype, 2, 6, 3)
    starts = fed(draw.rng.integers(-1, 5, (6, 2), np.int32))
    axes = {"window": [0, 2], "inserted": [1], "map": [2, 1], "vector": 1}
    return single("STABLEHLO_SCATTER", x, starts, updates, **axes, body=combining(op, dtype))


@cases("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MINIMUM")
def general_window(draw, op):
    steps = {x: draw.rng.integers(1, 3, 3) for x in ("sizes", "strides", "base", "dilations")}
    x, pads = draw.input("float32", 5, 6, 5), draw.rng.integers(-1, 3, 6)
    return single(
        "STABLEHLO_REDUCE_WINDOW", x, 0.5, **steps, pads=pads, body=combining(op, "float32")
    )


def seeds(draw):
    return {"seed": draw.number(1, 2**62), "seed2": draw.number(-(2**62), 2**62)}


@cases("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL")
def random_floats(draw, op):
    shape = fed(np.int32([3, draw.number(1, 3 * draw.many)]))
    return single(op, shape, out=Tensor("float32"), **seeds(draw))


@cases(["int32", "int64"])
def random_classes(draw, dtype):
    logits = draw.input("float32", 3, 6)
    logits.fed[0, 2], logits.fed[1, 0] = -np.inf, np.nan
    return single("MULTINOMIAL", logits, 2 * draw.many + 1, out=Tensor(dtype), **seeds(draw))
