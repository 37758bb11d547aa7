"""A file's scales and zero points reach the graph's values, and the saved model's ports."""

import numpy as np

import onnx_ferry as ferry
from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import DEFAULT_OPTIONS
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.passes.pipeline import simplify
from tests.support.ms_writer import MsFile, channels
from tests.support.tflite_files import Tensor, constant, fed, single


def metadata(model):
    return {entry.key.removeprefix("onnx_ferry."): entry.value for entry in model.metadata_props}


def test_a_layers_operands_keep_their_scales(tmp_path):
    x = fed(np.zeros((1, 4), np.int8), scale=0.5, zero=-3)
    weights = constant(
        np.arange(12, dtype=np.int8).reshape(3, 4), scale=[0.25, 0.5, 1], zero=[0] * 3
    )
    graph = single("FULLY_CONNECTED", x, weights, out=Tensor("int8", (1, 3), scale=2, zero=7))
    model = read_middle(graph.save(tmp_path / "m.tflite"), DEFAULT_OPTIONS).model
    simplify(model)
    editor = Editor(model)
    (layer,) = (editor.node(node) for node in model.graph if node.op_type == "IntegerMatMul")
    a, b, y = (*layer.operands[:2], editor.lookup(model.graph.outputs[0]))
    assert [(v.quantization.step, v.quantization.zero) for v in (a, y)] == [(0.5, -3), (2, 7)]
    real = b.constant * b.quantization.spread(b.type)[0]
    assert np.array_equal(real.T, weights.data * np.array([[0.25], [0.5], [1]]))


def test_the_same_integers_may_have_two_scales(tmp_path):
    x = fed(np.zeros(2, np.int8), scale=0.5, zero=1, name="x")
    graph = single("SQUEEZE", x, out=Tensor("int8", (2,), scale=0.25, zero=2, name="y"))
    assert metadata(ferry.convert(graph.save(tmp_path / "m.tflite"))) == {
        "scale:x": "0.5",
        "zero_point:x": "1",
        "scale:y": "0.25",
        "zero_point:y": "2",
    }


def test_mindspore_ports_are_noted_too(tmp_path):
    file = MsFile()
    x = file.input(np.int8, [2], name="x", quant=channels(0.5, -3))
    y = file.tensor(np.int8, [2], name="y", quant=channels(0.25, 4))
    path = file.save(tmp_path / "m.ms", file.node("Activation", [x], [y], activation_type=1))
    found = metadata(ferry.convert(path))
    assert (found["scale:x"], found["zero_point:x"], found["scale:y"]) == ("0.5", "-3", "0.25")
