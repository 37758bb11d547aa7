"""A refusal leads with its cause and fits a screen."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.errors import FerryError, listed, located
from tests.support.tflite_files import Graph, Tensor, fed

FUSED_NAME = ";".join(f"model/block_{i}/BiasAdd" for i in range(200))


def test_long_names_do_not_hide_the_cause():
    with pytest.raises(FerryError) as refusal, located("m.tflite"), located(repr(FUSED_NAME)):
        raise FerryError("it can't be, and won't be")
    message = str(refusal.value)
    assert message.startswith("m.tflite: 'model/block_0/")
    assert message.endswith("block_199/BiasAdd': it can't be, and won't be")
    assert len(message) < 200


def test_a_list_keeps_each_kind_of_obstacle_and_counts_the_rest():
    assert listed(["node 'a': bad", "node 'b': bad"]) == "node 'a': bad; node 'b': bad"
    many = [*(f"node 'n{i}': bad" for i in range(500)), "node 'z': worse"]
    assert listed(many) == "node 'n0': bad (and 499 more like it); node 'z': worse"
    message = listed([f"fault number {i:05}" for i in range(500)])
    assert message.endswith("; fault number 00049; 450 more obstacles")


def test_the_operators_that_a_model_lacks_come_first(tmp_path):
    graph, x = Graph(), fed(np.float32([1]))
    for i in range(40):
        x = graph.add(f"Custom{i}", x, out=Tensor("float32", name=f"{i}{FUSED_NAME}"))
        x = graph.add("ABS", x, out=Tensor("variant", name=f"list{i}{FUSED_NAME}"))
    path = graph.save(tmp_path / "m.tflite")
    with pytest.raises(FerryError) as refusal:
        ferry.convert(path)
    message = str(refusal.value).removeprefix(f"{path}: ")
    assert message.startswith("unsupported operators: Custom0, Custom1, ")
    assert "Custom39" in message
    assert len(message) < 1100
