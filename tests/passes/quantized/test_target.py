"""What a target has decides which integer forms are built."""

import numpy as np
import pytest

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import DEFAULT_OPTIONS
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY, Editor
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.passes.quantized import compute_in_integers
from onnx_ferry.passes.quantized.target import IntegerTarget
from tests.support.tosa_target import model_of

CONSTANTS = {
    "s": np.float32(0.5),
    "t": np.float32(0.25),
    "z": np.int8(3),
    "twice": np.float32([1, 1, 2, 2]),
}


def in_integers(nodes, **target):
    text = f"a = DequantizeLinear(x, s, z) {nodes} y = QuantizeLinear(b, t, z)"
    source = model_of(text, {"x": np.zeros((1, 2, 4, 4), np.int8)}, CONSTANTS)
    model = read_middle(source, DEFAULT_OPTIONS).model
    compute_in_integers(model, IntegerTarget(**target))
    editor = Editor(model)
    ports = [editor.lookup(x).quantization for x in (*model.graph.inputs, *model.graph.outputs)]
    assert ports == [Quantization.of(np.int8, 0.5, 3), Quantization.of(np.int8, 0.25, 3)]
    assert not model.meta.get(WARNINGS_KEY)
    return {node.op_type: node for node in model.graph}


def test_a_quantized_operator_of_the_target_stays_whole_between_its_scales():
    def has(node):
        return node.op_type == "Softmax"

    kept = ["DequantizeLinear", "Softmax", "QuantizeLinear"]
    assert list(in_integers("b = Softmax(a)", has_quantized=has)) == kept
    assert in_integers("b = Softmax(a)").keys().isdisjoint(kept)
    assert in_integers("c = Softmax(a) b = Add(c, a)", has_quantized=has).keys().isdisjoint(kept)


@pytest.mark.parametrize("has", [False, True])
def test_resizing_and_averaging_are_the_targets_own(has):
    nodes = in_integers('b = Resize<mode="linear">(a, "", twice)', has_bilinear=lambda axis: has)
    assert ("IntegerResize" in nodes, "Gather" in nodes) == (has, not has)
    nodes = in_integers("b = AveragePool<kernel_shape=[3, 3]>(a)", averages_by_reciprocal=has)
    assert nodes["IntegerAveragePool"].attributes.get_int("reciprocal", 0) == has
