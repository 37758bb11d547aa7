"""Matrices that are hard to factor, and the measures of a factorisation."""

import functools

import numpy as np

from tests.support.running import build, open_session, run_session


def hard_matrices(rng, m, n, dtype=np.float64):
    """A stack with one of each kind, in a fixed order."""
    k, (i, j), info = min(m, n), np.indices((m, n)), np.finfo(dtype)
    u, v = (np.linalg.qr(rng.standard_normal((x, k)))[0] for x in (m, n))
    plain, grading = rng.standard_normal((m, n)), np.geomspace(1, float(info.eps) ** 1.5, k)
    spectra = grading, np.ones(k), np.arange(k) % 2, np.arange(k) // 3, 1 + grading
    kinds = [
        plain,
        *((u * s) @ v.T for s in spectra),
        np.zeros((m, n)),
        np.ones((m, n)),
        np.eye(m, n),
        np.eye(m, n, 1),
        np.eye(m, n)[::-1],
        1 / (i + j + 1),
        abs(i - m // 2) * (i == j) + (abs(i - j) == 1),  # Wilkinson's: eigenvalues in close pairs.
        ((j == i) | (j == i + 1)) * (rng.random((m, n)) < 0.7),
        rng.integers(-1, 2, (m, n)),
        plain * 0.01 ** (i + j),
        plain * 0.01 ** (m + n - i - j - 2),
        plain * 10.0 ** rng.integers(-30, 1, (m, n)),
        plain * (float(info.max) / 1e4),
        plain * (float(info.tiny) * 1e3),
    ]
    return np.stack(kinds).astype(dtype)


def symmetric(a):
    return np.tril(a) + np.tril(a, -1).swapaxes(-1, -2)


def relative_error(got, want):
    """For each matrix, in units of the largest element of `want`."""
    got, want = np.broadcast_arrays(got, want)
    scale = np.abs(want).max(axis=(-2, -1), initial=0)
    return np.abs(got - want).max(axis=(-2, -1), initial=0) / np.where(scale > 0, scale, 1)


def departure_from_orthonormal(columns):
    columns = np.float64(columns)
    return relative_error(columns.swapaxes(-1, -2) @ columns, np.eye(columns.shape[-1]))


def assert_as_small(ours, lapacks, like):
    """Errors are within a few times LAPACK's, or a few roundings for each row or column."""
    bound = 4 * lapacks + 4 * max(like.shape[-2:]) * np.finfo(like.dtype).eps
    assert (ours <= bound).all(), f"{ours / bound}"


def compute(route, function, *arrays, **options):
    """The results as a list. One session with symbolic sizes serves all arrays of a rank."""
    if route == "arrays":
        results = function(*arrays, **options)
        return list(results) if isinstance(results, tuple) else [results]
    kinds = tuple((x.dtype, x.ndim) for x in arrays)
    return run_session(_session(route, function, kinds, **options), arrays)


@functools.cache
def _session(route, function, kinds, **options):
    examples = [np.empty([0] * rank, dtype) for dtype, rank in kinds]
    model = build(functools.partial(function, **options), *examples, symbolic=True)
    return open_session(model, route)
