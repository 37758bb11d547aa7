"""Every operator and type against what LiteRT gave. tests/oracles/litert.py records it."""

import re

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.tflite.dialect import DIALECT
from tests.converters.tflite.cases import CASES, RECORDING, difference, drawn, results
from tests.support.running import open_session

RECORDED = np.load(RECORDING)


def recorded(name):
    count = sum(key.rpartition(".")[0] == name for key in RECORDED)
    return [RECORDED[f"{name}.{index}"] for index in range(count)]


def matching(pattern):
    return [name for name in CASES if re.fullmatch(pattern, name)]


@pytest.mark.parametrize("name", CASES)
def test_gives_what_litert_gave(name, tmp_path):
    graph, runs = drawn(name)
    model = ferry.convert(graph.save(tmp_path / "model.tflite"))
    onnx.checker.check_model(model)
    got = results(open_session(model, "portable"), runs)
    assert difference(got, recorded(name), graph.tolerance) is None


@pytest.mark.parametrize("name", ["convolution-int8", "softmax-int8-False", "unique-int8"])
def test_our_kernels_give_the_same(name, tmp_path):
    graph, runs = drawn(name)
    session = open_session(ferry.convert(graph.save(tmp_path / "model.tflite")))
    assert difference(results(session, runs), recorded(name), 0) is None


@pytest.mark.parametrize(
    "name",
    matching(
        r"(convolution|depthwise|transposed|dense|pool-\w+|resize-\w+)-u?int8|reduction-MEAN-int8"
        r"|softmax-int\d+-False|lstm-UNI\w+-(int8|float32)-plain|svdf-int8|mediapipe_unpooling"
    ),
)
def test_free_sizes_change_nothing(name, tmp_path):
    graph, runs = drawn(name)
    x = graph.inputs[0]
    x.fields["signature"] = [*[-1] * (len(x.shape) - 1), -1 if "depthwise" in name else x.shape[-1]]
    model = ferry.convert(graph.save(tmp_path / "model.tflite"))
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    got = results(open_session(model, "portable"), runs)
    assert difference(got, recorded(name), graph.tolerance) is None


@pytest.mark.parametrize(
    "name",
    matching(
        r"(convolution|depthwise|transposed|dense|arithmetic-(ADD|MUL)|pool-MAX\w+)-u?int8"
        r"|dense-int16|softmax-int8-False|move-PAD-int8|quantize-(float32|uint8)-int8"
    ),
)
def test_qdq_is_standard_and_within_a_step(name, tmp_path):
    graph, runs = drawn(name)
    model = ferry.convert(graph.save(tmp_path / "model.tflite"), qdq=True)
    onnx.checker.check_model(model, full_check=True)
    assert not model.functions
    assert "QuantizeLinear" in {node.op_type for node in model.graph.node}
    (got,), (want,) = results(open_session(model, "portable"), runs), recorded(name)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype(int), want, atol=1)


def test_qdq_saturates_at_four_bits(tmp_path):
    graph, runs = drawn("packed-QUANTIZE-int4")
    model = ferry.convert(graph.save(tmp_path / "model.tflite"), qdq=True)
    got = results(open_session(model, "portable"), runs)
    assert difference(got, recorded("packed-QUANTIZE-int4"), graph.tolerance) is None


def test_every_rule_has_a_case():
    def operators(graph):
        for op, *_, options in graph.nodes:
            yield op
            for body in options.values():
                yield from operators(body) if hasattr(body, "nodes") else ()

    covered = {op for name in CASES for op in operators(drawn(name)[0])}
    # The reference kernels don't include these. test_reader.py holds them against NumPy.
    elsewhere = {"SEGMENT_SUM", "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"}
    elsewhere |= {"Landmarks2TransformMatrix", "TransformLandmarks", "TransformTensorBilinear"}
    # Flex rules are held against TensorFlow in test_flex.py, or shared with TensorFlow.js.
    assert {op for op in DIALECT.rules if not op.startswith("Flex")} - covered == elsewhere
