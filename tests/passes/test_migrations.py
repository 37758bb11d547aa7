"""What earlier releases spelled out becomes one node again, and lookalikes stay."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.graphs.files.functions import attach_bodies
from onnx_ferry.graphs.rewriting.inspection import op_type_of
from onnx_ferry.passes.lowering import set_opset
from tests.support.running import build, run
from tests.support.tosa_files import integers

SAVED = Path(__file__).parents[1] / "saved_models"
WHOLE = {"IntegerResize", "LeadingZeros", "NanMaxPool"}
LARGEST = float(np.finfo(np.float32).max)


def migrated(model, *arrays):
    """How many of each operator it gets. It must still give the same."""
    result = read_middle(model, ConversionOptions()).model
    found = Counter(op for op in map(op_type_of, result.graph) if op in WHOLE)
    attach_bodies(result)
    got, want = (run(item, *arrays, route="portable") for item in (ir.to_proto(result), model))
    for pair in zip(got, want, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    return found


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("spelled_tosa", {"IntegerResize": 1, "LeadingZeros": 1, "NanMaxPool": 3}),
        ("spelled_tflite", {"IntegerResize": 1}),
    ],
)
def test_saved_files(name, want, opset):
    model = ir.from_proto(onnx.load(SAVED / name / "model.onnx"))
    set_opset(model, opset)
    arrays = map(np.load, sorted((SAVED / name).glob("input_*.npy")))
    assert migrated(ir.to_proto(model), *arrays) == want


@pytest.mark.parametrize(
    ("means", "count"),
    [
        (lambda op, x, window: op.AveragePool(x, **window), 1),
        (lambda op, x, window: op.AveragePool(x, **window, count_include_pad=1), 1),
        (lambda op, x, window: op.AveragePool(x, **window | {"pads": [0, 0, 1, 1]}), 0),
        (lambda op, x, window: op.Conv(x, np.full((2, 1, 2, 2), 1 / 8, "f"), group=2, **window), 1),
        (lambda op, x, window: op.Conv(x, np.full((2, 1, 2, 2), 1 / 2, "f"), group=2, **window), 0),
        (lambda op, x, window: op.Conv(x, np.full((2, 2, 2, 2), 1 / 8, "f"), **window), 0),
        (lambda op, x, window: op.Conv(x, np.full((1, 2, 2, 2), 1 / 8, "f"), **window), 0),
    ],
)
def test_max_pool(means, count):
    values = np.float32([np.nan, -np.inf, np.inf, -LARGEST, 1])
    x = np.random.default_rng(0).choice(values, (3, 2, 8, 8), p=[0.05, 0.7, 0.05, 0.1, 0.1])

    def pool(x):
        op, window = x.builder.op, {"kernel_shape": [2, 2], "pads": [1, 1, 0, 0]}
        marks = op.HardSigmoid(x, alpha=0.5, beta=LARGEST)
        return op.MaxPool(x, **window) / op.Ceil(means(op, marks, window))

    assert migrated(build(pool, x), x).total() == count


@pytest.mark.parametrize(
    ("source", "real", "count"),
    [("u4", "f8", 1), ("u4", "f4", 0), ("u8", "f8", 0)],
)
def test_leading_zeros(source, real, count):
    x = integers(source, 32) >> np.arange(32, dtype=source)

    def zeros(x):
        op = x.builder.op
        return 31 - op.Floor(op.Log(x.astype(real) + 0.75) / math.log(2)).astype(np.int32)

    assert migrated(build(zeros, x), x).total() == count


@pytest.mark.parametrize(
    ("axes", "lowest", "behind", "count"),
    [
        ([1], 0, 0, 1),
        ([2, 1], 0, 0, 1),
        ([1, 1], 0, 0, 2),
        ([3], 0, 0, 0),
        ([1], -3, 0, 0),
        ([1], 0, -1, 0),
    ],
)
def test_resize(axes, lowest, behind, count):
    x, rng = integers(np.int32, 2, 3, 3, 3), np.random.default_rng(0)

    def resize(x):
        for axis in axes:
            shares = rng.integers(2**31, size=(2, 3, *[1] * (3 - axis + behind)), dtype=np.int32)
            near, far = (
                x.builder.op.Gather(x, lowest + rng.permutation(3), axis=axis) * share
                for share in shares
            )
            x = near + far
        return x

    assert migrated(build(resize, x), x).total() == count
