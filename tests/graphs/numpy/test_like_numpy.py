"""NumPy's functions on graph values, against themselves on arrays."""

import numpy as np
import pytest

from tests.support.numbers import anything, edges
from tests.support.numpy_twins import faults, lines

EXACT_UNARY = """
    positive negative absolute fabs sign square floor ceil trunc rint isnan isinf isfinite invert
    logical_not conjugate modf frexp isposinf isneginf nan_to_num round real imag
""".split()
ROUNDED_UNARY = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh deg2rad rad2deg
""".split()
EXACT_BINARY = """
    add subtract multiply divide floor_divide remainder fmod divmod heaviside copysign equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor left_shift right_shift isclose
""".split()
UFUNCS = [
    *(f"np.{name}(b)" for name in EXACT_UNARY),
    *(f"~ np.{name}(b)" for name in ROUNDED_UNARY),
    *(f"np.{name}(a, b)" for name in EXACT_BINARY),
    *(f"+ np.{name}(a, b)" for name in ("maximum", "minimum", "fmax", "fmin")),
    *lines("""
        ~ np.hypot(a, b); ~ np.arctan2(a, b); + np.logaddexp(a, b); + np.logaddexp2(a, b)
        np.signbit(b); np.where(a, a, b); np.where(a != b, 1, b); np.where(b, 0.5, 2)
        + np.clip(b, 1, 300); + np.clip(a, b, 2); + b.clip(max=0.5); + b.clip(3, 1)
        np.subtract.outer(b, b); np.select([a > b, a < b], [a, b], 7); np.add(b, b, dtype="f8")
        a + b; a - b; a * b; -b; abs(b); ~b; a & b; a | b; a ^ b; a << b; a >> b; a < b; a != b
        b + 1; b * 0.5; 2.0 - b; b + 300; b < 300; b == -1; b + 0 >= 2**70; b > 0.5; b / 2.0
        b * np.float32(3); np.int16(3) + b; np.arange(2)[:, None] * b; b == np.uint64(2**63)
    """),
]

REDUCTIONS = lines("""
    + a.max(); + a.min(0); + np.max(a, (0, 2), keepdims=True); + np.nanmax(a, 1); + np.nanmin(a)
    + a.max(-1, initial=1); + a.min(1, where=m, initial=1); + np.ptp(a, 1); + np.maximum.reduce(a)
    a.argmax(); a.argmin(1); a.argmax(-1, keepdims=True); a.argmin(keepdims=True)
    a.any(); a.all(1); np.any(a, (), keepdims=True); a.all(where=m); np.count_nonzero(a, 0)
    np.logical_or.reduce(a, 1); + np.maximum.accumulate(a, 1); np.logical_and.accumulate(a)
    np.nanargmin(a, 2); np.diff(a); np.diff(a, 2, 1, prepend=0); np.array_equal(a, a)
    np.allclose(a, a); a * [a.shape[0], 1, 2, v[0]]
""")
INTEGER_SUMS = lines("""
    a.sum(); a.sum(1, a.dtype); a.prod(0); a.prod((1, 2)); a.cumsum(); a.cumsum(1, a.dtype)
    a.cumprod(-1); np.einsum("ijk,ijl->kl", a, a); np.dot(a, a.mT); a.trace(); np.round(a % 99, -1)
