"""TensorFlow's non-maximum suppression.

ONNX's own operator keeps a box whose overlap equals the threshold, computes in single precision
and has no soft form. So this is a Loop that selects one box a turn.
"""

import numpy as np

from onnx_ferry.converters.common.operands import required
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.value import Value


def select_boxes(
    boxes: Value,
    scores: Value,
    limit: Value,
    most_overlap: Value,
    least_score: Value,
    sigma: Value | None,
) -> tuple[Value, Value]:
    """The int32 indices and the scores of at most `limit` boxes. A positive `sigma` is soft."""
    builder, op = boxes.builder, boxes.builder.op
    if (
        boxes.ndim != 2
        or scores.ndim != 1
        or (isinstance(boxes.shape[1], int) and boxes.shape[1] != 4)
    ):
        raise FerryError(f"needs boxes [n, 4] and scores [n], got {boxes.type} and {scores.type}")
    paired = op.Equal(op.Shape(boxes, end=1), op.Shape(scores))
    turns = required(limit, [paired], "each box needs a score")
    candidates = op.Squeeze(op.NonZero(scores > least_score), [0])
    places, initial = op.Range(0, op.Size(candidates), 1), op.Gather(scores, candidates)
    geometry = _Boxes(op.Gather(boxes, candidates))
    decay = None if sigma is None else op.Where(sigma > 0, -0.5 / sigma, 0)

    def select_best(_: Value, scores: Value) -> list[Value]:
        # Decay raises a negative score, but a box waits its turn under the one that it had.
        best = op.ArgMax(scores if decay is None else op.Min(scores, initial), keepdims=0)
        overlap = geometry.overlap(best)
        out = op.Equal(places, best) | (overlap >= most_overlap)
        decayed = scores if decay is None else scores * op.Exp(decay * overlap * overlap)
        left = builder.refine(op.Where(out, -np.inf, decayed), scores.shape)
        return [left, best, op.Gather(scores, best)]

    _, chosen, chosen_scores = loop(
        builder,
        select_best,
        [initial],
        turns,
        lambda scores: op.ReduceMax(scores > least_score, keepdims=0),
    )
    return op.Gather(candidates, chosen).astype(np.int32), chosen_scores


class _Boxes:
    """Boxes given by any two opposite corners."""

    def __init__(self, corners: Value) -> None:
        op = corners.builder.op
        y1, x1, y2, x2 = (op.Gather(corners, column, axis=1) for column in range(4))
        self._ranges = [(op.Min(a, b), op.Max(a, b)) for a, b in ((y1, y2), (x1, x2))]
        self._areas = op.Abs(y2 - y1) * op.Abs(x2 - x1)

    def overlap(self, index: Value) -> Value:
        """Each box's intersection over union with one of them; 0 where either has no area."""
        op = index.builder.op
        height, width = (
            op.Relu(op.Min(high, op.Gather(high, index)) - op.Max(low, op.Gather(low, index)))
            for low, high in self._ranges
        )
        shared = height * width
        union = self._areas + op.Gather(self._areas, index) - shared
        return shared / op.Max(union, np.finfo(union.dtype).tiny)
