"""QDQ graphs become integers that nearly always round as the floats do."""

import numpy as np
import pytest

from tests.support.qdq_cases import CASES, quantized
from tests.support.tosa_target import (
    elements,
    operators,
    run_file,
    unoptimized,
    written,
)


@pytest.mark.parametrize("nodes", CASES)
def test_no_float_remains(nodes):
    dtype = (np.int8, np.uint8)[CASES.index(nodes) % 2]
    model, arrays = quantized(nodes, dtype)
    data, warnings = written(model)
    assert "FP32" not in elements(data)
    assert not [text for text in warnings if "float" in text]
    (got,), (want,) = run_file(data, *arrays), unoptimized(model, *arrays)
    steps = np.abs(got.view(dtype).astype(int) - want)
    assert steps.max() <= 1
    assert steps.mean() < 0.03


def test_a_layer_is_one_convolution_and_one_rescale():
    data, _ = written(quantized("p = Conv(a, w, c) r = Relu(p)")[0])
    assert operators(data) == {"TRANSPOSE": 2, "CONV2D": 1, "RESCALE": 1}


def test_a_last_layer_with_a_float_result_still_sums_integers():
    model, arrays = quantized("r = MatMul(a, m)", output="r")
    data, _ = written(model)
    assert "MATMUL" not in operators(data)
    np.testing.assert_allclose(run_file(data, *arrays), unoptimized(model, *arrays), atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("[slow] r = LRN<size=3>(a)", "LRN has no integer form"),
        (
            "far = Constant<value=float[2,1,1,1]{0,-1e9}>() p = Add(a, far) [slow] r = Relu(p)",
            "32 bits are too few",
        ),
    ],
)
def test_what_stays_float_is_named_and_right(nodes, reason):
    model, arrays = quantized(nodes)
    data, warnings = written(model)
    assert "'slow'" in warnings[-1]
    assert f"stays float: {reason}" in warnings[-1]
    (got,), (want,) = run_file(data, *arrays), unoptimized(model, *arrays)
    assert np.abs(got.astype(int) - want).max() <= 1
