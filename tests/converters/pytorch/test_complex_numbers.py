from tests.support.pytorch import assert_exports, torch


def test_arithmetic_and_movement():
    def function(z, x):
        padded = torch.zeros(z.shape[0], 6, dtype=z.dtype)
        padded[:, :4] = z
        reals = z.abs(), z.angle(), z.conj().imag
        results = z.conj() * x, 2 - z, x / z, torch.exp(1j * x), z**2, z.log(), z @ z.mH
        return [*reals, *results, padded, z[:, [2, 0]], torch.where(x > 0, z, 0), x.cdouble()]

    torch.manual_seed(0)
    z, x = torch.randn(5, 4, dtype=torch.complex64), torch.randn(5, 4)
    assert_exports(function, z[:3].clone(), x[:3].clone(), symbolic=True, also=[(z, x)], atol=1e-5)
