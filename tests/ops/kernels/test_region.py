"""Long sums in a region, against float64 and against plain onnxruntime."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, run


def reduction(op_type, x, axes):
    def function(x):
        op = x.builder.op
        return getattr(op, op_type)(op.Abs(x) * x.dtype.type(2), list(axes))

    model = build(function, x)
    assert [node.op_type for node in ferry.bind(model).graph.node] == ["OnnxFerryRegion"]
    return model


@pytest.mark.parametrize(
    ("op_type", "shape", "axes"),
    [
        ("ReduceSum", (1, 300, 1001, 3), (0, 1, 2, 3)),
        ("ReduceMean", (1, 300, 1001, 3), (1, 2)),
        ("ReduceMean", (5, 100_003), (1,)),
        ("ReduceSum", (3, 5000, 35), (1,)),
        ("ReduceSum", (2000, 7, 40), (0, 2)),
        ("ReduceSum", (2, 3, 9001, 17), (0, 2)),
        ("ReduceSum", (3, 30, 5, 30, 2, 20), (1, 3, 5)),
    ],
)
def test_a_long_sum_is_as_accurate_as_onnxruntimes_on_any_threads(op_type, shape, axes):
    x = np.random.default_rng(0).random(shape, np.float32)
    model, reduce = reduction(op_type, x, axes), np.sum if op_type == "ReduceSum" else np.mean
    want = 2 * reduce(x, axes, np.float64, keepdims=True)
    plain, ours = (run(model, x, route=route)[0] for route in ("portable", "direct"))
    assert abs(ours / want - 1).max() <= max(abs(plain / want - 1).max(), 2**-23)
    assert_identical(run(model, x, threads=2), [ours])


def test_a_count_beyond_the_digits_of_a_float():
    x = np.zeros((1, 3000, 4000, 3), np.float32)
    x.reshape(-1, 5)[:, :3] = 1
    (total,) = run(reduction("ReduceSum", x, range(4)), x)
    assert total.item() == 2 * np.count_nonzero(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_sum_keeps_infinities_and_nan(dtype):
    x = np.ones((1000, 35), dtype)
    x[3, 0], x[600, 1], x[::300, 2] = np.inf, np.nan, np.finfo(dtype).max / 5
    (totals,) = run(reduction("ReduceSum", x, [0]), x)
    np.testing.assert_array_equal(totals[0], [np.inf, np.nan, np.inf] + [2000] * 32)
