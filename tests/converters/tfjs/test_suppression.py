import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_ferry import FerryError
from tests.support.tfjs_files import check, run_operator, tensor


def cells(box):
    """The unit squares inside a box with whole coordinates."""
    y1, x1, y2, x2 = map(int, box)
    return {(y, x) for y in range(*sorted((y1, y2))) for x in range(*sorted((x1, x2)))}


def suppress(boxes, scores, limit, most_overlap, least_score, sigma=0):
    most_overlap, least_score = float(np.float32(most_overlap)), float(np.float32(least_score))
    left, chosen = dict(enumerate(scores.tolist())), {}
    while len(chosen) < limit and (left := {i: s for i, s in left.items() if s > least_score}):
        best = max(left, key=left.get)
        chosen[best] = left.pop(best)
        for i in left:
            a, b = cells(boxes[best]), cells(boxes[i])
            overlap = len(a & b) / max(len(a | b), 1)
            weight = np.exp(-0.5 / sigma * overlap**2) if sigma else 1
            left[i] = left[i] * weight if overlap < most_overlap else -np.inf
    return np.array(list(chosen), np.int32), np.array(list(chosen.values()), np.float32)


@settings(max_examples=20)
@given(
    st.integers(0, 1000),
    st.sampled_from([12, 30, 1, 0]),
    st.sampled_from([50, 3, 0]),
    st.sampled_from([0.5, 0.25, 0.3, 1.0, 0.0]),
    st.sampled_from([-np.inf, 0.25, 2.0]),
)
def test_boxes_on_a_grid_which_tie_in_score_and_overlap(seed, count, limit, overlap, least):
    rng = np.random.default_rng(seed)
    boxes = rng.integers(5, size=(count, 4)).astype(np.float32)
    scores = (rng.integers(1, 9, count) / 8).astype(np.float32)
    operands = (boxes, scores, limit, overlap, least)
    sizes = ["dynamic" if seed % 2 else "fixed"]
    indices, _ = suppress(*operands)
    check("NonMaxSuppressionV3", *operands, want=indices, sizes=sizes)
    padded = (np.pad(indices, (0, min(limit, count) - len(indices))), len(indices))
    check("NonMaxSuppressionV4", *operands, pad_to_max_output_size=True, want=padded, sizes=sizes)
    check("NonMaxSuppressionV5", *operands, 0.5, want=suppress(*operands, 0.5), sizes=sizes)


BOXES, SCORES = tensor([[0.0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]), tensor([0.9, 0.8, -1])


def test_an_overlap_equal_to_the_threshold_suppresses():
    check("NonMaxSuppressionV2", BOXES, SCORES, 3, 0.5, want=[0, 2])
    check("NonMaxSuppressionV4", BOXES, SCORES, tensor(3), tensor(0.51), 0.0, want=([0, 1], 2))
    check("NonMaxSuppressionV5", BOXES, SCORES, 3, 0.5, -2.0, 0.0, want=([0, 2], [0.9, -1]))


def test_a_threshold_above_one_is_refused():
    with pytest.raises(FerryError, match=r"must lie in 0\.\.1"):
        run_operator("NonMaxSuppressionV2", BOXES, SCORES, 3, 1.5)
