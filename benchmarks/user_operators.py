"""A user's function on a million elements: as our operator, as a stock PyOp, and in NumPy alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnxruntime_extensions import PyCustomOpDef, default_opset_domain, onnx_op

import onnx_ferry as ferry
from benchmarks.timing import medians, model_of, print_ratios, runner
from onnx_ferry.graphs.types.tensor_type import Array

SIZE = 10**6


def scale(x: Array) -> Array:
    return x * 0.5


def polynomial(x: Array) -> Array:
    return (0.25 * x + 0.5) * x + 1


def leaky(x: Array) -> Array:
    return np.where(x > 0, x, 0.1 * x)


def running_sum(x: Array) -> Array:
    return np.cumsum(x)


def squash(x: Array) -> Array:
    return np.tanh(x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def wave(x: Array) -> Array:
    return np.sin(x)


FUNCTIONS = [scale, polynomial, leaky, running_sum, squash, sigmoid, wave]


def stock_model(function: Callable[[Array], Array], x: Array) -> onnx.ModelProto:
    name, types = f"Stock_{function.__name__}", [PyCustomOpDef.dt_float]
    onnx_op(op_type=name, inputs=types, outputs=types)(function)
    model = model_of(lambda g, x: g.op.Identity(x), [x])
    model.graph.node[0].domain, model.graph.node[0].op_type = default_opset_domain(), name
    model.opset_import.add(domain=default_opset_domain(), version=1)
    return model


def our_model(
    function: Callable[[Array], Array], x: Array, compile: bool | None
) -> onnx.ModelProto:
    define = ferry.operator(domain="benchmark", shape=lambda x: (x.dtype, x.shape), compile=compile)
    return model_of(lambda _, x: define(function)(x), [x])


def main() -> None:
    x = np.random.default_rng(0).standard_normal(SIZE, np.float32)
    stock = [stock_model(function, x) for function in FUNCTIONS]  # Before the first session.
    results = {}
    for function, model in zip(FUNCTIONS, stock, strict=True):
        calls = {
            "ours": runner(our_model(function, x, compile=None), [x]),
            "compile=True": runner(our_model(function, x, compile=True), [x]),
            "compile=False": runner(our_model(function, x, compile=False), [x]),
            "stock PyOp": runner(model, [x]),
        }
        for call in calls.values():
            np.testing.assert_allclose(np.asarray(call())[0], function(x), rtol=1e-5)
        results[function.__name__] = medians({**calls, "NumPy": partial(function, x)})
    print_ratios("Function", results)


if __name__ == "__main__":
    main()