""")
SUMS = [
    f"+ {x}"
    for x in lines("""
        a.sum(); a.sum(1); a.sum((0, -1), keepdims=True); a.sum(()); a.sum(dtype="f8"); a.prod(1)
        a.sum(0, where=m, initial=2); np.add.reduce(a); np.add.accumulate(a, 1); a.cumsum()
        a.cumprod(1); a.mean(); a.mean(-1); a.mean(1, where=m); a.var(1); a.std((0, 2), ddof=1)
        np.nansum(a, 1); np.nanmean(a, 0); np.nanvar(a, 2); np.nancumsum(a, 1); np.average(a, 1)
        np.average(a, -1, abs(v) + 1); a.sum() / a.size; (a > 0).sum() / 2; a.round(1)
        np.dot(a, v); np.dot(v, a.mT); np.dot(a, a.mT); np.dot(a, 2); np.inner(a, a); np.vdot(a, a)
        np.outer(a, v); np.tensordot(a, a, ([0, 2], [0, 2])); np.tensordot(a, a.T, 1); a @ v
        np.vecdot(a, v); np.kron(a, v); a.trace(1, 1, 2); np.einsum("...k,k", a, v)
        np.einsum("ijk->kj", a); np.einsum("iJk,iLk->iJL", a, a); np.einsum("ijk->", a)
        np.einsum("k,k,k->k", v, v, v); np.einsum("ii", np.outer(v, v)); np.polyval([1, 2, 3], a)
        np.einsum("ijk,lk,lj->il", a, a[0, :1], a[:, :, 0]); np.einsum("ijk,k->ij", a, v[:1])
        np.correlate(v[:2], v, "same"); np.correlate(v, v[1:]); np.einsum("i...,...k", a, v)
        np.linalg.norm(a); np.linalg.norm(a, 1, -1); np.linalg.norm(a, np.inf, (0, 2), True)
        np.linalg.norm(v, 3); np.linalg.norm(a, 0, 1); np.linalg.matrix_norm(a, ord=-1)
        np.convolve(v, [1, 2]); np.convolve(v[:2], v, "same"); np.convolve(v, v[1:], "valid")
        np.cross(a[..., :3], v[:3]); np.linalg.matrix_power(np.outer(v, v) > 0, 3); np.sinc(a)
        np.cov(v, v[::-1]); np.linspace(v, 2, 4); np.linspace(0, a.shape[0] + v.sum(), a.shape[1])
    """)
]
MOVES = lines("""
    a.T; a.mT; a.transpose(1, 0, 2); np.moveaxis(a, [0, 1], [-1, 0]); a.swapaxes(0, 2); a.ravel()
    a.reshape(-1); a.reshape(a.shape[0] * a.shape[1], a.shape[2]); a.reshape(a.shape[::-1])
    a.reshape(-1, a.shape[2]); np.reshape(a, (1, a.size)); a[:, None].squeeze(1); a.copy()
    np.expand_dims(a, (0, -1)); np.flip(a); np.flip(a, 1); np.fliplr(a); np.rot90(a, 3, (1, 2))
    np.roll(a, 5); np.roll(a, (1, -2), (0, 2)); np.roll(a, a.shape[1] // 2, 1); np.tile(a, 2)
    np.tile(v, (2, 0, a.shape[0])); a.repeat(2); a.repeat(a.shape[0], 1); v.repeat(abs(i[0, :1]))
    a.repeat(np.arange(a.shape[1], like=a), 1); np.concatenate([a, a, m], 1); np.append(a, v)
    np.stack([a, m], -1); np.vstack([v, v]); np.hstack([a, a]); np.hstack([v, 1]); np.dstack([v, v])
    np.column_stack([v, v]); np.atleast_2d(v, a); np.atleast_3d(v); np.split(a, 2, 2)
    np.split(a, [1, -1], 1); np.array_split(a, 3, -1); np.hsplit(v, 2); np.broadcast_to(v, a.shape)
    np.broadcast_arrays(v, a[..., :1]); np.meshgrid(v, i); np.meshgrid(v, i, v, indexing="ij")
    np.pad(a, 1); np.pad(a, ((0, 1), (2, 0), (1, 1)), constant_values=((1, 0), (0, 1), (1, 1)))
    np.pad(v, (a.shape[0], 0)); np.pad(a, 5, "reflect"); np.pad(a, (1, 7), "symmetric")
    np.pad(a, (6, 0), "wrap"); np.pad(a, 1, "edge"); np.pad(a, 1, "reflect"); np.pad(a, 1, "wrap")
    np.zeros_like(a); np.ones_like(a, "i2")
    np.full_like(a, 1.5); np.zeros_like(a, shape=(a.shape[1], 2)); np.ones(a.shape, like=a)
    np.full((2, a.shape[2]), v, like=a); np.arange(a.shape[1], like=a); np.tril(a); np.triu(a, 1)
    np.arange(a.size, 1, -3, like=a); np.arange(0.5, a.size, 0.7, like=a); np.tril(v, -1)
    np.eye(a.shape[1], 5, 1, like=a); np.identity(2, bool, like=a); np.diag(v, -1); np.diag(a[0], 1)
    a.diagonal(-1, 2, 1); np.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 2))
    a[i]; a[:, i]; a[i, i]; a[i, :, i[0]]; a[0, :, i]; a[..., i, 1]; a[None, i, None, [0]]
    a[:, i, ..., i]; a[[]]; a[m]; a[m[..., 0]]; a[1:, m[0]]; a[m[..., 0], -1]; a[True]; a[:, False]
    a[True, []]; np.broadcast_to(v[:1], 0)
    a[[1, 0], 1:, [3, 3]]; a[a.shape[0] - 1]; a[:, : a.shape[1] // 2]; a[m].shape[0] + 1
    a.take(i); a.take(i, 1); a.take(i * 9, 2, mode="wrap"); a.take(i * 9, mode="clip"); a.take(1, 0)
    np.take_along_axis(a, i[None, :1], 2); np.take_along_axis(a, m.astype(int), 0); a.nonzero()
    np.where(m); np.argwhere(a); np.flatnonzero(a); np.compress([True, False, True], a, 1)
    np.extract(m, a); np.delete(a, 1, 1); np.delete(a, i, 2); np.unravel_index(m.argmax(), m.shape)
    a.size; np.shape(a); a.shape[0] / 2; a.shape[1] ** 2 - 1; v * a.shape[0]; v < a.shape[1] - 9
    v * (a.shape[1] / 4); ~ v / np.sqrt(a.shape[2]); np.maximum(a.shape[0], 3); v + v.size % 3
""")
ORDERINGS = lines("""
    + np.sort(a); + np.sort(a, None); a.argsort(1, kind="stable"); np.lexsort((v, v > 0))
    np.searchsorted(np.sort(v), a, "right"); v.searchsorted(a, sorter=v.argsort()); np.isin(a, v)
    np.digitize(a, [0, 1, 5]); np.digitize(a, [5, 1, 0], True); + np.unique(a); + np.union1d(a, v)
    + np.unique(a, True, True, True); + np.unique(m, return_counts=True, axis=1)
    np.bincount(abs(i[0]), minlength=4); + np.bincount(abs(i[0]), i[1] * 0.5)
""")
STATISTICS = lines("""
    + np.median(a); + np.median(a, (0, 2), keepdims=True); + np.quantile(a, 0.3, 1)
    + np.percentile(a, [10, 50], (0, 1), keepdims=True); + np.quantile(a, 0.5, 2, method="nearest")
    + np.interp(a, [-1, 0, 2], [3, 1, 2]); + np.interp(a, [0, 1], v[:2], left=9)
    np.histogram(a, [-2, 0, 1, 3])
""")
SPECTRA = [
    f"+ {x}"
    for x in lines("""
        abs(np.fft.rfft(a)); np.fft.fft(a, 7, 1).imag; np.fft.ifft(a, norm="ortho").real
        np.fft.irfft(np.fft.rfft(a, axis=1) * np.fft.rfft(v[:3])[:, None].conj(), a.shape[1], 1)
        abs(np.fft.fftshift(np.fft.fft2(a)) / (2 + 1j) + v); np.angle(np.fft.fft(v) + 9)
        np.fft.irfftn(np.fft.rfftn(a, norm="forward"), (2, 5), (0, 2)); np.fft.ifftshift(a, 1)
        np.real(v * np.fft.fft(a).mean(0) / (np.fft.fft(v) + 9)); np.fft.irfft(a)
    """)
]


def operands(dtype, shape, draw):
    rng = np.random.default_rng(0)
    return {
        "a": draw(rng, dtype, shape),
        "v": draw(rng, dtype, shape[-1:]),
        "m": rng.random(shape) < 0.6,
        "i": np.int32([[1, -1, 0], [0, 1, -2]]),
    }


def moderate(rng, dtype, shape):
    """No sum of them overflows, or loses all its digits."""
    return (rng.uniform(0 if np.dtype(dtype).kind == "u" else -2, 2, shape) * 1.4).astype(dtype)


def pairs(dtype):
    rng = np.random.default_rng(0)
    small = np.array([-7, -1, 0.5, 3, 8, 31, 64, 100]).astype("f8" if dtype[0] == "f" else "i8")
    b = np.concatenate([edges(dtype), small.astype(dtype), anything(rng, dtype, [30])])
    return {"a": b[:, None], "b": b}


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8"])
def test_element_by_element(dtype):
    assert faults(UFUNCS, pairs(dtype)) == []


@pytest.mark.parametrize(
    ("expressions", "dtype", "shape", "draw", "symbolic"),
    [
        (REDUCTIONS + ORDERINGS, "f4", (2, 3, 4), anything, False),
        (REDUCTIONS + INTEGER_SUMS, "u8", (2, 3, 4), anything, False),
        (SUMS, "f4", (0, 3, 4), moderate, True),
        (SUMS + STATISTICS + SPECTRA, "f8", (2, 3, 4), moderate, False),
        (MOVES, "f2", (2, 3, 4), anything, True),
        (MOVES, "i2", (2, 0, 4), anything, False),
    ],
)
def test_along_axes(expressions, dtype, shape, draw, symbolic):
    assert faults(expressions, operands(dtype, shape, draw), symbolic=symbolic) == []


def test_in_a_session():
    expressions = [*ORDERINGS[::3], *SPECTRA[:2], *SUMS[::9], "+ np.linalg.pinv(a[0])"]
    assert faults(expressions, operands("f4", (2, 3, 4), moderate), routes=["direct"]) == []
