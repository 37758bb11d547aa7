"""A `prange` means what `range` does, and is cut into tasks only where its turns keep apart."""

import ctypes
import math

import numba
import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.kernels import arrays as host
from tests.support.running import build, run

X = np.random.default_rng(0).random((14, 15), np.float32)


def define(function, **options):
    rule = {"shape": lambda x: (x.dtype, x.shape)}
    return ferry.operator(domain="test.parallel", compile=True, **rule, **options)(function)


@pytest.fixture
def task_counts(monkeypatch):
    """Calls on arrays get a host that runs the last task first, and notes how many there were."""
    counts, word, plain = [], ctypes.c_ssize_t, host.CallStruct

    @ctypes.CFUNCTYPE(None, word, word, word, word)
    def backwards(_call, task, count, data):
        counts.append(count)
        for index in reversed(range(count)):
            ctypes.CFUNCTYPE(None, word, word)(task)(data, index)

    address = ctypes.cast(backwards, ctypes.c_void_p).value
    monkeypatch.setattr(host, "CallStruct", lambda **x: plain(**x, parallel_for=address))
    yield counts  # noqa: PT022, since `backwards` must live meanwhile.


def looping(*loops):
    """Each loop is the arguments of `prange` and a body, which changes `y` or its view `v`."""
    lines = ["def generated(x):", "y = x.copy(); v = y.reshape(-1); n, m = x.shape; t = 0.0"]
    for ends, body in loops:
        lines += [f"for i in prange({ends}):", *(f" {line}" for line in body.split("\n"))]
    scope = {"np": np, "math": math, "prange": numba.prange}
    exec("\n ".join([*lines, "return y"]), scope)
    return scope["generated"]


def test_turns_that_keep_apart_are_tasks(task_counts, caplog):
    function = looping(
        ("n", "y[i] += np.cumsum(y[i] * 2)"),
        ("1, m - 1", "for r in prange(n): y[r, i + 1] = y[r, i + 1] + x[r, i]"),
        ("n * m", "r, c = divmod(i, m)\nif c == 3: continue\ny[r, i - r * m] *= c"),
        ("n - 1, -1, -2", "row = y[..., i]; row[0] += row[1]"),
        ("len(v) // 2", "v[2 * i], v[2 * i + 1] = v[2 * i + 1], v[2 * i]"),
        ("n", "for c in range(m): v[i * m + c] += c\nv[i * m : i * m + 2] /= 3"),
        ("4", "for r in range(i * 4, min(i * 4 + 4, n)): y[r, 0] -= i"),
    )
    np.testing.assert_array_equal(define(function)(X), function(X))
    assert task_counts == [14, 13, 53, 7, 53, 14, 4]
    assert not caplog.messages
    np.testing.assert_array_equal(define(function)(X[:0]), X[:0])


def test_turns_that_meet_in_this_run_stay_in_order(task_counts):
    function = looping(
        ("1, n", "y[i] += y[i - 1]"),
        ("n", "y[i // 2, 0] = y[i // 2, 0] * 2 + i"),
        ("n", "y[i % 3, 0] = i"),
        ("-n, n", "y[i, 1] = i"),
        ("n", "y[i * (m - m), 2] = i"),
        ("n", "y[i, 3] = v[-i] + v[3]"),
        ("n", "v[i : i - 1] = i"),
        ("n", "for c in range(m + 1): v[min(i * m + c, 99)] = i"),
    )
    np.testing.assert_array_equal(define(function)(X), function(X))
    assert not task_counts


def test_turns_that_always_may_meet_stay_in_order_with_a_warning(task_counts, caplog):
    tangled = "one turn may write an element that another uses"
    causes = {
        "t += x[i, 0]; y[i, 0] = t": "t outlives a turn",
        "if x[i, 0] > 0.8: break\ny[i, 1] = 0": "a turn may leave the loop",
        "y[int(x[i, 0] * 3), 2] = i": tangled,
        "y[i, 3] = y.max() + 1": tangled,
        "y[i, 4] = y[0, i] + 1": tangled,
        "w = y[0] if i % 2 else x[0].copy()\nw[5] += i * w[5]": tangled,
        "j = i\nwhile j > 3: j -= 3\ny[j, 6] = i": tangled,
    }
    function = looping(*(("n", body) for body in causes))
    np.testing.assert_array_equal(define(function)(X), function(X))
    assert not task_counts
    assert [text.partition("one thread, since ")[2] for text in caplog.messages] == [
        *causes.values()
    ]
    assert caplog.messages[0].startswith("generated: <string>, line 3: this prange")


@numba.njit
def checked(row):
    if row[0] < 0:
        raise ValueError("negative", row[0])
    return row * 2


@numba.njit(parallel=True)
def doubled(x):
    y = np.empty_like(x)
    for i in numba.prange(len(x)):
        y[i] = checked(x[i] + 0) + x[i, int(x[i, 1])]
    return y


def test_a_session_and_a_library_give_the_first_error_and_go_on(tmp_path, caplog):
    x = np.random.default_rng(0).random((999, 9), np.float32)
    negative, outside = x.copy(), x.copy()
    negative[500:, 0], outside[700, 1] = -np.arange(1, 500), 9
    model, options = build(define(doubled), x), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    session = ferry.session(model, options)
    ferry.compile(model, tmp_path)
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 3
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    for each in (session, onnxruntime.InferenceSession(tmp_path / "model.onnx", options)):
        with pytest.raises(Exception, match=r"doubled: ValueError: .*negative.*-1\b"):
            each.run(None, {"x0": negative})
        with pytest.raises(Exception, match=r"doubled: IndexError: .*out of bounds"):
            each.run(None, {"x0": outside})
        np.testing.assert_array_equal(each.run(None, {"x0": x})[0], x * 2 + x[:, :1])
    assert not caplog.messages


def test_a_function_with_a_global_array_borrows_the_sessions_threads(monkeypatch):
    def scaled(x):
        y = x.copy()
        for i in numba.prange(len(x)):
            y[i] *= X[i]
        return y

    plain, lent, op = host.CallStruct, [], define(scaled)
    monkeypatch.setattr(
        host, "CallStruct", lambda **x: lent.append(x.get("parallel_for")) or plain(**x)
    )
    for result in (*run(build(op, X), X), op(X)):
        np.testing.assert_array_equal(result, X * X)
    assert list(map(bool, lent)) == [True, False]


def test_parallel_without_a_prange_is_not_dropped_in_silence(caplog):
    @numba.njit(parallel=True)
    def halved(x):
        return x / 2

    define(halved)
    assert "halved: parallel=True changes nothing" in caplog.text
