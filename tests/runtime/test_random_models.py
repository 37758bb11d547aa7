"""Random models of standard nodes give what plain onnxruntime does. `FUSION_SEEDS` draws more."""

import contextlib
import os

import numpy as np
import pytest

from tests.oracles.plain import (
    is_fused,
    our_session,
    parsed,
    plain_session,
    quiet_options,
    results,
    with_ballast,
    without_shadowing,
)
from tests.oracles.random_models import ANNOTATIONS, draw, reannotated

SEEDS = range(int(os.environ.get("FUSION_SEEDS", "4")))
"""Each compiles new kernels, so the suite takes few."""


def run(session, feeds):
    return [y for feed in feeds for y in results(session, feed)]


def assert_near(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, 0, 1e-4 * max(1, np.abs(b).max()), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_under_every_kind_of_value_info(seed):
    model, feeds = draw(seed)
    bare = reannotated(with_ballast(model), "missing for inputs too", seed)
    want = run(plain_session(without_shadowing(bare)), feeds)
    for kind in ANNOTATIONS:
        annotated, is_valid = reannotated(model, kind, seed), False
        with contextlib.suppress(Exception):  # onnxruntime believes some value_info, to its harm.
            assert_near(run(plain_session(without_shadowing(annotated)), feeds), want)
            is_valid = True
        if is_valid:
            print("value_info:", kind)
            assert_near(run(our_session(annotated, quiet_options()), feeds), want)


def test_the_draws_reach_the_kernels():
    models = [with_ballast(draw(seed)[0]) for seed in range(4)]
    for op_type in ("Add", "Conv", "MatMul", "Relu"):
        assert any(is_fused(model, op_type) for model in models), op_type


@pytest.mark.parametrize("seed", SEEDS)
def test_a_long_reduction_is_as_exact_as_onnxruntimes(seed):
    random = np.random.default_rng(seed)
    shape = random.permutation([random.integers(1000, 2000), random.integers(1000, 2000), 3])
    axes = ([0, 1, 2], np.flatnonzero(shape != 3), [np.argmax(shape)])[seed % 3]
    name, function = (("ReduceSum", np.sum), ("ReduceMean", np.mean))[seed // 3 % 2]
    graph = f"(float{shape.tolist()} x) => (y) {{ a = Abs(x) y = {name}(a, axes) }}"
    model, x = parsed(graph, axes=axes), random.choice(np.float32([0, 0.1, -0.1, 0.7]), shape)
    want = function(np.abs(x), tuple(axes), np.float64, keepdims=True)
    ours, plain = (
        np.abs(opening(model, quiet_options()).run(None, {"x": x})[0] / want - 1).max()
        for opening in (our_session, plain_session)
    )
    assert ours <= max(2 * plain, 1e-5)
