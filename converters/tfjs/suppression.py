"""Non-maximum suppression.

ONNX's own operator keeps a box whose overlap equals the threshold, computes in single precision
and has no soft form. So this is a Loop that selects one box a turn, in double precision.
"""

import numpy as np

from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import required
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.element_types import FLOAT32, INT32, INT64
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV5")
def suppress(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
    sigma: Value | None = None,
) -> tuple[Value, Value, Value]:
    """The selected boxes' indices, their scores and their number."""
    builder, op = context.builder, context.op
    if (
        boxes.ndim != 2
        or scores.ndim != 1
        or (isinstance(boxes.shape[1], int) and boxes.shape[1] != 4)
    ):
        raise FerryError(f"needs boxes [n, 4] and scores [n], got {boxes.type} and {scores.type}")
    most_overlap, least_score = _double(iou_threshold), builder.constant(-np.inf)
    if score_threshold is not None:
        least_score = _double(score_threshold)
    softness = builder.constant(0.0) if sigma is None else _double(sigma)
    valid = [op.Equal(op.Shape(boxes, end=1), op.Shape(scores))]
    valid += [(x >= 0) & (x <= 1) for x in (most_overlap, softness)]
    message = "each box needs a score, and iou_threshold and sigma must lie in 0..1"
    turns = required(scalar(limit).astype(INT64), valid, message)

    scores = scores.astype(np.float64)
    candidates = op.Squeeze(op.NonZero(scores > least_score), [0])
    places = op.Range(0, op.Size(candidates), 1)
    geometry = _Boxes(op.Gather(boxes, candidates).astype(np.float64))
    decay = op.Where(softness > 0, -0.5 / softness, 0)

    def select_best(_: Value, scores: Value) -> list[Value]:
        best = op.ArgMax(scores, keepdims=0)
        overlap = geometry.overlap(best)
        out = op.Equal(places, best) | (overlap >= most_overlap)
        decayed = scores if sigma is None else scores * op.Exp(decay * overlap * overlap)
        left = builder.refine(op.Where(out, -np.inf, decayed), scores.shape)
        return [left, best, op.Gather(scores, best)]

    _, chosen, chosen_scores = loop(
        builder,
        select_best,
        [op.Gather(scores, candidates)],
        turns,
        lambda scores: op.ReduceMax(scores > least_score, keepdims=0),
    )
    indices = op.Gather(candidates, chosen).astype(INT32)
    return indices, chosen_scores.astype(FLOAT32), op.Size(indices).astype(INT32)


@RULES.add("NonMaxSuppressionV4")
def suppress_and_pad(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value]:
    op = context.op
    indices, _, count = suppress(context, boxes, scores, limit, iou_threshold, score_threshold)
    if pad_to_max_output_size:  # TensorFlow.js pads to no more than the number of boxes.
        size = op.Clip(scalar(limit).astype(INT64), 0, op.Size(scores))
        indices = op.Pad(indices, context.builder.vector(0, size - count.astype(INT64)))
        context.builder.refine(indices, (None if size.constant is None else int(size.constant),))
    return indices, count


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
        return shared / op.Max(union, np.finfo(np.float64).tiny)


def _double(x: Value) -> Value:
    return scalar(x).astype(np.float64)
