"""Weights in blocks, and files that stay as small as their sources."""

import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support.tflite_files import Graph, Tensor, constant, fed, single

RANDOM = np.random.default_rng(28)
CODES = RANDOM.integers(-8, 8, (256, 512), np.int8)
SCALES = RANDOM.uniform(0.01, 0.1, (256, 16)).astype(np.float16)
REAL = CODES * np.repeat(SCALES.astype(np.float32), 32, axis=1)
X = RANDOM.standard_normal((3, 512), np.float32)
FLOATS = Tensor(np.float32)


def in_blocks(scales=SCALES):
    nibbles = CODES.ravel().view(np.uint8) & 15
    data = nibbles[::2] | nibbles[1::2] << 4
    return Tensor("int4", CODES.shape, data=data, block_scales=constant(scales))


def widened(weights):
    graph = Graph()
    real = graph.add("DEQUANTIZE", weights, out=Tensor(np.float32, weights.shape))
    graph.add("FULLY_CONNECTED", fed(X), real, fused="NONE")
    return graph


def tied():
    graph, table = Graph(), in_blocks()
    rows = graph.add("EMBEDDING_LOOKUP", fed(np.int32([255, 0, 7])), table, out=FLOATS.like())
    return graph.returning(rows, graph.add("FULLY_CONNECTED", fed(X), table, fused="NONE"))


def rounded(x):
    """To 256 levels a row, from its least to its greatest."""
    step = np.ptp(x.astype(float), axis=1, keepdims=True) / 255
    zero = np.rint(-x.min(1, keepdims=True) / step)
    return (np.clip(np.rint(x / step + zero), 0, 255) - zero) * step


BYTES = RANDOM.integers(-128, 128, CODES.shape, np.int8)
STEPS, ZEROS = RANDOM.uniform(0, 1, 256).astype(np.float32), RANDOM.integers(-9, 9, 256)
CASES = {
    "float16": (widened(constant(REAL, np.float16)), [X @ REAL.astype(np.float16).T]),
    "int8": (
        widened(constant(BYTES, scale=STEPS, zero=ZEROS)),
        [X @ ((BYTES - ZEROS[:, None]) * STEPS[:, None]).T],
    ),
    "blocks": (widened(in_blocks()), [X @ REAL.T]),
    "tied blocks of a hybrid layer": (tied(), [REAL[[255, 0, 7]], rounded(X) @ REAL.T]),
}


@pytest.mark.filterwarnings("ignore:node .*float")
@pytest.mark.parametrize("name", CASES)
def test_weights_stay_small_and_right(tmp_path, name):
    graph, expected = CASES[name]
    source = graph.save(tmp_path / "model.tflite")
    model = ferry.convert(source)
    assert model.ByteSize() < 1.25 * source.stat().st_size

    (tmp_path / "again.tflite").write_bytes(ferry.to_tflite(source))
    sessions = [onnxruntime.InferenceSession(model.SerializeToString()), ferry.session(model)]
    for session in [*sessions, ferry.session(ferry.convert(tmp_path / "again.tflite"))]:
        feeds = {x.name: y for x, y in zip(session.get_inputs(), graph.arrays, strict=True)}
        for got, want in zip(session.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (single("BATCH_MATMUL", fed(X[:, :256]), in_blocks()), "this operator can't read"),
        (widened(in_blocks(SCALES[:, :15])), "do not fit the shape"),
        (widened(in_blocks(SCALES * np.inf)), "finite float16"),
    ],
)
def test_blocks_without_a_meaning_are_refused(tmp_path, graph, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(graph.save(tmp_path / "model.tflite"))
