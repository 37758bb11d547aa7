"""The disk cache, and a user's kernel in a compiled library."""

import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support.running import build, run

X = np.float32([1, 2])
Table = namedtuple("Table", "values scale")


def define(function, **options):
    return ferry.operator(domain="test.compiling", shape=lambda x: (x.dtype, x.shape), **options)(
        function
    )


def open_library(model, folder, **options):
    ferry.compile(model, folder, **options)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(folder / "kernels.so"))
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def test_a_function_without_a_file_is_cached_and_then_needs_no_numba(tmp_path):
    program = """
import sys, numpy as np, onnx_ferry as ferry
@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape))
def moved(x):
    return x.item() + 1
g = ferry.Graph()
g.output("y", moved(g.input("x", np.int64, [])))
print(*ferry.session(g.model()).run(None, {"x": np.array(10)}), "numba" in sys.modules)
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = [
        subprocess.check_output([sys.executable, "-c", program], env=env, text=True).split()
        for _ in range(2)
    ]
    assert outputs == [["11", "True"], ["11", "False"]]


@pytest.mark.parametrize("compiled", [None, True])
@pytest.mark.parametrize("holder", [np.array, tuple, lambda x: Table(np.array(x), 1)])
def test_no_data_reaches_the_cache(tmp_path, monkeypatch, holder, compiled):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    secrets = np.random.default_rng(0).random(8)
    held = holder(secrets.tolist())
    is_named = isinstance(held, Table)

    def looked_up(x):
        return np.float32([(held.values if is_named else held)[int(x[0])], 0])

    op = define(looked_up, compile=compiled)
    want = [np.float32(secrets[1]), 0]
    assert op(X).tolist() == run(build(op, X), X)[0].tolist() == want
    assert open_library(build(op, X), tmp_path).run(None, {"x0": X})[0].tolist() == want
    cached = b"".join(x.read_bytes() for x in tmp_path.glob("cache/*/*"))
    assert cached
    assert not any(x.tobytes() in cached or np.float32(x).tobytes() in cached for x in secrets)


def test_a_library_has_the_kernel_and_its_errors(tmp_path):
    def root(x):
        if x[0] < 0:
            raise ValueError("negative", x[0])
        return np.sqrt(x) * np.exp(x - x)

    session = open_library(build(define(root), X, symbolic=True), tmp_path, cpu="x86-64-v2")
    with pytest.raises(Exception, match="root: ValueError: negative, -1"):
        session.run(None, {"x0": -X})
    assert session.run(None, {"x0": X * X})[0].tolist() == [1, 2]
    library = (tmp_path / "kernels.so").read_bytes()
    assert b"PyErr" not in library


def test_a_kernel_that_needs_python_runs_but_says_why_it_cannot_ship(tmp_path):
    def loud(x):
        print(len(x))
        return x

    for compiled, reason in ((None, r"line \d+: .* print"), (False, "compile=False")):
        model = build(define(loud, compile=compiled), X)
        assert run(model, X)[0].tolist() == [1, 2]
        with pytest.raises(ferry.FerryError, match=f"loud .*{reason}"):
            ferry.compile(model, tmp_path)


def test_where_python_would_take_over_a_library_fails(tmp_path):
    def cubed(x):
        return x * 0 + int(x[0]) ** 9 % 1000

    model = build(define(cubed), small := np.int64([3]))
    session, large = open_library(model, tmp_path), np.int64([2**40 + 1])
    assert session.run(None, {"x0": small})[0].tolist() == [683]
    assert run(model, large)[0].tolist() == [(2**40 + 1) ** 9 % 1000]
    with pytest.raises(Exception, match=r"cubed: OverflowError: .* \(line \d+\)"):
        session.run(None, {"x0": large})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_while_a_function_compiles(tmp_path):
    program = """
import os, signal, threading, time, numpy as np, onnx_ferry as ferry
from onnx_ferry.ops.user.translation import bytecode
started, read = threading.Event(), bytecode.read
bytecode.read = lambda function: started.set() or time.sleep(0.1) or read(function)
@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape))
def moved(x):
    return x.item() + 1
threading.Thread(target=moved, args=(1,)).start()
started.wait()
if not os.fork():
    signal.alarm(30)
    print(moved(2), flush=True)
    os._exit(0)
os.wait()
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, timeout=60)
    assert output == b"3\n"


def test_a_function_that_reshapes_joins_a_library(tmp_path):
    def regrouped(x):
        turned = x.T.reshape((2, 3, 1, len(x)))[1, 2, 0]
        return x.reshape((len(x) * 3, 2))[::3, 1] + turned

    op = ferry.operator(domain="test.compiling", shape=lambda x: (x.dtype, x.shape[:1]))(regrouped)
    x = np.arange(24).reshape(4, 6)
    session = open_library(build(op, x, symbolic=True), tmp_path)
    for rows in (x, x[:1], x[:0]):
        assert session.run(None, {"x0": rows})[0].tolist() == regrouped(rows).tolist()


def test_a_product_and_a_norm_join_a_library(tmp_path):
    def projected(x):
        return x @ (x.T @ x) / np.linalg.norm(x, keepdims=True)

    x = np.random.default_rng(0).random((500, 70), np.float32)
    session = open_library(build(define(projected), x, symbolic=True), tmp_path)
    for rows in (x, x[:1]):
        np.testing.assert_allclose(session.run(None, {"x0": rows})[0], projected(rows), 1e-5)
