"""Rules that choose among boxes."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from onnx_ferry.converters.common import suppression
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import entries, size_of
from onnx_ferry.converters.common.quantization import dequantize
from onnx_ferry.converters.common.shaping import concat, expand_dims, pad, with_size
from onnx_ferry.converters.common.slicing import slice_by_size, split
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value | None = None,
) -> Sequence[Value]:
    """The indices, with `sigma` the scores too, and their number. Zeros fill up to `limit`."""
    (size,) = entries(limit, "max_output_size", 1)
    indices, chosen = suppression.select_boxes(
        boxes,
        scores,
        context.builder.value(size),
        scalar(iou_threshold),
        scalar(score_threshold),
        None if sigma is None else scalar(sigma),
    )
    lists = [indices] if sigma is None else [indices, chosen]
    return [*(with_size(x, 0, size) for x in lists), context.op.Size(indices).astype(np.int32)]


@RULES.add("TFLite_Detection_PostProcess")
def detect(
    context: Context,
    encodings: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: int = 0,
    wide: npt.DTypeLike = np.float64,
) -> Sequence[Value]:
    """An SSD's boxes, classes and scores, and their number. Zeros fill the rest.

    The kernel decodes the boxes in the type `wide`.
    """
    op = context.op
    encodings, scores, anchors = (
        dequantize(x, context.input_quantization(index)) if context.is_quantized(index) else x
        for index, x in enumerate((encodings, scores, anchors))
    )
    counts = (max_detections, max_classes_per_detection, num_classes, detections_per_class)
    if (encodings.ndim, scores.ndim, anchors.ndim) != (3, 3, 2) or not all(
        0 < count < 2**31 for count in counts
    ):
        raise FerryError("needs inputs of ranks 3, 3 and 2, and positive numbers of results")
    if not 0 < nms_iou_threshold <= 1:
        raise FerryError(f"nms_iou_threshold must lie in 0..1, got {nms_iou_threshold}")
    scales = np.array([y_scale, x_scale, h_scale, w_scale], wide)
    boxes = _decoded(op.Squeeze(encodings, [0]), anchors, scales)
    background = size_of(scores, 2) - num_classes
    scores = slice_by_size(op.Squeeze(scores, [0]), [background], [num_classes], [1])

    def survivors(columns: Value, limit: int) -> list[Value]:
        """The column and the box of each, by column and then by falling score."""
        # ONNX wants a score above the threshold, where LiteRT takes an equal one too.
        least = np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf))
        batch = [expand_dims(x, 0) for x in (boxes, op.Transpose(columns, perm=[1, 0]))]
        if abs(least) < np.finfo(np.float32).tiny:  # A runtime may flush these to zero.
            least = -np.finfo(np.float32).tiny
        found = op.NonMaxSuppression(*batch, [limit], [nms_iou_threshold], least.reshape(1))
        return [op.Gather(found, index, axis=1) for index in (1, 2)]

    if use_regular_nms:
        classes, rows = survivors(scores, min(detections_per_class, max_detections))
        best = op.Gather(scores.reshape([-1]), rows * num_classes + classes)
        count = op.Min(op.Shape(rows), max_detections)
        enough = with_size(best, 0, op.Max(op.Size(rows), max_detections), -np.inf)
        order = op.Slice(op.TopK(enough, [max_detections], outputs=2)[1], [0], count)
        results = [op.Gather(x, order) for x in (op.Gather(boxes, rows), classes, best)]
    else:
        rows = survivors(op.ReduceMax(scores, [1]), max_detections)[1]
        count, kept = op.Shape(rows), min(max_classes_per_detection, num_classes)
        candidates = op.Gather(scores, with_size(rows, 0, max_detections))
        best, classes = (op.Slice(x, [0], count) for x in op.TopK(candidates, [kept], outputs=2))
        corners = op.Tile(expand_dims(op.Gather(boxes, rows), 1), [1, kept, 1])
        results = [
            pad(x, [0, 0, 0, max_classes_per_detection - kept, *[0, 0] * len(rest)]).reshape(
                [-1, *rest]
            )
            for x, rest in ((corners, [4]), (classes, []), (best, []))
        ]
    size = max_detections * max_classes_per_detection
    padded = [expand_dims(with_size(x.astype(np.float32), 0, size), 0) for x in results]
    return [*padded, count.astype(np.float32)]


def _decoded(encodings: Value, anchors: Value, scales: Array) -> Value:
    """From centres and sizes that are relative to the anchors, to corners."""
    relative = slice_by_size(encodings, [0], [4], [1]).astype(scales.dtype) / scales
    (offset, growth), (centre, size) = (
        split(x, 2, 1) for x in (relative, anchors.astype(scales.dtype))
    )
    middle = (offset * size + centre).astype(np.float32)
    half = (0.5 * offset.builder.op.Exp(growth) * size).astype(np.float32)
    return concat([middle - half, middle + half], 1)
