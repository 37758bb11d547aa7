"""A fault in fusion costs speed, and never the answer."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.runtime import opening
from onnx_ferry.targets.native import kernels, pipeline
from tests.support.running import assert_identical, build

X = np.arange(10**5, dtype=np.int32) % 7


def chain(x):
    return ferry.unique(x * 3 + 1)[0]


def failing(scope):
    raise KeyError("a fault")


def unloadable(scope):
    scope.graph[0].attributes.add(ir.AttrInt64("unknown", 1))
    scope.graph[0].version = 21
    kernels.leave(scope.nodes(), kernels.FOLDED)
    return True


@pytest.mark.parametrize(("fault", "words"), [(failing, "KeyError"), (unloadable, "cannot load")])
def test_the_session_and_the_library_do_without(fault, words, monkeypatch, fallbacks, tmp_path):
    monkeypatch.setattr(pipeline, "place_layers", fault)
    model = build(chain, X)
    assert_identical(ferry.session(model).run(None, {"x0": X}), [X[:7] * 3 + 1])
    ferry.compile(model, tmp_path)
    types = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert types == ["Mul", "Add", "OnnxFerryDistinct"]
    assert [words in reason for reason in fallbacks] == [True, True]


@pytest.mark.parametrize("options", [None, onnxruntime.SessionOptions()])
def test_a_large_model_takes_other_providers_later(monkeypatch, options):
    monkeypatch.setattr(opening, "_MAX_KEPT_BYTES", 0)
    session = ferry.session(build(chain, X), options)
    session.set_providers(["CPUExecutionProvider"])
    assert isinstance(session, onnxruntime.InferenceSession)
    assert_identical(session.run(None, {"x0": X}), [X[:7] * 3 + 1])
