import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.compose import add_prefix, merge_models

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, run
from tests.support.standard_models import op_types, parse

X = np.int32([5, 2, 5])


def looping():
    """Our nodes, and constants, both outside a loop and inside it."""
    g = ferry.Graph()
    x = ferry.unique(g.input("x", np.int32, ["n"]))[0]
    g.output("y", g.loop(lambda i, v: ferry.unique(v / 2)[0], [x], count=3)[0])
    return g.model()


@pytest.mark.parametrize("prefix", ["a/", "Batch", "b_1"])
def test_every_route(prefix, tmp_path):
    model, want = add_prefix(looping(), prefix), [np.int32([0])]
    assert not ferry.bind(model).functions
    assert_identical(run(model, X), want)
    for portable in (ferry.optimize(model), ferry.lower(model)):
        assert_identical(run(portable, X, route="portable"), want)
    if shutil.which("cc") and prefix == "a/":
        ferry.compile(model, tmp_path)
        assert not onnx.load(tmp_path / "model.onnx").functions


def test_constants_whose_names_end_alike():
    g = ferry.Graph()
    x = g.input("x", np.int32, [3])
    outer = g.constant(np.int32(10))
    with g.named("block"):
        g.output("y", g.loop(lambda i, v: v * outer + 1, [x], count=2)[0])
    assert {"constant", "block/constant"} <= {x.name for x in g.model().graph.initializer}
    assert_identical(run(add_prefix(g.model(), "a/"), X), [X * 100 + 11])


def test_merged_models_and_earlier_files():
    first = add_prefix(build(lambda x: ferry.unique(x)[0], X), "a_")
    assert_identical(run(add_prefix(add_prefix(looping(), "b_"), "c_"), X), [np.int32([0])])
    model = merge_models(first, add_prefix(first, "again_"), [("a_y0", "again_a_x0")])
    assert_identical(run(model, X), [np.int32([5, 2])])
    old = onnx.load(Path(__file__).parents[2] / "saved_models/distinct/model.onnx")
    assert op_types(ferry.bind(add_prefix(old, "a_")).graph) == op_types(ferry.bind(old).graph)


def test_a_users_kernel_still_runs():
    shape = lambda x: (x.dtype, x.shape)  # noqa: E731

    @ferry.operator(domain="test.prefixes", shape=shape, body=lambda x: x + x, compile=False)
    def telltale(x):
        return x * 3

    assert_identical(run(add_prefix(build(telltale, X), "my_"), X), [X * 3])


def test_a_standard_model():
    text = """g (int32[3] x, bool c) => (int32[3] y) <int32 w = {2}> {
        y = If(c) <then_branch = a () => (int32[3] p) { p = local.f(x, w) },
            else_branch = b () => (int32[3] q) { q = Add(x, w) }> }
        <domain: "local", opset_import: ["": 21]> f (a, b) => (c) { c = Mul(a, b) }"""
    assert_identical(run(add_prefix(parse(text), "a/"), X, True), [X * 2])
