"""The disk cache, and a user's kernel in a compiled library."""

import os
import subprocess
import sys
import types

import numba
import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.user.snapshot import identify
from tests.support.running import build, run

X = np.float32([1, 2])


def define(function, **options):
    return ferry.operator(domain="test.compiling", shape=lambda x: (x.dtype, x.shape), **options)(
        function
    )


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


def test_the_digest_follows_all_that_a_function_reads():
    table, settings, number = np.zeros(2), types.ModuleType("settings"), 0.0
    settings.gain = settings.unread = 1

    @numba.njit
    def helper(x):
        return x + number

    def kernel(x):
        return np.sqrt(helper(x) * table * settings.gain)

    digests = [identify(kernel)]
    settings.unread = 2
    assert identify(kernel) == digests[0]
    for change in range(3):
        table[1], settings.gain, number = (
            change >= 0,
            1 + (change >= 1),
            -0.0 if change == 2 else 0.0,
        )
        digests.append(identify(kernel))
    assert len(set(digests)) == 4
    assert all(item.lasting for item in digests)
    settings.gain = object()
    assert not identify(kernel).lasting


def test_a_helper_that_numba_has_compiled_is_not_stale():
    step = 1

    @numba.njit
    def helper(x):
        return x.item() + step

    def moved(x):
        return helper(x)

    x = np.array(1)
    x.flags.writeable = False
    assert helper(x) == 2
    step = 2
    assert define(moved)(x) == 3


def test_a_library_has_the_kernel_and_its_errors(tmp_path):
    def root(x):
        if x[0] < 0:
            raise ValueError("negative", x[0])
        return np.sqrt(x)

    ferry.compile(build(define(root), X, symbolic=True), tmp_path, cpu="x86-64-v2")
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    with pytest.raises(Exception, match="root: ValueError: negative, -1"):
        session.run(None, {"x0": -X})
    assert session.run(None, {"x0": X * X})[0].tolist() == [1, 2]
    library = (tmp_path / "kernels.so").read_bytes()
    assert b"PyErr" not in library


def test_a_kernel_that_needs_python_runs_but_says_why_it_cannot_ship(tmp_path):
    def loud(x):
        print(len(x))
        return x

    for op, reason in ((define(loud), "calls on Python"), (None, "compile=False")):
        model = build(op or define(loud, compile=False), X)
        assert run(model, X)[0].tolist() == [1, 2]
        with pytest.raises(ferry.FerryError, match=f"loud .*{reason}"):
            ferry.compile(model, tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_while_numba_compiles():
    program = """
import os, signal, threading, time, numpy as np, onnx_ferry as ferry
from numba.extending import overload
started = threading.Event()
def slow(x): ...
overload(slow)(lambda x: started.set() or time.sleep(0.1) or (lambda x: x.item() + 1))
@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape))
def moved(x):
    return slow(x)
threading.Thread(target=moved, args=(1,)).start()
started.wait()
if not os.fork():
    signal.alarm(30)
    print(moved(2), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n"


def test_a_function_that_reshapes_joins_a_library(tmp_path):
    def regrouped(x):
        turned = x.T.reshape((2, 3, 1, len(x)))[1, 2, 0]
        return x.reshape((len(x) * 3, 2))[::3, 1] + turned

    op = ferry.operator(domain="test.compiling", shape=lambda x: (x.dtype, x.shape[:1]))(regrouped)
    x = np.arange(24).reshape(4, 6)
    ferry.compile(build(op, x, symbolic=True), tmp_path)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    for rows in (x, x[:1], x[:0]):
        assert session.run(None, {"x0": rows})[0].tolist() == regrouped(rows).tolist()
