"""NumPy's meaning: options, shapes, types and errors, by every route."""

import itertools
import sys

import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry import linalg
from onnx_ferry.ops.linalg.cholesky import Cholesky
from onnx_ferry.ops.linalg.solve import Solve
from tests.ops.routes import ROUTES, check_inference
from tests.support.guard_pages import guard_kernels
from tests.support.matrices import compute
from tests.support.running import build, open_session, run, run_session

each_route = pytest.mark.parametrize("route", ROUTES)
body_and_kernel = pytest.mark.parametrize("route", ["arrays", "portable"])
SQUARE = ("inv", "cholesky", "slogdet", "det", "eigh", "eigvalsh")
ALL = (*SQUARE, "qr", "svd", "svdvals", "pinv")


def sample(*shape, dtype=np.float64):
    """If square, its triangles differ, and either is that of a positive definite matrix."""
    a = np.random.default_rng(shape).standard_normal(shape)
    return (a + 9 * np.eye(*shape[-2:]) if len(shape) > 1 else a).astype(dtype)


def check(route, name, *arrays, **options):
    got = compute(route, getattr(linalg, name), *arrays, **options)
    want = getattr(np.linalg, name)(*arrays, **options)
    for x, y in zip(got, want if isinstance(want, tuple) else [want], strict=True):
        x, y = (np.abs(x), np.abs(y)) if name in ("eigh", "svd") else (x, y)
        tolerance = 1e-5 if x.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(x, y, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    ("name", "route"),
    [*itertools.product(ALL, ["arrays", "portable"]), ("qr", "direct"), ("slogdet", "pyop")],
)
def test_batches_and_empty_matrices(name, route):
    oblong = [(5, 4, 3), (2, 2, 3), (2, 3, 0), (3, 0, 2), (0, 2, 5)]
    for shape in [(10, 3, 3), (1, 4, 4), (0, 3, 3), (2, 0, 0), *oblong * (name not in SQUARE)]:
        check(route, name, sample(*shape))


@body_and_kernel
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("cholesky", (5, 4, 4), {"upper": True}),
        ("eigvalsh", (5, 4, 4), {"UPLO": "U"}),
        ("qr", (5, 4, 2), {"mode": "r"}),
        ("qr", (5, 3, 4), {"mode": "raw"}),
        ("pinv", (4, 4), {"rcond": 0.9, "hermitian": True}),
        ("matrix_rank", (5, 4, 3), {"tol": 9}),
    ],
)
def test_options(name, shape, options, route):
    check(route, name, sample(*shape), **options)


@body_and_kernel
def test_types_are_numpys(route):
    a = np.array([[4, 1], [1, 3]])
    check(route, "inv", a)
    check(route, "det", np.float32(a))
    check(route, "solve", np.float32(a), np.float64([1, 2]))


@body_and_kernel
def test_rank_deficient_float32_is_judged_as_numpy_does(route):
    a = np.float32([np.ones((4, 3)), np.outer([1, 2, 3, 4], [3, 1, 2]), np.zeros((4, 3))])
    check(route, "pinv", a)
    check(route, "matrix_rank", a)
    check(route, "matrix_rank", a[0, 0])
    check(route, "matrix_rank", a[2, 0])


@each_route
def test_solve_broadcasts(route):
    for first, second in [((2, 1), (5,)), ((1, 1), (9,)), ((3, 4), (1,)), ((0, 1), (2,))]:
        check(route, "solve", sample(*first, 3, 3), sample(*second, 3, 2))
    check(route, "solve", sample(2, 2, 3, 3), sample(1, 3, 0))
    check(route, "solve", sample(3, 3, 3), sample(3))


@body_and_kernel
@pytest.mark.parametrize(
    ("lower", "trans", "unit"), [(True, 0, False), (False, "N", True), (True, "T", False)]
)
def test_solve_triangular_reads_one_triangle(lower, trans, unit, route):
    for a, b in [(sample(9, 4, 4), sample(4, 2)), (sample(1, 11, 11), sample(11, 9))]:
        eye = np.eye(a.shape[1], dtype=bool)
        inside = (np.tril if lower else np.triu)(np.ones_like(eye)) & ~(eye & unit)
        options = {"lower": lower, "trans": trans, "unit_diagonal": unit}
        (x,) = compute(route, linalg.solve_triangular, np.where(inside, a, np.nan), b, **options)
        meant = np.where(inside, a, eye)
        want = np.linalg.solve(meant.swapaxes(1, 2) if trans == "T" else meant, b)
        np.testing.assert_allclose(x, want, atol=1e-12)


@body_and_kernel
def test_lstsq(route):
    for a in [
        *(sample(*x) for x in [(6, 3), (3, 3), (2, 5), (0, 2), (3, 0)]),
        np.ones((5, 2)),
    ]:
        check(route, "lstsq", a, sample(len(a), 2))
        check("arrays", "lstsq", np.float32(a), sample(len(a), dtype=np.float32), rcond=0.9)


def test_lstsq_of_a_batch():
    a, b = sample(5, 6, 3), sample(6, 2)
    alone = zip(*(np.linalg.lstsq(x, b) for x in a), strict=True)
    for got, want in zip(linalg.lstsq(a, b), alone, strict=True):
        np.testing.assert_allclose(got, np.stack(want), strict=True)


def test_results_have_numpys_names():
    for name in ("eigh", "qr", "slogdet", "svd"):
        assert (
            getattr(linalg, name)(np.eye(2))._fields == getattr(np.linalg, name)(np.eye(2))._fields
        )


