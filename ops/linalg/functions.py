"""NumPy's linear algebra, on arrays and on graph values. Axes before the last two are a batch."""

from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import Tensor, cast, tensors, xp
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import WIDE_FLOATS
from onnx_ferry.ops.linalg.base import differ, sides, square_side
from onnx_ferry.ops.linalg.cholesky import Cholesky
from onnx_ferry.ops.linalg.eigh import Eigh
from onnx_ferry.ops.linalg.qr import Qr
from onnx_ferry.ops.linalg.slogdet import Slogdet
from onnx_ferry.ops.linalg.solve import Solve
from onnx_ferry.ops.linalg.svd import Svd

Triangle: TypeAlias = Literal["L", "U"]

_EPSILON: Final = 2.0**-52
_UNSET: Final = np.float64(1e-15)
"""`pinv` tells this from `rtol=None`, as NumPy's does."""


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def solve(a: Operand, b: Operand) -> Tensor:
    """The `x` for which `a @ x` is `b`: a vector, or matrices. A singular `a` is an error."""
    return _solved(Solve(), *floats(a, b))


def solve_triangular(
    a: Operand,
    b: Operand,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """`solve` for one triangle of `a`, or with `trans` for its transpose, as SciPy's."""
    a, b = floats(a, b)
    if _chosen("trans", trans, (0, 1, 2, "N", "T", "C")) not in (0, "N"):
        a, lower = a.mT, not lower
    form = ("unit_" if unit_diagonal else "") + ("lower" if lower else "upper")
    return _solved(Solve(form=form), a, b)


def inv(a: Operand) -> Tensor:
    """The inverse. A singular matrix is an error."""
    (a,) = floats(a)
    return Solve()(a, identity(a))[0]


def cholesky(a: Operand, /, *, upper: bool = False) -> Tensor:
    """The triangular factor, from that triangle of `a`, which must be positive definite."""
    return Cholesky(upper=int(bool(upper)))(*floats(a))[0]


def slogdet(a: Operand) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*(x[()] for x in Slogdet(output_count=2)(*floats(a))))


def det(a: Operand) -> Tensor:
    (a,) = floats(a)
    sign, logarithm = slogdet(widened(a))
    with np.errstate(over="ignore"):
        return cast(sign * np.exp(logarithm), a.dtype)


def qr(a: Operand, mode: Literal["reduced", "complete", "r", "raw"] = "reduced") -> Tensor:
    """`Q` and `R`; only `R` for "r"; or for "raw", LAPACK's reflectors and their factors."""
    if _chosen("mode", mode, ("reduced", "complete", "r", "raw")) == "r":
        return Qr()(*floats(a))[0]
    r, q = Qr(mode=mode, output_count=2)(*floats(a))
    return (r.mT, q) if mode == "raw" else QRResult(q, r)


def eigh(a: Operand, UPLO: Triangle = "L") -> EighResult:  # noqa: N803
    """A symmetric matrix's ascending eigenvalues, and its eigenvectors as columns."""
    return EighResult(*Eigh(upper=_is_upper(UPLO), output_count=2)(*floats(a)))


def eigvalsh(a: Operand, UPLO: Triangle = "L") -> Tensor:  # noqa: N803
    return Eigh(upper=_is_upper(UPLO))(*floats(a))[0]


def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Tensor:
    """`U`, descending `S` and `Vh`, or only `S`. If `hermitian`, it reads the lower triangle."""
    (a,) = floats(a)
    if hermitian:
        square_side(TensorType(a.dtype, a.shape))
        a = xp.where(xp.tri(xp.size(a, -1), dtype=bool, like=a), a, a.mT)
    if not compute_uv:
        return Svd()(a)[0]
    s, u, vh = Svd(full=int(bool(full_matrices)), output_count=3)(a)
    return SVDResult(u, s, vh)


def svdvals(x: Operand, /) -> Tensor:
    return svd(x, compute_uv=False)


