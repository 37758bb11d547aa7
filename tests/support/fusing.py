"""Holding a model's fused kernels against plain onnxruntime."""

import os

import numpy as np

import onnx_ferry as ferry
from tests.support.running import assert_identical, open_session, run_session

SEEDS = int(os.environ.get("FUSION_SEEDS", "4"))
"""Each compiles new kernels, so the suite takes few."""


def unfused_types(model):
    """The types of the nodes that are no planner's kernel, once `model` is bound."""
    fused = ("OnnxFerryLayer", "OnnxFerryRegion", "OnnxFerrySequence")
    return [node.op_type for node in ferry.bind(model).graph.node if node.op_type not in fused]


def assert_as_plain(model, *feeds, threads=1, rtol=0.0, atol=0.0):
    """For each list of inputs. With no tolerance, floats have the same bits, or are both NaN."""
    fused, plain = open_session(model, threads=threads), open_session(model, "portable")
    for arrays in feeds:
        results = zip(run_session(fused, arrays), run_session(plain, arrays), strict=True)
        for output, (got, want) in zip(model.graph.output, results, strict=True):
            if want.dtype.kind == "f" and (rtol or atol):
                np.testing.assert_allclose(got, want, rtol, atol, err_msg=output.name, strict=True)
            else:
                assert_identical(*(_with_one_nan(x) for x in (got, want)))


def whole_range(random, dtype, shape):
    """Elements of every magnitude, and the awkward ones often."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        awkward = [0, -0.0, np.nan, np.inf, -np.inf, 0.5, -2.5, 1, limits.max, limits.tiny / 4]
        spread = random.normal(size=shape) * 10.0 ** random.choice([-3, 0, 0, 1, 2, 4], shape)
    else:
        limits = np.iinfo(dtype)
        awkward = [0, 1, limits.min, limits.max, limits.max // 2 + 1]
        spread = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        spread = spread >> random.integers(0, limits.bits, shape, dtype)
    picks = random.choice(np.array(awkward, dtype), shape)
    return np.where(random.random(shape) < 0.15, picks, np.asarray(spread).astype(dtype))


def _with_one_nan(x):
    return np.where(np.isnan(x), x.dtype.type("nan"), x) if x.dtype.kind == "f" else x
