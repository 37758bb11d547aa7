"""What `compile` chooses, and what it says of a function that can't be compiled."""

import functools
import time

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, open_session, run

X = np.float32([1, 2, np.nan])


def warnings_in(caplog):
    return [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]


def define(function, **options):
    shape = {"shape": lambda x, **_: (x.dtype, x.shape)}
    return ferry.operator(domain="test.launching", **shape, **options)(function)


def parsed(x):
    return x * int(time.strftime("2"))


def centred(x):
    return x - np.median(x)


def nested(x):
    return centred(x)


def listing(x):
    return np.array([item for item in x if True])


def recursive(x):
    return x if len(x) < 9 else recursive(x[1:])


def guarded(x):
    try:
        return x + x[7]
    except IndexError:
        return x


@pytest.mark.parametrize(
    ("function", "culprit", "cause"),
    [
        (parsed, parsed, "strftime"),
        (centred, centred, "median"),
        (nested, centred, "median"),
        (listing, listing, "a comprehension"),
        (recursive, recursive, "recursion"),
        (guarded, guarded, "a try statement"),
    ],
)
def test_the_default_runs_python_and_says_why_while_true_refuses(function, culprit, cause, caplog):
    op = define(function)
    for result in (op(X), *run(build(op, X), X)):
        np.testing.assert_array_equal(result, function(X), strict=True)
    (message,) = warnings_in(caplog)
    line = culprit.__code__.co_firstlineno + 1 + 2 * (function is guarded)
    reason = f"test_launching.py, line {line}: can't compile"
    assert message.startswith(f"{function.__name__} runs as Python: {reason}")
    assert "compile=False" in message
    insisting = define(function, compile=True)
    for call in (lambda: insisting(X), lambda: open_session(build(insisting, X))):
        with pytest.raises(ferry.FerryError, match=f"{function.__name__}.*{reason}.*{cause}"):
            call()


def test_other_types_and_callables_run_as_python(caplog):
    def halved(x, *, by: int = 2):
        return x / by

    partial = functools.update_wrapper(functools.partial(halved), halved)
    for function, x in ((halved, X[:2].astype(np.float16)), (partial, X[:2])):
        assert_identical(run(build(define(function), x), x), [x / 2])
    assert ["float16" in text for text in warnings_in(caplog)] == [True, False]


@pytest.mark.filterwarnings("error")
def test_python_wraps_around_as_quietly_as_the_kernel_that_it_stands_in_for():
    def listed(x):
        return np.array([item * item + item // 0 for item in x])

    x = np.uint8([3, 200])
    op = define(listed)
    assert op(x).tolist() == run(build(op, x), x)[0].tolist() == [9, 64]
    with pytest.raises(RuntimeWarning):
        define(listed, compile=False)(x)


def test_an_attribute_may_be_an_axis():
    def running(x, *, axis: int, scale: float = 0.1):
        return np.cumsum(x, axis) * scale

    op, x = define(running, compile=True), np.arange(6.0).reshape(2, 3)
    for axis in (0, -1):
        assert_identical(op(x, axis=axis), running(x, axis=axis))
