import numpy as np

from tests.support.pytorch import assert_exports, torch


def test_nans_and_infinities_reach_the_result_from_any_place():
    def function(x):
        extremes = x.amax(1), x.min(), *x.max(1), *x.min(0, True), x.argmax(keepdim=True)
        return [*extremes, x.logsumexp(1), torch.linalg.vector_norm(x, np.inf, 1)]

    x = np.arange(54, dtype=np.float32).reshape(6, 9)
    x[0, 0] = x[1, 4] = x[2, 8] = np.nan
    x[3], x[4, 2] = -np.inf, np.inf
    assert_exports(function, x)


def test_nothing_has_no_mean_and_a_scalar_is_its_own():
    def function(x, s):
        of_rows = x.mean(0), x.var(0), x.sum(-2), x.prod(0), x.all(0), x.any(0), x[x > 9].mean()
        return [*of_rows, s.amax(), s.prod(0), s.all(-1), *s.max(0), s.cumsum(0), s.norm(3)]

    x, s = torch.linspace(-1, 2, 12).reshape(4, 3), torch.tensor(-2.0)
    assert_exports(function, x, s, symbolic=True, also=[(x[:0], s)])