def pinv(
    a: Operand,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = _UNSET,
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    if rcond is not None and rtol is not _UNSET:
        raise FerryError("rtol and rcond can't both be set")
    (a,) = floats(a)
    u, s, vh = svd(widened(a), full_matrices=False, hermitian=hermitian)
    is_kept = s > _relative_cutoff(a, s, rtol if rcond is None else rcond)
    return cast(vh.mT @ divided(u.mT, s, is_kept), a.dtype)


def matrix_rank(
    A: Operand,  # noqa: N803
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
) -> Tensor:
    """The number of singular values above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise FerryError("tol and rtol can't both be set")
    (given,) = tensors(A)
    (a,) = floats(given[(None,) * max(2 - given.ndim, 0)])
    s = svd(widened(a), compute_uv=False, hermitian=hermitian)
    cutoff = _relative_cutoff(a, s, rtol) if tol is None else _as_column(tol)
    return (s > cutoff).sum(-1)


def lstsq(a: Operand, b: Operand, rcond: float | Value | None = None) -> tuple[Tensor, ...]:
    """The shortest `x` that brings `a @ x` nearest to `b`, the squared residuals, the rank and `S`.

    The residuals are empty unless every matrix has full rank, and more rows than columns.
    """
    a, b = floats(a, b)
    if not b.ndim:
        raise FerryError("b must be a vector or matrices, got a scalar")
    rows = b.shape[-min(b.ndim, 2)]
    if differ(a.shape[-2], rows):
        raise FerryError(f"a has {a.shape[-2]} rows, and b has {rows}")
    wide, columns = widened(a), widened(b[:, None] if b.ndim == 1 else b)
    u, s, vh = svd(wide, full_matrices=False)
    if not (rcond is None or isinstance(rcond, Value) or 0 < rcond < 1):  # As LAPACK takes it.
        rcond = _EPSILON / 2
    is_kept = s > _relative_cutoff(wide, s, rcond)
    x = vh.mT @ divided(u.mT @ columns, s, is_kept)
    errors, rank = columns - wide @ x, is_kept.sum(-1, np.int32)
    has_residuals = is_kept.all() & (xp.size(a, -2) > xp.size(a, -1))
    residuals = (errors * errors).sum(-2)[..., : xp.where(has_residuals, xp.size(columns, -1), 0)]
    x = x[..., 0] if b.ndim == 1 else x
    return cast(x, a.dtype), cast(residuals, a.dtype), rank, cast(s, a.dtype)


def divided(rows: Tensor, s: Tensor, is_kept: Tensor) -> Tensor:
    """Each row over its singular value, or times zero where that is not kept."""
    return rows / xp.where(is_kept, s, np.inf)[..., None]


def default_rtol(a: Tensor) -> Tensor:
    """The share of the largest singular value that rounding `a` might have given to any."""
    return widened(xp.maximum(xp.size(a, -2), xp.size(a, -1))) * float(np.finfo(a.dtype).eps)


def floats(*operands: Operand) -> list[Tensor]:
    """Matrices, and any others, in one type: as in NumPy, float32 if all are, else float64."""
    given = tensors(*operands)
    for x in given:
        if x.dtype.kind not in "biu" and x.dtype not in WIDE_FLOATS:
            raise FerryError(f"linear algebra takes float32, float64 or integers, got {x.dtype}")
    sides(TensorType(given[0].dtype, given[0].shape))
    is_narrow = all(x.dtype == np.float32 for x in given)
    return [cast(x, np.dtype(np.float32 if is_narrow else np.float64)) for x in given]


def widened(x: Tensor) -> Tensor:
    return cast(x, np.dtype(np.float64))


def identity(a: Tensor) -> Tensor:
    """One matrix, with as many rows as those of `a`."""
    return xp.eye(xp.size(a, -2), dtype=a.dtype, like=a)


def _solved(operator: Solve, a: Tensor, b: Tensor) -> Tensor:
    return operator(a, b[:, None])[0][..., 0] if b.ndim == 1 else operator(a, b)[0]


def _relative_cutoff(a: Tensor, s: Tensor, share: Operand | None) -> Tensor:
    return s[..., :1] * _as_column(default_rtol(a) if share is None else share)


def _as_column(numbers: Operand) -> Tensor:
    return widened(*tensors(numbers))[..., None]


def _is_upper(triangle: str) -> int:
    return int(_chosen("UPLO", triangle, ("L", "U", "l", "u")) in ("U", "u"))


def _chosen(name: str, value: object, choices: tuple[object, ...]) -> object:
    if value not in choices:
        raise FerryError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value
