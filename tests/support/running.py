"""Running a model by each route that must give the same answer, and comparing bits."""

import numpy as np
import onnx
import onnxruntime

import onnx_ferry as ferry
from onnx_ferry.runtime.feeding import run_feeds

SESSION_ROUTES = ("portable", "direct", "pyop")


def open_session(model, route="direct", threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if route == "portable":
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    return ferry.session(model, options, bridge=route)


def run_session(session, arrays):
    feeds = {info.name: np.asarray(x) for info, x in zip(session.get_inputs(), arrays, strict=True)}
    return run_feeds(session, feeds)


def run(model, *arrays, route="direct", threads=1):
    return run_session(open_session(model, route, threads), arrays)


def build(function, *arrays, symbolic=False):
    """The checked model of `function(*inputs)`, with inputs like `arrays`."""
    g = ferry.Graph()
    inputs = [
        g.input(f"x{i}", x.dtype, [f"x{i}_{n}" for n in range(x.ndim)] if symbolic else x.shape)
        for i, x in enumerate(arrays)
    ]
    results = function(*inputs)
    for i, result in enumerate(results if isinstance(results, (list, tuple)) else [results]):
        g.output(f"y{i}", result)
    model = g.model()
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_identical(got, want):
    """Same types, shapes and bits, for an array or a list of them."""
    if isinstance(want, (list, tuple)):
        assert len(got) == len(want)
        for got_item, want_item in zip(got, want, strict=True):
            assert_identical(got_item, want_item)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "O":
        assert got.tolist() == want.tolist()
    else:
        bits = f"u{want.itemsize}"
        np.testing.assert_array_equal(got.view(bits), want.view(bits))


def assert_both_ways(function, arrays, want):
    """`function` gives the list `want` on arrays, and as a graph."""
    results = function(*arrays)
    assert_identical(results if isinstance(results, (list, tuple)) else [results], want)
    assert_identical(run(build(function, *arrays), *arrays, route="portable"), want)
