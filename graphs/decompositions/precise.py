"""Element-wise operators with all the digits of float64, where the formulas would lose some."""

import math
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import Entries
from onnx_ferry.graphs.value import Value

_ERF_LIMIT: Final = 6  # From here on it rounds to 1.
_ERF_KNOTS: Final = 64  # In each unit.
_HEAD: Final = round(math.pi * 2**31) / 2**32
_RIGHT_ANGLE: Final = (_HEAD, math.pi / 2 - _HEAD, math.cos(math.pi / 2))
"""Three parts of pi / 2. The first two are short enough for exact products."""


def _erf(op: StandardOps, x: Value) -> Value:
    """From a table at the nearest knot, and the integral since then, as a series at its middle."""
    last = _ERF_LIMIT * _ERF_KNOTS
    table = np.array([math.erf(knot / _ERF_KNOTS) for knot in range(-last, last + 1)])
    table[last] = -0.0  # Adding it changes neither zero.
    x = op.Clip(x, -_ERF_LIMIT, _ERF_LIMIT)
    knot = op.Round(op.Where(x == x, x, 0) * _ERF_KNOTS).astype(np.int32)
    width = x - knot.astype(x.dtype) / _ERF_KNOTS
    middle = x - width * 0.5
    m, w = middle * middle, width * width
    series = ((m * 2 - 1) / 12 + (m * (m - 3) + 0.75) * w / 120) * w + 1
    return op.Gather(table.astype(x.dtype), knot + last) + width * series * op.Exp(-m) * (
        2 / math.sqrt(math.pi)
    )


def _elu(op: StandardOps, x: Value, *, alpha: float) -> Value:
    """The product is `exp(x) - 1`, in which nothing cancels."""
    return op.Where(x < 0, op.Tanh(x * 0.5) * (op.Exp(x) + 1) * alpha, x)


def _tangent(op: StandardOps, x: Value) -> Value:
    """Sin and Cos keep few digits near their zeros, so right angles are first taken off exactly."""
    turns = op.Where(abs(x) < 2**20, op.Round(x * (2 / math.pi)), 0)
    for part in _RIGHT_ANGLE:
        x -= turns * part
    sine, cosine = op.Sin(x), op.Cos(x)
    return op.Where(op.Mod(turns, 2, fmod=1) == 0, sine / cosine, -cosine / sine)


ENTRIES: Final[Entries] = {
    "Elu": _elu,
    "Erf": _erf,
    "HardSwish": lambda op, x: x * (op.Clip(x + 3, 0, 6) / 6),  # An attribute would round 1 / 6.
    "Tan": _tangent,
}
