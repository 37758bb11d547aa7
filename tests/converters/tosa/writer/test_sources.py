"""Sources reach TOSA with no code of their own, and keep their bits."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.spectral.fourier import Fourier
from tests.converters.tflite.cases import difference, drawn
from tests.converters.tflite.test_recorded import matching, recorded
from tests.support.running import assert_identical, build
from tests.support.tflite_files import Graph, Tensor, fed
from tests.support.tosa_files import convert, evaluate, integers, one, single
from tests.support.tosa_target import elements, run_file, written


def written_as_recorded(name, tmp_path):
    graph, (arrays,) = drawn(name)
    data, _ = written(graph.save(tmp_path / "model.tflite"))
    want = recorded(name)
    got = [y.view(other.dtype) for y, other in zip(run_file(data, *arrays), want, strict=True)]
    assert difference(got, want, 0) is None
    return data


@pytest.mark.parametrize(
    "name",
    matching(
        r"(convolution|depthwise|transposed|dense|arithmetic-ADD|pool-\w+)-u?int8"
        r"|convolution-int16|resize-\w+-int8"
    ),
)
def test_a_quantized_tflite_file_gives_what_litert_gave(name, tmp_path):
    assert "FP32" not in elements(written_as_recorded(name, tmp_path))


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


@pytest.mark.parametrize(
    "name", matching(r"mediapipe_unpooling|place-(float32|int8)|(depthwise|svdf)-hybrid")
)
def test_what_needs_no_range(name, tmp_path):
    graph, (arrays, *_) = drawn(name)
    got = run_file(written(graph.save(tmp_path / "model.tflite"))[0], *arrays)
    assert difference(got[: len(graph.outputs)], recorded(name)[: len(graph.outputs)], 1e-5) is None


def test_a_constant_sparse_tensor_can_be_a_padding(tmp_path):
    graph, x = Graph(), np.float32([[1, 2], [3, 4]])
    places, zero = [[1, 1], [0, 0], [1, 1]], np.int32(0)
    pads = graph.add("SPARSE_TO_DENSE", places, [2, 2], [9, 1, 2], zero, out=Tensor("int32"))
    graph.add("PAD", fed(x), pads)
    (y,) = run_file(written(graph.save(tmp_path / "model.tflite"))[0], x)
    np.testing.assert_array_equal(y, np.pad(x, [[1, 0], [0, 2]]))


def test_a_transform_of_ours_has_the_size_of_its_constant_length():
    x = np.float32([[[1], [2], [4], [8], [3]]])
    (y,) = run_file(written(build(lambda x: Fourier(onesided=1)(x, np.int64(6))[0], x))[0], x)
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(x[..., 0], 6), atol=1e-5)
