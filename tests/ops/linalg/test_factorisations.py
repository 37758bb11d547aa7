"""Residuals beside those of NumPy's LAPACK, for kernels with the batch in the lanes and without."""

import numpy as np
import pytest

from onnx_ferry import linalg
from onnx_ferry.ops.linalg.lu import Lu
from tests.support.matrices import (
    assert_as_small,
    compute,
    departure_from_orthonormal,
    hard_matrices,
    relative_error,
    symmetric,
)

SQUARE = [(n, n) for n in (1, 2, 3, 8, 17)]
SHAPES = [*SQUARE, (1, 4), (5, 1), (17, 6), (3, 19)]
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_way = pytest.mark.parametrize("way", ["lanes", "single", "portable"])


def factored(way, function, *stacks, **options):
    if way == "single":
        results = [compute("arrays", function, *x, **options) for x in zip(*stacks, strict=True)]
        return [np.stack(x) for x in zip(*results, strict=True)]
    return compute("arrays" if way == "lanes" else way, function, *stacks, **options)


def stacks(shapes, dtype):
    rng = np.random.default_rng(0)
    return (hard_matrices(rng, *shape, dtype) for shape in shapes)


def assert_oriented(columns):
    size = np.abs(np.float64(columns))
    leaders = (size >= 0.99 * size.max(axis=-2, keepdims=True)).argmax(axis=-2, keepdims=True)
    assert (np.take_along_axis(columns, leaders, axis=-2) > 0).all()


def lu(a):
    return Lu(output_count=2)(a)


@each_way
@pytest.mark.parametrize(("dtype", "mode"), [(np.float32, "complete"), (np.float64, "reduced")])
def test_qr(way, dtype, mode):
    def errors(q, r):
        return np.stack([relative_error(np.float64(q) @ r, a), departure_from_orthonormal(q)])

    for a in stacks(SHAPES, dtype):
        (q, r), want = factored(way, linalg.qr, a, mode=mode), np.linalg.qr(a, mode)
        assert not np.tril(r, -1).any()
        assert_as_small(errors(q, r), errors(*want), a)
        np.testing.assert_allclose(q[0], want.Q[0], atol=1e-6, strict=True)


@each_way
@each_type
def test_eigh(way, dtype):
    def errors(w, v):
        product = (np.float64(v) * w[:, None]) @ v.swapaxes(1, 2)
        return np.stack([relative_error(product, symmetric(a)), departure_from_orthonormal(v)])

    for a in stacks(SQUARE, dtype):
        w, v = factored(way, linalg.eigh, a)
        assert (np.diff(w) >= 0).all()
        assert_as_small(errors(w, v), errors(*np.linalg.eigh(a)), a)
        assert_oriented(v)
        if dtype == np.float64:
            np.testing.assert_array_equal(factored(way, linalg.eigvalsh, a)[0], w, strict=True)


@each_way
@pytest.mark.parametrize(("dtype", "is_full"), [(np.float32, True), (np.float64, False)])
def test_svd(way, dtype, is_full):
    def errors(u, s, vh):
        product = (np.float64(u[..., : s.shape[1]]) * s[:, None]) @ vh[:, : s.shape[1]]
        bases = map(departure_from_orthonormal, (u, vh.swapaxes(1, 2)))
        return np.stack([relative_error(product, a), *bases])

    for a in stacks(SHAPES, dtype):
        u, s, vh = factored(way, linalg.svd, a, full_matrices=is_full)
        want = np.linalg.svd(a, is_full)
        assert (u.shape, s.shape, vh.shape) == tuple(x.shape for x in want)
        assert (np.diff(s, append=0) <= 0).all()
        assert_as_small(errors(u, s, vh), errors(*want), a)
        assert_oriented(vh.swapaxes(1, 2))
        assert_oriented(u[..., s.shape[1] :])
        if dtype == np.float64:
            np.testing.assert_array_equal(factored(way, linalg.svdvals, a)[0], s, strict=True)


@each_way
@each_type
def test_lu(way, dtype):
    for a in stacks(SHAPES, dtype):
        (packed, pivots), (m, n), swapped = factored(way, lu, a), a.shape[1:], a.copy()
        for index, k in np.ndindex(pivots.shape):
            swapped[index, [k, pivots[index, k]]] = swapped[index, [pivots[index, k], k]]
        lower = (np.tril(packed, -1) + np.eye(m, n))[..., :m]
        assert np.abs(lower).max() == 1
        assert_as_small(relative_error(lower @ np.triu(packed)[:, :n], swapped), 0, a)


