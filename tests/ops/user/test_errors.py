"""What goes wrong in a user's function is an ordinary error, and the session lives."""

import ctypes
import signal
import threading
import time

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import build, open_session, run, run_session

X = np.float32([1, 2])
TEXTS = ("größe € 𝄞", "é" * 2000)


def define(function, shape=lambda x: (x.dtype, x.shape), **options):
    return ferry.operator(domain="test.errors", shape=shape, **options)(function)


def picky(x):
    y = x * 2
    y.flat[-1] = 2 * x.flat[-1]
    if x[0] == -1:
        raise ValueError("100% wrong")
    if x[0] in (-2, -3):
        raise ValueError(TEXTS[0] if x[0] == -2 else TEXTS[1])
    if x[0] == -4:
        raise ValueError("got", x[1], "at", len(x))
    if x[0] == -5:
        y[len(x)] = 1
    if x[0] == -6:
        y.flat[len(x)] = 0
    if x[0] == -7:
        y.flat[-1] = x.flat[-3]
    return y[1:] if x[0] == -8 else y


@pytest.mark.parametrize("compiled", [True, False])
def test_each_failure_has_its_message(compiled):
    session = open_session(build(define(picky, compile=compiled), X, symbolic=True))
    messages = [
        "picky: ValueError: 100% wrong",
        "picky: ValueError: größe € 𝄞$",
        "picky: ValueError: é{400,}$",
        r"picky: ValueError: .*got.*2\.5.*at.*2",
        *["picky: IndexError: .*out of bounds"] * 3,
        "picky: .*output 0 .*1.* but the shape rule says .*2",
    ]
    for number, message in enumerate(messages, start=1):
        with pytest.raises(Exception, match=message):
            run_session(session, [np.float32([-number, 2.5])])
        assert run_session(session, [X])[0].tolist() == [2, 4]


def test_an_exception_leaks_no_array():
    if not hasattr(library := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs the GNU C library")

    def leaky(x):
        y = np.ones(1 << 20)
        return x + y[len(y) - 1 + len(x)]

    def in_use():
        library.mallinfo2.restype = type(
            "Info", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]}
        )
        words = library.mallinfo2().words
        return words[4] + words[7]

    session, before = open_session(build(define(leaky), np.ones(1))), in_use()
    for _ in range(10):
        with pytest.raises(Exception, match="out of bounds"):
            run_session(session, [np.ones(1)])
    assert in_use() - before < 1 << 22


def test_the_pyop_bridge_logs_the_message(caplog):
    session = open_session(build(define(picky, compile=False), X), "pyop")
    with pytest.raises(Exception, match="picky failed"):
        run_session(session, [np.float32([-1, 0])])
    assert caplog.messages == ["picky: ValueError: 100% wrong"]
    assert run_session(session, [X])[0].tolist() == [2, 4]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_wrong_type_names_the_operator(compiled):
    def widened(x):
        return x.astype(np.float64)

    op = define(widened, compile=compiled)
    for call in (lambda: op(X), lambda: run(build(op, X), X)):
        with pytest.raises(Exception, match=r"widened.*output 0 is float64.* says float32"):
            call()


def test_a_kernel_checks_a_rule_that_computes_and_compares():
    def shape(x, y):
        if x.shape[0] != y.shape[0]:
            raise ValueError("lengths differ")
        return x.dtype, [min(-(-x.shape[0] // 2), 3)]

    def halved(x, y):
        return x[::2]

    session = open_session(build(define(halved, shape), X, X, symbolic=True))
    for size in range(7):
        x = np.arange(size, dtype=np.float32)
        assert run_session(session, [x, x])[0].tolist() == x[::2].tolist()
    with pytest.raises(Exception, match=r"halved: .*lengths differ"):
        run_session(session, [X, x])
    with pytest.raises(Exception, match=r"is float32\[4\], but the shape rule says float32\[3\]"):
        run_session(session, [np.ones(7, np.float32)] * 2)


def assigns(x):
    x[0] = 0
    return x


def assigns_flat(x):
    x.flat[0] = 0
    return x


def adds_in_place(x):
    x += 1
    return x


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("function", [assigns, assigns_flat, adds_in_place])
def test_inputs_are_read_only(function, compiled):
    op, x = define(function, compile=compiled), X.copy()
    for call in (lambda: op(x), lambda: run(build(op, x), x)):
        with pytest.raises(Exception, match="read-only"):
            call()
    assert x.tolist() == [1, 2]


def test_python_may_keep_only_a_copied_input():
    kept = []

    def hoard(x):
        kept.append(x[1:])
        return x

    session = open_session(build(define(hoard, compile=False), X, symbolic=True))
    run_session(session, [X.copy()])
    assert kept[0].tolist() == [2]
    with pytest.raises(Exception, match="hoard: it kept an input"):
        run_session(session, [np.ones(1 << 20, np.float32)])


def test_an_exit_in_python_is_an_error():
    def leaves(x):
        raise SystemExit(3)

    with pytest.raises(Exception, match="leaves: SystemExit: 3"):
        run(build(define(leaves, compile=False), X), X)


def test_ctrl_c_interrupts_python():
    def waits(x):
        if x[0] < 0:
            signal.raise_signal(signal.SIGINT)
            time.sleep(60)
        return x

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    session = open_session(build(define(waits, compile=False), X))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_session(session, [-X])
    finally:
        signal.signal(signal.SIGINT, before)
    assert run_session(session, [X])[0].tolist() == [1, 2]
