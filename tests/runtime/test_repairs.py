"""Where onnxruntime is known to be wrong, a session gives NumPy's answer for a caller's nodes."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.oracles.plain import (
    assert_close,
    our_session,
    parsed,
    plain_session,
    quiet_options,
    results,
    with_ballast,
)

RANDOM = np.random.default_rng(0)
LARGE = RANDOM.integers(-(2**63), 2**63, (6, 40), np.int64) | 1
SUM = "(int64[n, 40] x) => (y) { y = ReduceSum(x, axes) }"


def assert_gives(model, feeds, *want, **settings):
    got = results(our_session(model, quiet_options(), **settings), feeds)
    assert_close(got[: len(want)], list(map(np.asarray, want)), tolerance=0)


@pytest.mark.parametrize("opset", [11, 13, 18, 23])
@pytest.mark.parametrize("shape", ["6, 40", "n, m", ""], ids=["fixed", "symbolic", "unranked"])
def test_int64_reductions(opset, shape):
    def reduce(name, since=18):
        return f"{name}(x, axes)" if opset >= since else f"{name}<axes = [1]>(x)"

    graph = f"""(int64[{shape}] x) => (s, p, l, q) {{ s = {reduce("ReduceSum", 13)}
        p = {reduce("ReduceProd")} l = {reduce("ReduceL1")} q = {reduce("ReduceSumSquare")} }}"""
    want = LARGE.sum(1), LARGE.prod(1), np.abs(LARGE).sum(1), (LARGE * LARGE).sum(1)
    assert_gives(parsed(graph, opset, axes=[1]), {"x": LARGE}, *(y[:, None] for y in want))


def test_an_int64_mean_power_and_einsum():
    graph = """(int64[2] x, int64[2] n) => (m, p, e)
        { m = ReduceMean(x) p = Pow(n, times) e = Einsum<equation = "i->">(x) }"""
    feeds = {"x": np.int64([2**60 + 1, 2**60 + 5]), "n": np.int64([3, -3])}
    want = [2**60 + 3], [3**39, -(3**39)], 2**61 + 6
    assert_gives(parsed(graph, times=np.int64(39)), feeds, *want)


def test_a_sum_among_fused_nodes():
    graph = """(int64[6, 40] x) => (y)
        { a = Add(x, x) b = Sub(a, axes) s = ReduceSum(b, axes) y = Neg(s) }"""
    model = with_ballast(parsed(graph, axes=[1]))
    assert_gives(model, {"x": LARGE}, -(2 * LARGE - 1).sum(1, keepdims=True))


def test_sums_in_a_branch_and_in_a_function():
    graph = """(int64[n, 40] x, bool flag) => (y, z) { z = local.Total(x)
        y = If(flag) <then_branch = yes () => (a) { a = ReduceSum(x) },
                      else_branch = no () => (b) { b = ReduceMax(x) }> }
        <domain: "local", opset_import: ["": 18]> Total (x) => (y) { y = ReduceSum(x) }"""
    feeds, total = {"x": LARGE, "flag": np.array(True)}, LARGE.sum(keepdims=True)
    assert_gives(parsed(graph, domains=["local"]), feeds, total, total)


def test_a_session_that_fuses_nothing_is_repaired_too():
    model, want = parsed(SUM, axes=[1]), LARGE.sum(1, keepdims=True)
    assert_gives(model, {"x": LARGE}, want, bridge="pyop")
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert_close(our_session(model, options).run(None, {"x": LARGE}), [want])


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="links a library")
def test_a_compiled_pair_is_repaired_too(tmp_path):
    ferry.compile(parsed(SUM, axes=[1]), tmp_path)
    (options := quiet_options()).register_custom_ops_library(str(tmp_path / "kernels.so"))
    got = plain_session(tmp_path / "model.onnx", options).run(None, {"x": LARGE})
    assert_close(got, [LARGE.sum(1, keepdims=True)])


@pytest.mark.parametrize("opset", [16, 18])
@pytest.mark.parametrize("depth", ["1", "depth"])
def test_a_scatter_loses_no_update_to_a_race(opset, depth):
    graph = f"""(float[4, 64] x, int64[n, {depth}] i, float[n, 64] u) => (y)
        {{ y = ScatterND<reduction = "add">(x, i, u) }}"""
    x, indices = np.zeros((4, 64), np.float32), RANDOM.integers(0, 4, (50_000, 1))
    feeds = {"x": x, "i": indices, "u": np.ones((len(indices), 64), np.float32)}
    session, want = our_session(parsed(graph, opset), quiet_options()), x.copy()
    want += np.bincount(indices[:, 0])[:, None]
    for _ in range(5):
        assert_close(session.run(None, feeds), [want], tolerance=0)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("kind", "x"),
    [("float", np.float32([np.nan, 1, 2, np.nan, 1])), ("int32", np.int32([5, 2, 5]))],
)
def test_unique(opset, kind, x):
    model = parsed(f"({kind}[n] x) => (y, i, j, c) {{ y, i, j, c = Unique(x) }}", opset)
    assert_gives(model, {"x": x}, *np.unique(x, True, True, True))


@pytest.mark.parametrize("opset", [13, 18])
def test_a_gather_of_strings(opset):
    x = np.array([["a", "b"], ["c", "d"]], object)
    model = parsed("(string[n, m] x) => (y) { y = Gather(x, i) }", opset, i=[1])
    assert_gives(model, {"x": x}, x[[1]])


def test_any_of_nothing():
    model = parsed("(bool[n, m] x) => (y) { y = ReduceMax(x, axes) }", 20, axes=[1])
    assert_gives(model, {"x": np.zeros((2, 0), bool)}, [[False], [False]])


def test_a_convolution_with_same_padding_and_a_long_stride():
    graph = '(float[1, 1, 8] x) => (y) { y = Conv<auto_pad = "SAME_UPPER", strides = [4]>(x, w) }'
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)
    assert_gives(parsed(graph, w=np.ones((1, 1, 1), np.float32)), {"x": x}, x[..., ::4])


def test_what_kills_onnxruntime(tmp_path):
    graph = """(int32[1] a, int32[1] b, float[n, m] x) => (q, u)
        { q = Div(a, b) u = Unique<axis = 0>(x) }"""
    onnx.save(parsed(graph), tmp_path / "m.onnx")
    code = """if True:
        import sys, numpy as np, onnx_ferry
        feeds = {"a": np.int32([-2**31]), "b": np.int32([-1]), "x": np.zeros((3, 0), np.float32)}
        q, u = onnx_ferry.session(sys.argv[1]).run(None, feeds)
        print(q, u.shape)
    """
    command = [sys.executable, "-c", code, tmp_path / "m.onnx"]
    assert subprocess.check_output(command, text=True, timeout=600) == "[-2147483648] (1, 0)\n"