@each_way
@each_type
def test_cholesky(way, dtype):
    for a in stacks(SQUARE, np.float64):
        scale, info = np.abs(a).max(axis=(1, 2), keepdims=True) + 1e-300, np.finfo(dtype)
        gram = (a / scale) @ (a / scale).swapaxes(1, 2) + np.eye(a.shape[1]) * info.eps * 1e4
        a = (gram * scale.clip(float(info.tiny) / info.eps, float(info.max) / 1e3)).astype(dtype)
        (lower,), want = factored(way, linalg.cholesky, np.tril(a)), np.linalg.cholesky(a)
        assert not np.triu(lower, 1).any()
        errors = (relative_error(np.float64(x) @ x.swapaxes(1, 2), a) for x in (lower, want))
        assert_as_small(*errors, a)


@each_way
@each_type
def test_solve(way, dtype):
    def errors(x):
        sizes = np.abs(np.float64(a)).sum(axis=2).max(axis=1) * np.abs(x).max(axis=(1, 2))
        return np.abs(np.float64(a) @ x - b).max(axis=(1, 2)) / sizes

    for a in stacks(SQUARE, dtype):
        a = a[np.isfinite(linalg.slogdet(a).logabsdet) & (np.linalg.slogdet(a).sign != 0)]
        b = a @ np.random.default_rng(0).standard_normal((a.shape[1], 11)).astype(dtype)
        with np.errstate(all="ignore"):
            ours, lapacks = (
                errors(*factored(way, linalg.solve, a, b)),
                errors(np.linalg.solve(a, b)),
            )
        assert_as_small(ours[np.isfinite(lapacks)], lapacks[np.isfinite(lapacks)], a)


@each_way
@each_type
def test_slogdet(way, dtype):
    for a in stacks(SQUARE, dtype):
        a = a[[0, 2, 5, 6, 7, 8, 9, 10, -2, -1]]  # The others' determinants are ill-conditioned.
        for got, want in zip(factored(way, linalg.slogdet, a), np.linalg.slogdet(a), strict=True):
            tolerance = 200 * np.finfo(dtype).eps
            np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("function", [lu, linalg.qr])
def test_every_way_gives_the_same_numbers(function):
    for a in stacks(SHAPES, np.float64):
        a = a[:-1]  # Products that underflow depend on how a column was scaled.
        want = factored("lanes", function, a)
        for way in ("single", "portable"):
            np.testing.assert_equal(factored(way, function, a), want)


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
def test_every_way_gives_the_same_signs(function):
    """The vectors of a Toeplitz matrix have their largest magnitude twice."""
    toeplitz = 3 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
    samples = [np.stack([toeplitz * x for x in (1, -1, 3, 0.1)])]
    shapes = [(7, 7)] if function is linalg.eigh else [(7, 7), (7, 3), (3, 7)]
    samples += [np.random.default_rng(0).standard_normal((10, *x)) for x in shapes]
    for a in samples:
        for way in ("single", "portable"):
            pairs = zip(factored(way, function, a), factored("lanes", function, a), strict=True)
            for got, want in pairs:
                np.testing.assert_allclose(got, want, atol=1e-11)


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
def test_no_matrix_affects_its_neighbours_in_the_lanes(function):
    a = hard_matrices(np.random.default_rng(0), 6, 6)
    a[3, 2, 1] = np.inf
    alone = [[y[0] for y in function(np.stack([x] * 8))] for x in a]
    np.testing.assert_equal([*function(a)], [np.stack(x) for x in zip(*alone, strict=True)])


def test_large_matrices():
    a = np.random.default_rng(0).standard_normal((150, 131))
    square, (u, s, vh), (q, r) = a[:131], linalg.svd(a), linalg.qr(a)
    (w, v), lower = linalg.eigh(square), linalg.cholesky(a.T @ a)
    products = [
        ((u[:, :131] * s) @ vh, a),
        (q @ r, a),
        ((v * w) @ v.T, symmetric(square)),
        (lower @ lower.T, a.T @ a),
        (square @ linalg.solve(square, square @ a.T), square @ a.T),
    ]
    assert_as_small(np.array([relative_error(*x) for x in products]), 0, a)
