"""How long a definition lasts."""

import gc
import weakref

import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support.running import build, open_session, run_session

X = np.int64([1])


def model_adding(step, **options):
    """Gives a weak reference to the function too."""

    def moved(x):
        return x + step

    define = ferry.operator(domain="test.hosting", shape=lambda x: (x.dtype, x.shape), **options)
    return build(define(moved), X), weakref.ref(moved)


@pytest.mark.parametrize("route", ["direct", "pyop"])
@pytest.mark.parametrize(("step", "compiled"), [(1, None), (X, None), (1, False)])
def test_a_redefined_operator_is_freed_with_its_last_session(route, step, compiled):
    model, function = model_adding(step, compile=compiled)
    sessions = [open_session(model, route) for _ in range(2)]
    model_adding(5)
    while sessions:
        gc.collect()
        assert function() is not None
        assert run_session(sessions.pop(), [X])[0].tolist() == [2]
    gc.collect()
    assert function() is None


def test_a_bound_model_keeps_its_definition():
    bound = ferry.bind(model_adding(1, compile=False)[0])
    model_adding(5)
    gc.collect()
    options = ferry.register(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(bound.SerializeToString(), options)
    assert run_session(session, [X])[0].tolist() == [2]
