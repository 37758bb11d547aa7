"""A `.tflite` that is written again has the same operators, and so gives the same bits."""

import os

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.converters.tflite.cases import CASES, difference, drawn, results
from tests.converters.tflite.test_recorded import recorded
from tests.oracles import litert_runner
from tests.oracles.litert import ON_DEFAULT_KERNELS
from tests.support.running import open_session
from tests.support.tflite_target import (
    assert_gives,
    custom_operators,
    operators,
    read_back,
    written,
)

PYTHON = os.environ.get("LITERT_PYTHON")
# Their rules need float64 or uint64.
KEPT = [name for name in CASES if not name.startswith(("audio_features", "fourier", "random_"))]


@pytest.mark.parametrize("name", KEPT if PYTHON else KEPT[::12])
def test_gives_what_it_gave(name, tmp_path):
    graph, runs = drawn(name)
    data, _ = written(path := graph.save(tmp_path / "model.tflite"))
    assert not custom_operators(data)
    got = results(open_session(read_back(data), "portable"), runs)
    assert difference(got, recorded(name), graph.tolerance) is None
    # LiteRT's hybrid bidirectional LSTM reads memory that it hasn't set, for the source too.
    if PYTHON and not name.startswith((*ON_DEFAULT_KERNELS, "bidirectional_lstm-hybrid")):
        tolerance = graph.tolerance * bool(custom_operators(path.read_bytes()) or "window" in name)
        assert difference(litert_runner.run(PYTHON, data, runs), recorded(name), tolerance) is None


def test_another_shape(tmp_path):
    graph, ((x,),) = drawn("convolution-int8")
    path, both = graph.save(tmp_path / "model.tflite"), np.concatenate([x, x])
    data, _ = written(path, {ferry.convert(path).graph.input[0].name: both.shape})
    assert operators(data) == {"CONV_2D": 1}
    assert_gives(data, [both], [np.concatenate(recorded("convolution-int8") * 2)], steps=1)
