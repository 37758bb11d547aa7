"""What surrounds the table: operators, sizes, bodies and refusals."""

import gc
import math
import operator
import weakref

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.numpy_twins import evaluate, faults, inputs, lines
from tests.support.running import assert_identical, build, open_session, run

ARRAYS = {
    "a": np.arange(6, dtype=np.float32).reshape(2, 3),
    "i": np.int32([7, -3]),
    "e": np.zeros((0, 2), np.uint8),
}


def test_division_truncates_until_numpy_takes_part():
    def function(i):
        older = i / 2, np.int32([9]) / i, (i // 1).reshape([2]) / 2
        return *older, np.divide(np.int32([9]), i), (i.sum() + 1) / 2, i.ravel() / 2, i / i.size

    i = ARRAYS["i"]
    got = run(build(function, i, symbolic=True), i, route="portable")
    assert_identical(got, [*np.int32([[3, -1], [1, -3], [3, -1]]), *function(i)[3:]])


def test_an_update_keeps_its_type():
    def function(a, i):
        floats = [getattr(operator, f"i{x}") for x in "add floordiv mod pow".split()]
        integers = [getattr(operator, f"i{x}") for x in "and or xor lshift rshift".split()]
        return *(f(a * 2, np.float64([2])) for f in floats), *(
            f(i * 1, np.int64(2)) for f in integers
        )

    arrays = ARRAYS["a"], ARRAYS["i"]
    assert_identical(run(build(function, *arrays), *arrays), function(*arrays))


def test_a_shape_is_numbers_to_numpy_and_math():
    def function(a):
        rounded = (f(a.shape[1] / 2) for f in (round, math.floor, math.ceil))
        return (
            a.reshape(np.prod(a.shape)),
            a * np.max(a.shape[1:]),
            *(a[:, :n] * n for n in rounded),
        )

    a = ARRAYS["a"]
    assert_identical(run(build(function, a, symbolic=True), a, route="portable"), function(a))


def test_comparisons_of_sizes_count_as_pythons():
    expressions = lines("""
        a * ((a.size > 1) + (i.size > 1)); a * ((a.shape[0] == 2) + 1); a * -(a.shape[0] != 3)
        a * ((a.size > 1) & (i.size > 1) | (e.size > 1)); e + (a.size > 1); (a > 1) + (a.size > 1)
    """)
    assert not faults(expressions, ARRAYS)


def test_a_product_takes_an_infinite_factor():
    expressions = lines("a @ a.T / 0.0; (np.inf * a) @ a.T; np.cov(a[:, :1]); np.cov(e.T)")
    assert not faults(expressions, ARRAYS, symbolic=False)


def test_rows_of_strings_stay_whole():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        g (string[n, m] x) => (string[m] y) <int64 i = {1}> { y = Gather(x, i) }
    """)
    g = ferry.Graph()
    x = g.input("x", object, ["n", "m"])
    g.output("y", np.stack([g.op.Gather(x, 1), g.call(model, x), x[1], x[[1]][0]]))
    (y,) = run(g.model(), np.array([["a", "b"], ["c", "d"]], object), route="portable")
    assert y.tolist() == [["c", "d"]] * 4


def test_sizes_keep_their_names():
    g = ferry.Graph()
    x = g.input("x", np.float32, ["n", None, 3, 2])
    assert (x.shape, x.shape[0] + "_half") == (("n", None, 3, 2), "n_half")
    assert x[:, 0].reshape(x.shape[0], -1).shape == ("n", 6)
    assert np.zeros_like(x).shape == g.input("y", x.dtype, x.shape).shape == x.shape
    assert [y.shape for y in x.T] == [(3, None, "n")] * 2


def test_a_size_counts_a_loop():
    g = ferry.Graph()
    a = g.input("a", np.float32, [None, 3])
    g.output(
        "y", g.loop(lambda k, top: np.maximum(top, a[k].max()), [a[0, 0]], count=a.shape[0])[0]
    )
    assert run(g.model(), ARRAYS["a"], route="portable") == [5]


def test_our_functions_take_a_size():
    def function(a):
        ids = np.arange(a.shape[0], like=a)[::-1]
        return ferry.segment_reduce(a, ids, a.shape[0]), ferry.kthvalue(a, a.shape[1])[0]

    a = ARRAYS["a"]
    assert_identical(
        run(build(function, a, symbolic=True), a, route="portable"), [a[::-1], a[:, -1]]
    )


def test_no_cache_keeps_a_graph():
    g = ferry.Graph()
    x = g.input("x", np.float32, ["only_here", None])
    g.output("y", np.linalg.inv(x.reshape(x.shape[::-1])), shape=x.shape)
    g.model()
    reference = weakref.ref(x)
    del g, x
    gc.collect()
    assert reference() is None


def test_one_function_is_kernel_and_body():
    def standardised(x, *, count: int = 2):
        top = np.sort(x, axis=-1)[:, -count:] / 255.0
        return (top - top.mean(0)).astype(np.float32)

    def shape(x, *, count):
        return np.float32, (x.shape[0], count)

    define = ferry.operator(domain="tests", shape=shape, body=standardised, compile=False)
    x = np.uint8([[5, 255, 0], [51, 1, 102]])
    model = build(define(standardised), x, symbolic=True)
    for route in ("portable", "direct"):
        assert_identical(run(model, x, route=route), [standardised(x)])


def test_a_kernel_as_body_has_none_of_onnxs_rules():
    def halves(x):
        return x / 2 + np.int32(7) / x + x * [1, 2] + (x.shape[0] == 2)

    def guarded(x):
        return x / 2 if x.shape[0] else x / 1

    def model(function):
        options = {"shape": lambda x: (np.float64, x.shape), "body": function, "compile": False}
        return build(ferry.operator(domain="tests", **options)(function), i, symbolic=True)

    i = ARRAYS["i"]
    assert_identical(run(model(halves), i, route="portable"), [halves(i)])
    with pytest.raises(ferry.FerryError, match="no truth value"):
        model(guarded)


def as_body(function, *arrays):
    options = {"shape": lambda x, y: (x.dtype, x.shape), "body": function, "compile": False}
    g = ferry.Graph()
    x, y = (g.input(name, np.float32, [f"{name}_rows", 3]) for name in "xy")
    g.output("z", ferry.operator(domain="tests", **options)(function)(x, y))
    return run(g.model(), *arrays, route="portable")


def function_of(statements):
    scope = {"np": np, "ferry": ferry}
    exec(f"def updating(x, y): z = x * 2; {statements}", scope)
    return scope["updating"]


@pytest.mark.parametrize(
    "statements",
    [
        "w = z; z += 1; return w",
        "w = z[::-1]; z *= 2; return w + z",
        "row = z[0]; row += 1; return z",
        "column, _, _ = z.T; column -= 1; return z + y",
        "w = z.reshape(-1)[1:]; w /= 2; return z",
        "w = z.astype(z.dtype, copy=False); w **= 2; return z",
        "w, _ = np.atleast_2d(z, y); w += 1; return z",
        "w = np.einsum('ij->ji', z); w += 1; return z",
        "s = t = np.fft.fft(z); s *= 2; return t.real",
        "return z if x.shape == y.shape else x",
        "return z if x.shape[0] in {1, 2} else x",
    ],
)
def test_a_kernel_as_body_is_refused_where_arrays_would_differ(statements):
    with pytest.raises(ferry.FerryError, match=r"x = x \+ y|no truth value|only at run time"):
        as_body(function_of(statements), ARRAYS["a"], ARRAYS["a"])


@pytest.mark.parametrize(
    "statements",
    [
        "n = z.shape[0]; before = z.sum(); z += before; z *= x; return z * n",
        "w = z.copy(); w += 1; return w + z",
        "w = z.astype(z.dtype); w += 1; return w + z",
        "w = z.flatten(); w += 1; return z + w[0]",
        "w = z[[0]]; w += 1; return w + z",
        "w = z ** 1; w += 1; return w + z",
        "w = np.einsum('ij,ij->ij', z, y); w += 1; return w + z",
        "first = z[0, 0]; total = first; total += 1; return z + first * total",
        "return z if z.shape == x.shape else x",
        "return z + ferry.fft.stft(z.ravel(), 4, window=y[:2, :2].ravel(), center=False).shape[0]",
    ],
)
def test_a_kernel_as_body_may_update_what_nothing_else_reads(statements):
    function, a = function_of(statements), ARRAYS["a"]
    assert_identical(as_body(function, a, a + 1), [function(a, a + 1)])


@pytest.mark.parametrize("rows", [1, 2])
def test_comparing_a_size_gives_a_value(rows):
    def function(x, y):
        (n, _), (m, _) = x.shape, y.shape
        unnamed = x[x > 1].shape[0] == x[x > 3].shape[0]
        return np.where(n == m, x, -x) + (n != 2.0) * x + np.where(unnamed, x, 7) + (m == 2) * x

    a, g = ARRAYS["a"], ferry.Graph()
    x, y = (g.input(name, np.float32, [f"{name}_rows", 3]) for name in "xy")
    g.output("z", function(x, y))
    g.output("chosen", g.cond(y.shape[0] == 2, lambda: x, lambda: -x)[0])
    want = [function(a, a[:rows]), a if rows == 2 else -a]
    assert_identical(run(g.model(), a, a[:rows], route="portable"), want)
    assert_identical(as_body(function, a, a[:rows]), want[:1])
    assert y.shape not in (x.shape, (2, 3))
    assert y.shape == ferry.Graph().input("y", np.float32, ["y_rows", 3]).shape


def test_a_long_sum_keeps_its_digits():
    x = np.full(2**21, 0.1, np.float32)
    (got,) = run(build(np.sum, x, symbolic=True), x, route="portable")
    assert got == np.float32(0.1) * 2**21


MISTAKES = """
    np.gcd(i, i) -> numpy.gcd: graph values lack it; np.add.at(a, 0, 1) -> numpy.add.at
    np.linalg.eig(a) -> numpy.linalg.eig; np.add(a, a, out=np.zeros(3)) -> no such `out`
    a.reshape(3, 2, order="F") -> `order`; a.sum(2) -> numpy.sum: axis 2; a.sum(i[0]) -> an axis
    np.asarray(a) -> only at run time; np.array([a, a]) -> numpy.stack; np.zeros(a.shape) -> like=
    np.arange(9)[i] -> g.constant; list(a) -> not iterable; a.sort() -> can't change
    a[a] -> integers or a mask; a * 1j -> complex; np.asarray(np.fft.fft(a)) -> .real
    np.exp(np.fft.fft(a)) -> numpy.exp; e + 300 -> out of bounds; i / e -> numpy.divide
    np.array(a.shape) -> like=; 3 in a -> only at run time; [0] * a.size -> can't be repeated
    a.shape < (2, 4) -> only at run time
    np.pad(a, 1, "mean") -> no mode; a.squeeze() -> fixed shape; np.einsum("i", a) -> numpy.einsum
"""


def test_a_mistake_names_its_cause():
    values = inputs(ferry.Graph(), ARRAYS, symbolic=True)
    for expression, message in (x.split(" -> ") for x in lines(MISTAKES)):
        with pytest.raises(ferry.FerryError, match=message):
            evaluate(expression, values)


@pytest.mark.parametrize(
    "expression",
    lines("""
        a[i]; a[i, i]; a[a[:1, 0] > 0]; e.max(0); e.argmin(); np.split(a, 2, 1); a.repeat(i, 0)
        np.broadcast_to(a, (1, 3)); e + a.size * 50; np.pad(e, 1, "edge"); np.bincount(i)
    """),
)
def test_what_numpy_refuses_for_some_inputs_fails_when_run(expression):
    with pytest.raises((IndexError, OverflowError, ValueError)):
        evaluate(expression, ARRAYS)
    g = ferry.Graph()
    g.output("y", evaluate(expression, inputs(g, ARRAYS, symbolic=True))[0])
    session = open_session(g.model(), "portable")
    with pytest.raises(Exception, match="Gather"):
        session.run(None, ARRAYS)
