import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.pytorch import assert_exports, export, torch
from tests.support.running import open_session, run_session

linalg = torch.linalg


def operands(batch, n, k):
    """Regular matrices, and right-hand sides."""
    rng = np.random.default_rng(n)
    return rng.standard_normal((batch, n, n)), rng.standard_normal((batch, n, k))


def check(function):
    assert_exports(function, *operands(5, 4, 3), symbolic=True, also=[operands(2, 6, 2)])


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
def test_solving():
    def function(a, b):
        lu, pivots = linalg.lu_factor(a)
        return [
            linalg.solve(a, b[..., 0]),
            linalg.solve(a[0], b.mT, left=False),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
            *torch.triangular_solve(b, a[0], transpose=True),
            *torch.lu_unpack(*linalg.lu_factor(b)),
            linalg.lu_solve(lu, pivots, b),
            linalg.lu_solve(lu, pivots, b, adjoint=True),
            torch.logdet(a),
            linalg.matrix_exp(a * 3),
        ]

    check(function)


def test_factors():
    def function(a, b):
        lower, reflectors = linalg.cholesky(a @ a.mT), torch.geqrf(b)
        values, vectors = linalg.eigh(a)
        return [
            torch.cholesky_solve(b, lower),
            torch.cholesky_inverse(lower.mT, upper=True),
            *linalg.qr(b),
            linalg.householder_product(*reflectors),
            torch.ormqr(*reflectors, a, transpose=True),
            values,
            vectors.abs(),
            linalg.pinv(b, atol=1.0),
        ]

    check(function)


def test_least_squares():
    def function(a, b):
        return [*linalg.lstsq(b, a, driver="gelsd")]

    check(function)


def test_info_names_the_step_that_failed():
    def function(a):
        return linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.lu_factor_ex(a).info

    assert_exports(function, np.float32([np.eye(3), np.ones((3, 3)), np.diag([1, 1, -1])]))


def test_what_raises_in_pytorch_raises_in_the_model():
    def function(a, b, c):
        return torch.inverse(a), linalg.cholesky(b), linalg.lu_factor(c).pivots

    good = [np.eye(2), np.eye(2), np.eye(2)]
    model = export(function, *good)
    for route in ("portable", "direct"):
        session = open_session(model, route)
        for index, words in enumerate(["singular", "not positive definite", "singular"]):
            with pytest.raises(Exception, match=words):
                run_session(session, [*good[:index], np.ones((2, 2)), *good[index + 1 :]])


def test_general_eigenvalues_are_refused():
    with pytest.raises(ferry.FerryError, match="linalg_eig"):
        export(lambda a: linalg.eig(a).eigenvalues.abs(), np.eye(2))
