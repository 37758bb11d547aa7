"""Small quantized models in ONNX's text format, and what their nodes say that they compute."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def parsed(graph, opset=21, **constants):
    imports = f'["": {opset}, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {graph}")
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def integers(random, dtype, *shape):
    """Often at the ends of the type, where pairs of products saturate."""
    limits = np.iinfo(dtype)
    spread = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = random.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(random.random(shape) < 0.3, ends, spread)


def as_written(model, arrays):
    """Without its optimizer, onnxruntime runs each node of a QDQ model in floats."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})


def assert_within_a_step(got, want):
    """And nearly always equal."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max(initial=0))
        return
    errors = np.abs(got.astype(np.int64) - want)
    assert errors.max(initial=0) <= 1
    assert errors.sum() <= 1 + errors.size / 50
