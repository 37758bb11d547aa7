"""Linear algebra. Norms, ranks, powers and the like decompose into these.

PyTorch checks a factorisation's `info` in an operator without results, which is dropped. So a
function that raises has a rule of its own beside that of its `_ex` twin.
"""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common.operands import required
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size, everywhere
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.linalg import bodies, functions
from onnx_ferry.ops.linalg.cholesky import Cholesky
from onnx_ferry.ops.linalg.functions import identity, widened
from onnx_ferry.ops.linalg.lu import Lu
from onnx_ferry.ops.linalg.qr import Qr
from onnx_ferry.ops.linalg.solve import Solve

RULES = RuleTable()

_PADE: Final = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_PADE_REACH: Final = 5.37
"""Up to this 1-norm, that approximant of the exponential is right to float64 (Higham, 2005)."""


@RULES.add("linalg_inv")
def inv(a: Value) -> Value:
    return inv_ex(a, check_errors=True)[0]


@RULES.add("linalg_inv_ex")
def inv_ex(a: Value, *, check_errors: bool) -> Sequence[Value]:
    return Solve(check=int(check_errors))(a, identity(a))[0], lu_factor_ex(a)[2]


@RULES.add("linalg_solve")
def solve(context: Context, a: Value, b: Value, *, left: bool) -> Value:
    return solve_ex(context, a, b, left=left, check_errors=True)[0]


@RULES.add("linalg_solve_ex")
def solve_ex(
    context: Context, a: Value, b: Value, *, left: bool, check_errors: bool
) -> Sequence[Value]:
    are_vectors = _are_vectors(context, a)
    columns = b[..., None] if are_vectors else _flipped(b, not left)
    (x,) = Solve(check=int(check_errors))(_flipped(a, not left), columns)
    return x[..., 0] if are_vectors else _flipped(x, not left), lu_factor_ex(a)[2]


