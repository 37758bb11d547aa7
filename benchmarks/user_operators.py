"""A user's function on a million elements: as our operator, as a stock PyOp, and in NumPy alone.
Then a `prange` loop on one thread and on two. With the argument "threads", only that."""

import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
import onnx
import onnxruntime
from onnxruntime_extensions import PyCustomOpDef, default_opset_domain, onnx_op

import onnx_ferry as ferry
from benchmarks.timing import Call, medians, model_of, options, print_ratios, print_table, runner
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


def deformable_attention(
    value: Array, shapes: Array, starts: Array, points: Array, weights: Array
) -> Array:
    """Multi-scale, as in Deformable DETR: each query sums bilinear samples of every level."""
    batch, queries, heads, levels, count = weights.shape
    out = np.zeros((batch, queries, heads, value.shape[3]), value.dtype)
    for i in numba.prange(batch * queries):
        b, q = i // queries, i % queries
        for h in range(heads):
            for level in range(levels):
                height, width = shapes[level]
                for p in range(count):
                    x = points[b, q, h, level, p, 0] * np.float32(width) - 0.5
                    y = points[b, q, h, level, p, 1] * np.float32(height) - 0.5
                    left, top = math.floor(x), math.floor(y)
                    for row in range(max(top, 0), min(top + 2, height)):
                        for column in range(max(left, 0), min(left + 2, width)):
                            share = (1 - abs(x - column)) * (1 - abs(y - row))
                            share *= weights[b, q, h, level, p]
                            place = starts[level] + row * width + column
                            for d in range(value.shape[3]):
                                out[b, q, h, d] += share * value[b, place, h, d]
    return out


def attention_inputs(queries: int) -> list[Array]:
    """RT-DETR's, for an image of 640 by 640."""
    random, shapes = np.random.default_rng(0), np.array([[80, 80], [40, 40], [20, 20]])
    sizes = shapes.prod(1)
    value = random.standard_normal((1, sizes.sum(), 8, 32), np.float32)
    points = random.random((1, queries, 8, 3, 4, 2), np.float32)
    return [
        value,
        shapes,
        sizes.cumsum() - sizes,
        points,
        random.random(points.shape[:-1], np.float32),
    ]


def library_runner(model: onnx.ModelProto, arrays: list[Array], threads: int) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        ferry.compile(model, folder)
        (chosen := options(threads)).register_custom_ops_library(f"{folder}/kernels.so")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", chosen)
    return partial(session.run, None, {f"x{i}": x for i, x in enumerate(arrays)})


def time_threads() -> None:
    attend = ferry.operator(
        domain="benchmark", shape=lambda x, *rest: (x.dtype, (*rest[3].shape[:3], x.shape[3]))
    )(deformable_attention)
    few, rows = attention_inputs(2), []
    np.testing.assert_array_equal(attend(*few), deformable_attention(*few))
    for queries in (300, 8400):
        arrays = attention_inputs(queries)
        model = model_of(lambda _, *x: attend(*x), arrays)
        for host, make in (("session", runner), ("library", library_runner)):
            calls = {threads: make(model, arrays, threads=threads) for threads in (1, 2)}
            np.testing.assert_array_equal(calls[1](), calls[2]())
            one, two = medians(calls).values()
            figures = (f"{x:.2f}" for x in (one * 1e3, two * 1e3, one / two))
            rows.append([f"{queries} queries, in a {host}", *figures])
    print_table(["Deformable attention", "One thread, ms", "Two, ms", "Ratio"], rows)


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


def time_functions() -> None:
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
    if "threads" not in sys.argv:
        time_functions()
    time_threads()
