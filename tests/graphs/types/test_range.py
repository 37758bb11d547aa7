"""Interval arithmetic against Python's, on every pair of numbers from small ranges."""

import math
import operator
import random

import numpy as np
import pytest

from onnx_ferry.graphs.types.ranges import Range

OPERATORS = "add sub mul and_ or_ xor mod truediv lshift rshift".split()
OPERATIONS = {
    **{name: (getattr(operator, name),) * 2 for name in OPERATORS},
    "abs": (lambda a, b: abs(a),) * 2,
    "invert": (lambda a, b: ~a,) * 2,
    "maximum": (Range.maximum, max),
    "minimum": (Range.minimum, min),
    "quotient": (Range.quotient, lambda a, b: int(a / b)),
    "remainder": (Range.remainder, lambda a, b: a - b * int(a / b)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_result_holds_every_value(name):
    (on_ranges, on_numbers), draw = OPERATIONS[name], random.Random(0)
    for _ in range(150):
        a, b = (Range(*sorted(draw.choices(range(-17, 18), k=2))) for _ in range(2))
        result = on_ranges(a, b)
        for y in range(b.low, b.high + 1):
            if y > 0 or (
                "shift" not in name and (y or name not in "mod truediv quotient remainder")
            ):
                assert all(on_numbers(x, y) in result for x in range(a.low, a.high + 1))


def test_types_and_infinities():
    assert Range(0, 2**63) + 1 == Range(1, 2**63 + 1)
    assert Range(0, 128).wrapped(np.dtype(np.int8)) == Range(-128, 127)
    assert Range(0, 128).wrapped(np.dtype(np.uint8)) == Range(0, 128)
    assert Range() * 0 == Range(0, 0)
    assert Range(0, math.inf) - Range(0, math.inf) == Range()
    assert Range.of_array(np.float32([2, np.nan, -1])) == Range(-1, 2)
