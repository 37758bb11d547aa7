"""What PyTorch's own samples lack: ties, NaN, numbers on an edge, and sizes that change."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.pytorch import assert_exports, export, torch


def tied(rows, columns, nans=True):
    rng = np.random.default_rng(rows)
    x = rng.integers(-4, 5, (rows, columns)).astype(np.float32) / 2
    x[::2][rng.random(x[::2].shape) < 0.2 * nans] = np.nan
    return x


def test_ranking():
    def function(x):
        numbers, q = x.nan_to_num(), torch.tensor([0, 0.3, 1])
        return [
            *(x.sort(stable=True, descending=True), x.topk(2).values, x.kthvalue(2).values),
            *(x.median(1), x.nanmedian(1).values, x.nanmedian(), numbers.mode(1).values),
            *(x.quantile(q, 1), x.nanquantile(0.4, 0, True, interpolation="midpoint")),
            *(x.cummax(1), x.cummin(0), x.cumprod(1), (x * 900).logcumsumexp(1)),
            torch.searchsorted(numbers.sort().values, numbers, right=True),
            torch.bucketize(numbers, torch.tensor([-1, 0, 1]), out_int32=True),
        ]

    assert_exports(function, tied(5, 8), symbolic=True, also=[(tied(4, 61),)])


def test_counting():
    def function(x, ids):
        return [
            *(x.histc(30), x.histc(20, -1, 1), torch.pdist(x[:, None] * x[:2], 1)),
            *(ids.bincount(x, 3), ids.unique(return_counts=True)),
            ids.unique_consecutive(return_inverse=True, return_counts=True),
            x.index_reduce(0, ids, x * 2, "mean", include_self=False),
        ]

    rng = np.random.default_rng(0)
    cases = [(np.float32(rng.integers(-15, 16, n) / 10), rng.integers(0, 5, n)) for n in (9, 200)]
    assert_exports(function, *cases[0], symbolic=True, also=cases[1:], atol=1e-5)


def test_numbers_on_an_edge_fall_in_the_same_bins():
    def function(x):
        weighted = x.histogram(20, range=(-1, 1), weight=x + 2, density=True)
        return x.histogram(30), weighted, torch.histogramdd(x.reshape(-1, 2), [3, 15]).hist

    x = np.float32(np.random.default_rng(0).integers(-15, 16, 200) / 10)
    assert_exports(function, x, also=[(x * np.float32(0.7) + 1,), (x * 0,)])


def test_special_functions():
    special = torch.special

    def function(x, n):
        return [
            *(x.polygamma(2), special.zeta(n + 2, x), special.zeta(x, n + 0.5), x.mvlgamma(2)),
            *(x.erfc(), special.log_ndtr(x), special.spherical_bessel_j0(x), x.long().lgamma()),
            special.shifted_chebyshev_polynomial_v(x, n - 2),
            special.laguerre_polynomial_l(x[:, None], n + 0.5),
            special.hermite_polynomial_h(x, 3),
        ]

    x, n = np.array([-7.3, -2, -0.4, 0, 1e-9, 0.7, 1, 4.6, 25]), np.arange(9.0)
    assert_exports(function, x, n, symbolic=True, also=[(x[:4], n[5:])], rtol=1e-11, atol=0)


def test_bessel_functions_serve_float32_only():
    names = "airy_ai bessel_j1 bessel_y0 modified_bessel_k1 scaled_modified_bessel_k0".split()
    x = np.arange(-20, 20, 0.125, np.float32)
    assert_exports(lambda x: [getattr(torch.special, name)(x) for name in names], x, atol=5e-6)
    with pytest.raises(ferry.FerryError, match="not for float64"):
        export(torch.special.bessel_j0, np.float64(x))