@RULES.add("linalg_solve_triangular")
def solve_triangular(a: Value, b: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    x = _substituted(a, _flipped(b, not left), upper, transpose=not left, unit=unitriangular)
    return _flipped(x, not left)


@RULES.add("triangular_solve")
def triangular_solve(
    b: Value, a: Value, *, upper: bool, transpose: bool, unitriangular: bool
) -> Sequence[Value]:
    x, op = _substituted(a, b, upper, transpose=transpose, unit=unitriangular), a.builder.op
    return x, op.Expand(a, a.builder.vector(op.Shape(x, end=-2), 1, 1))


@RULES.add("cholesky", "linalg_cholesky")
def cholesky(a: Value, *, upper: bool) -> Value:
    return cholesky_ex(a, upper=upper, check_errors=True)[0]


@RULES.add("linalg_cholesky_ex")
def cholesky_ex(a: Value, *, upper: bool, check_errors: bool) -> Sequence[Value]:
    (factor,) = Cholesky(upper=int(upper), check=int(check_errors))(a)
    return factor, _info(~(_diagonal(factor) > 0))


@RULES.add("cholesky_solve")
def cholesky_solve(b: Value, factor: Value, *, upper: bool) -> Value:
    halfway = _substituted(factor, b, upper, transpose=upper)
    return _substituted(factor, halfway, upper, transpose=not upper)


@RULES.add("cholesky_inverse")
def cholesky_inverse(factor: Value, *, upper: bool) -> Value:
    (inverse,) = Solve(form="upper" if upper else "lower")(factor, identity(factor))
    return _flipped(inverse, not upper) @ _flipped(inverse, upper)


@RULES.add("linalg_lu_factor")
def lu_factor(a: Value, *, pivot: bool) -> Sequence[Value]:
    return lu_factor_ex(a, pivot=pivot, check_errors=True)[:2]


@RULES.add("linalg_lu_factor_ex")
def lu_factor_ex(a: Value, *, pivot: bool = True, check_errors: bool = False) -> Sequence[Value]:
    if not pivot:
        raise FerryError("LU without pivoting is not supported")
    lu, pivots = Lu(output_count=2)(a)
    info = _info(_diagonal(lu) == 0)
    return [required(x, [info == 0] * check_errors, Solve.failure) for x in (lu, pivots + 1, info)]


@RULES.add("linalg_lu")
def lu(a: Value, *, pivot: bool) -> Sequence[Value]:
    return lu_unpack(*lu_factor_ex(a, pivot=pivot)[:2], unpack_data=True, unpack_pivots=True)


@RULES.add("lu_unpack")
def lu_unpack(lu: Value, pivots: Value, *, unpack_data: bool, unpack_pivots: bool) -> list[Value]:
    op, (rows, columns), k = lu.builder.op, bodies.grid(lu), bodies.shorter_side(lu)
    lower = op.Where(rows > columns, lu, (rows == columns).astype(lu.dtype))
    factors = [lower[..., :k], bodies.upper(lu)[..., :k, :]] if unpack_data else [_nothing(lu)] * 2
    return [_permutation(lu, pivots) if unpack_pivots else _nothing(lu), *factors]


@RULES.add("linalg_lu_solve")
def lu_solve(lu: Value, pivots: Value, b: Value, *, left: bool, adjoint: bool) -> Value:
    p, x = _permutation(lu, pivots), _flipped(b, not left)
    if adjoint == left:
        x = _substituted(lu, x, upper=True, transpose=True)
        x = p @ _substituted(lu, x, upper=False, transpose=True, unit=True)
    else:
        x = _substituted(lu, p.mT @ x, upper=False, unit=True)
        x = _substituted(lu, x, upper=True)
    return _flipped(x, not left)


RULES.add_all({"det linalg_det _linalg_det": functions.det, "_linalg_slogdet": functions.slogdet})


@RULES.add("logdet")
def logdet(a: Value) -> Value:
    sign, logarithm = functions.slogdet(a)
    return a.builder.op.Where(sign < 0, np.nan, logarithm)


@RULES.add("linalg_qr")
def qr(a: Value, *, mode: str) -> Sequence[Value]:
    if mode == "r":
        return _nothing(a), *Qr()(a)
    return Qr(mode=mode, output_count=2)(a)[::-1]


@RULES.add("geqrf")
def geqrf(a: Value) -> Sequence[Value]:
    return Qr(mode="raw", output_count=2)(a)


@RULES.add("linalg_householder_product")
def householder_product(reflectors: Value, taus: Value, width: Value | None = None) -> Value:
    batch = bodies.Batch(reflectors)
    parts = batch.flat(reflectors), batch.flat(taus[..., None, :])
    return batch.restored(
        bodies.orthogonal_factor(*parts, batch.columns if width is None else width)
    )


@RULES.add("ormqr")
def ormqr(reflectors: Value, taus: Value, other: Value, *, left: bool, transpose: bool) -> Value:
    q = _flipped(householder_product(reflectors, taus, axis_size(reflectors, -2)), transpose)
    return q @ other if left else other @ q


@RULES.add("_linalg_eigh")
def eigh(a: Value, *, UPLO: functions.Triangle, compute_v: bool) -> Sequence[Value]:  # noqa: N803
    return functions.eigh(a, UPLO) if compute_v else (functions.eigvalsh(a, UPLO), _nothing(a))


@RULES.add("_linalg_svd", "prims.svd")
def svd(a: Value, *, full_matrices: bool, compute_uv: bool = True) -> Sequence[Value]:
    if compute_uv:
        return [*functions.svd(a, full_matrices)]
    return _nothing(a), functions.svdvals(a), _nothing(a)


@RULES.add("linalg_pinv.atol_rtol_tensor")
def pinv(
    a: Value, atol: Value | None = None, rtol: Value | None = None, *, hermitian: bool
) -> Value:
    op = a.builder.op
    u, s, vh = functions.svd(widened(a), full_matrices=False, hermitian=hermitian)
    least = a.builder.constant(np.float64(0)) if atol is None else widened(atol)
    if rtol is None:
        rtol = op.Where(least > 0, 0, functions.default_rtol(a))
    is_kept = (s > least[..., None]) & (s > widened(rtol)[..., None] * s[..., :1])
    inverse: Value = vh.mT @ functions.divided(u.mT, s, is_kept)
    return inverse


@RULES.add("linalg_lstsq")
def lstsq(
    context: Context, a: Value, b: Value, *, rcond: float | None, driver: str | None
) -> Sequence[Value]:
    """Every driver gets the shortest solution. "gels" takes the rank to be full."""
    are_vectors = _are_vectors(context, a)
    columns = b[..., None] if are_vectors else b
    cutoff = functions.default_rtol(a) if rcond is None else rcond
    cutoff = a.builder.constant(np.float64(0)) if driver == "gels" else cutoff
    x, residuals, *others = functions.lstsq(a, columns, cutoff)
    has_residuals = axis_size(residuals, -1) == axis_size(columns, -1)
    residuals = required(residuals, [has_residuals], "residuals need tall matrices of full rank")
    return [
        _nothing(y) if index and context.declared_output(index).shape == (0,) else y
        for index, y in enumerate([x[..., 0] if are_vectors else x, residuals, *others])
    ]


@RULES.add("linalg_matrix_exp")
def matrix_exp(a: Value) -> Value:
    """Halved until Padé's approximant holds, and then squared as often."""
    builder, op, x = a.builder, a.builder.op, widened(a)
    norm = op.ReduceMax(op.ReduceSum(abs(x), [a.ndim - 2]), [a.ndim - 1])
    is_large = (norm > _PADE_REACH) & (norm < np.inf)
    halvings = op.Where(is_large, op.Ceil(op.Log(norm / _PADE_REACH) / math.log(2)), 0)
    x *= op.Pow(np.float64(2), -halvings)
    powers = [identity(x), x @ x]
    while len(powers) < len(_PADE) // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (op.Sum(*map(op.Mul, powers, _PADE[start::2])) for start in (0, 1))
    odd = x @ odd

    def square(_: Value, y: Value, left: Value) -> list[Value]:
        return [op.Where(left > 0, y @ y, y), left - 1]

    start = [*Solve(check=0)(even - odd, even + odd), halvings]
    return loop(builder, square, start, None, lambda _, left: ~everywhere(left <= 0))[0]


def _are_vectors(context: Context, a: Value) -> bool:
    """Whether PyTorch took the right-hand sides for vectors, which it tells by their shape."""
    return len(context.declared_output().shape or ()) < a.ndim


def _flipped(a: Value, condition: bool) -> Value:
    return a.mT if condition else a


def _substituted(
    a: Value, b: Value, upper: bool, *, transpose: bool = False, unit: bool = False
) -> Value:
    form = "unit_" * unit + ("upper" if upper != transpose else "lower")
    x: Value = Solve(form=form, check=0)(_flipped(a, transpose), b)[0]
    return x


def _diagonal(a: Value) -> Value:
    batch = bodies.Batch(a)
    return batch.restored(bodies.diagonal(batch.flat(a))[:, 0])


def _info(failed: Value) -> Value:
    """LAPACK's: the first step that failed, counted from 1, or else 0."""
    passed = (failed.cumsum(-1, np.int32) == 0).sum(-1, np.int32)
    return failed.builder.op.Where(failed.any(-1), passed + 1, 0)


def _permutation(lu: Value, pivots: Value) -> Value:
    """The matrices that undo LAPACK's swaps, whose rows count from 1."""
    builder, op, m = lu.builder, lu.builder.op, axis_size(lu, -2)
    rows, places = op.Range(0, m, 1), pivots.astype(np.int64) - 1
    places = required(places, [(places >= 0) & (places < m)], "a pivot is out of range")

    def swap(k: Value, order: Value) -> Value:
        other = places[..., k, None]
        swapped = op.Where(rows == k, other, op.Where(rows == other, k, rows))
        return op.GatherElements(order, swapped, axis=-1)

    start = op.Expand(rows, builder.vector(op.Shape(pivots, end=-1), 1))
    (order,) = bodies.repeated(swap, axis_size(pivots, -1), start)
    return (rows[:, None] == order[..., None, :]).astype(lu.dtype)


def _nothing(like: Value) -> Value:
    """What PyTorch gives for a result that wasn't asked for."""
    return like.builder.constant(np.zeros(0, like.dtype))
