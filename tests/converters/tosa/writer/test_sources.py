"""Sources reach TOSA with no code of their own, and keep their bits."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.converters.tflite.cases import difference, drawn
from tests.converters.tflite.test_recorded import matching, recorded
from tests.support.running import assert_identical
from tests.support.tosa_files import convert, evaluate, integers, one, single
from tests.support.tosa_target import elements, run_file, written


@pytest.mark.parametrize(
    "name",
    matching(
        r"(convolution|depthwise|transposed|dense|arithmetic-ADD|pool-\w+)-u?int8"
        r"|convolution-int16|resize-\w+-int8"
    ),
)
def test_a_quantized_tflite_file_gives_what_litert_gave(name, tmp_path):
    graph, (arrays,) = drawn(name)
    data, _ = written(graph.save(tmp_path / "model.tflite"))
    want = recorded(name)
    got = [y.view(other.dtype) for y, other in zip(run_file(data, *arrays), want, strict=True)]
    assert difference(got, want, 0) is None
    assert "FP32" not in elements(data)


def test_a_free_batch_is_the_stored_one_and_a_free_image_is_refused(tmp_path):
    graph, _ = drawn("convolution-int8")
    x, path = graph.inputs[0], tmp_path / "model.tflite"
    fixed = ferry.to_tosa(graph.save(path))
    x.fields["signature"] = [-1, *x.shape[1:]]
    assert ferry.to_tosa(graph.save(path)) == fixed
    x.fields["signature"] = [-1, -1, *x.shape[2:]]
    with pytest.raises(ferry.FerryError, match="--shape"):
        ferry.to_tosa(graph.save(path))


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 5), (np.int32, 0)])
def test_inexact_rounding_returns_through_onnx(dtype, zero):
    x = integers(np.int32, 300) >> np.arange(300, dtype=np.int32) % 30
    operands = x, one(1_234_567_890, np.int32), one(33, np.int8), one(0, np.int32), one(zero, dtype)
    settings = {"out": x.astype(dtype), "scale32": True, "rounding_mode": "INEXACT_ROUND"}
    data, _ = written(convert(single("RESCALE", *operands, **settings)))
    assert_identical(run_file(data, x), evaluate("RESCALE", *operands, **settings))
