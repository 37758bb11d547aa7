"""An IntegerResize is one RESIZE wherever that gives the same sums."""

from pathlib import Path

import numpy as np
import pytest

from onnx_ferry.ops.integer_resize import IntegerResize
from tests.support.running import build
from tests.support.tosa_files import convert, integers, shape, single
from tests.support.tosa_target import assert_computes_alike, operators, written


@pytest.mark.parametrize("seed", range(20))
def test_any_resize_returns_through_onnx(seed):
    rng, axes = np.random.default_rng(seed), []
    while len(axes) < 2:
        size, count, unit, step = rng.integers(1, [5, 9, 9, 20]).tolist()
        offset = int(rng.integers(-unit, 3 * unit))
        border = (count - 1) * step + offset - (size - 1) * unit
        if step < 16 * unit and -16 * unit <= border < unit:
            axes.append((size, count, (unit, step), offset, border))
    sizes, counts, scales, offsets, borders = zip(*axes, strict=True)
    x, y = integers(np.int8, 2, *sizes, 3), np.zeros((2, *counts, 3), np.int32)
    geometry = shape(*scales[0], *scales[1]), shape(*offsets), shape(*borders)
    model = convert(single("RESIZE", x, *geometry, out=y, mode="BILINEAR"))
    assert operators(assert_computes_alike(model, x)) == {"RESIZE": 1}


@pytest.mark.parametrize(
    ("pixels", "shares"),
    [
        ([[0, 1], [0, 1], [2, 3]], [[4, 0], [3, 1], [4, 0]]),  # Uneven steps.
        ([[0, 2], [1, 3]], [[2, 2], [2, 2]]),  # No neighbours.
        ([[1, 2], [1, 2]], [[5, -1], [4, 0]]),  # Beyond the two.
        ([[0, 1], [1, 2]], [[4, 0], [4, 1]]),  # Two units.
        ([[0, 0], [1, 1]], [[0, 0], [0, 0]]),  # No unit.
    ],
)
def test_other_tables_are_gathered(pixels, shares):
    x, tables = integers(np.int8, 1, 4, 4, 3), [np.int64(pixels), np.int32(shares)] * 2
    model = build(lambda x: IntegerResize()(x.astype(np.int32), *tables), x)
    assert "RESIZE" not in operators(assert_computes_alike(model, x))


@pytest.mark.parametrize("name", ["spelled_tosa", "whole_tosa"])
def test_saved_files_give_each_operator_whole(name):
    found = operators(written(Path(__file__).parents[3] / "saved_models" / name / "model.onnx")[0])
    assert (found["RESIZE"], found["CLZ"], found["MAX_POOL2D"]) == (1, 1, 3)
    assert not found.keys() & {"CONV2D", "DEPTHWISE_CONV2D", "GATHER", "LOG"}