@pytest.mark.parametrize("name", ["inv", "cholesky", "slogdet", "qr", "eigh", "svd"])
def test_shape_rules(name):
    a = sample(2, 3, 3 if name in SQUARE else 4)
    check_inference(getattr(linalg, name), [a], compute("arrays", getattr(linalg, name), a))


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)])
def test_sizes_that_are_known_to_be_zero(shape):
    """onnxruntime folds them into the bodies as it loads."""
    names, a = ("inv", "cholesky", "det", "eigvalsh", "svdvals"), sample(*shape)
    got = run(build(lambda x: [getattr(linalg, name)(x) for name in names], a), a, route="portable")
    np.testing.assert_equal(got, [getattr(np.linalg, name)(a) for name in names])


FAILURES = [
    (linalg.inv, [[1, 2, 3], [0.1, 0.7, 0.3], [0.1, 0.7, 0.3]], "singular"),
    (linalg.cholesky, [[1, 0, 0], [2, 1, 0], [0, 0, 1]], "not positive definite"),
    (linalg.cholesky, np.diag([1, 1, 0]), "not positive definite"),
    (linalg.svdvals, np.diag([1, np.nan, 1]), "NaN"),
    (lambda a: linalg.solve_triangular(a, np.ones(3)), np.diag([1, 0, 1]), "singular"),
]


@each_route
@pytest.mark.parametrize(("function", "bad", "words"), FAILURES)
def test_one_bad_matrix_is_an_error_and_the_session_goes_on(function, bad, words, route):
    for count in (1, 11) if route == "arrays" else (11,):
        good, spoilt = sample(count, 3, 3), sample(count, 3, 3)
        spoilt[-1] = bad
        if route == "arrays":
            with pytest.raises(np.linalg.LinAlgError, match=f"{words}.*number {count - 1} "):
                function(spoilt)
            continue
        session = open_session(build(function, good), route)
        with pytest.raises(Exception, match="Reshape" if route == "pyop" else words):
            run_session(session, [spoilt])
        np.testing.assert_allclose(*run_session(session, [good]), function(good))


def test_the_error_outlives_lowering_and_a_sessions_rewrites():
    a = np.ones((2, 2))
    with pytest.raises(Exception, match="singular"):
        run(ferry.lower(build(linalg.inv, a)), a)


@body_and_kernel
def test_unchecked_operators_mark_a_bad_matrix(route):
    a = np.float64([np.eye(2), [[1, 2], [2, 1]], np.ones((2, 2))])
    (lower,), (x,) = compute(route, Cholesky(check=0), a), compute(route, Solve(check=0), a, a)
    np.testing.assert_equal(lower[:, 1, 1], [1, np.nan, 0])
    assert np.isfinite(x).all(axis=(1, 2)).tolist() == [True, True, False]


@body_and_kernel
@pytest.mark.parametrize("name", ["inv", "cholesky", "slogdet", "qr", "eigh", "svd"])
def test_what_is_not_finite_spoils_only_its_own_matrix(name, route):
    function, a = getattr(linalg, name), sample(6, 4, 4)
    want = compute(route, function, a)
    a[2, 2, 1] = np.inf if name == "svd" else np.nan
    for got, clean in zip(compute(route, function, a), want, strict=True):
        assert np.isnan(got[2]).any()
        np.testing.assert_array_equal(np.delete(got, 2, axis=0), np.delete(clean, 2, axis=0))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: linalg.inv(np.ones(3)), "takes matrices"),
        (lambda: linalg.eigh(np.ones((2, 3))), "takes square matrices"),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), "must suit"),
        (lambda: linalg.solve(np.ones((2, 1, 1)), np.ones((3, 1, 1))), "must suit"),
        (lambda: linalg.lstsq(np.eye(2), np.ones(3)), "a has 2 rows, and b has 3"),
        (lambda: linalg.qr(np.eye(2, dtype=np.float16)), "got float16"),
        (lambda: linalg.svd(np.eye(2) * 1j), "got complex128"),
        (lambda: linalg.qr(np.eye(2), "economic"), "mode must be one of"),
        (lambda: linalg.pinv(np.eye(2), 0.1, rtol=0.1), "can't both be set"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ferry.FerryError, match=words) as caught:
        call()
    assert isinstance(caught.value, np.linalg.LinAlgError) == words.endswith("matrices")


@pytest.mark.parametrize("route", ["portable", "direct"])
def test_shapes_are_checked_as_the_model_runs(route):
    for name in ("inv", "cholesky", "slogdet", "eigh"):
        for shape in [(1, 2, 3), (1, 3, 1), (1, 0, 2)]:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                compute(route, getattr(linalg, name), sample(*shape))
    for shape in [(1, 2, 2), (1, 1, 2), (3, 3, 2)]:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            compute(route, linalg.solve, sample(1, 2, 3, 3), sample(*shape))


def test_threads_change_nothing():
    a = sample(9001, 3, 3)
    model = build(linalg.eigh, a)
    np.testing.assert_equal(run(model, a, threads=2), [*linalg.eigh(a)])


@pytest.mark.skipif(sys.platform == "win32", reason="calls mprotect")
@pytest.mark.parametrize("at_end", [True, False])
def test_no_kernel_leaves_its_tensors(at_end, monkeypatch):
    guard_kernels(monkeypatch, at_end)
    for name in ALL:
        for count, n in [(1, 1), (5, 3), (9, 2), (2, 9)]:
            check("arrays", name, sample(count, n, n if name in SQUARE else n + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a linker")
def test_the_kernels_ship_in_a_library(tmp_path):
    def everything(a):
        factors = [*linalg.slogdet(a), *linalg.qr(a), *linalg.eigh(a), *linalg.svd(a)]
        return [linalg.inv(a), linalg.cholesky(a), *factors]

    a, options = sample(9, 4, 4), onnxruntime.SessionOptions()
    ferry.compile(build(everything, a), tmp_path)
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    np.testing.assert_equal(run_session(session, [a]), everything(a))
