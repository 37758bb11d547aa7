"""Non-maximum suppression, which TensorFlow.js computes in double precision."""

import numpy as np

from onnx_ferry.converters.common import suppression
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import known, required
from onnx_ferry.converters.common.shaping import with_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import FLOAT32, INT32, INT64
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
    most_overlap = _double(iou_threshold)
    least_score = builder.constant(-np.inf) if score_threshold is None else _double(score_threshold)
    softness = builder.constant(0.0) if sigma is None else _double(sigma)
    valid = [(x >= 0) & (x <= 1) for x in (most_overlap, softness)]
    message = "iou_threshold and sigma must lie in 0..1"
    turns = required(scalar(limit).astype(INT64), valid, message)

    boxes, scores, decay = boxes.astype(np.float64), scores.astype(np.float64), sigma is not None
    indices, chosen_scores = suppression.select_boxes(
        boxes, scores, turns, most_overlap, least_score, softness if decay else None
    )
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
        indices = with_size(indices, 0, known(size))
    return indices, count


def _double(x: Value) -> Value:
    return scalar(x).astype(np.float64)
