import numpy as np

from tests.support.pytorch import assert_exports, torch

F = torch.nn.functional
EDGES = np.float32([0, -0.0, 1, -2.5, 0.1, 1e-9, -1e-20, 95, -200, 3e38, np.inf, -np.inf, np.nan])


def test_functions_keep_their_digits_over_the_whole_range():
    def function(x):
        y = x[:, None]
        pairs = torch.hypot, torch.fmax, torch.fmin, torch.atan2, torch.logaddexp, torch.xlogy
        singles = torch.log1p, torch.expm1, F.logsigmoid, torch.sign, torch.signbit, torch.isinf
        return [
            *(f(x, y) for f in pairs),
            *(f(x) for f in singles),
            1 / torch.copysign(x, y),
            torch.heaviside(x, y),
            torch.remainder(x, 3),
            torch.div(x, 0.1, rounding_mode="floor"),
            torch.logit(x, 0.01),
        ]

    assert_exports(function, EDGES, symbolic=True, also=[(EDGES[:3],)], atol=1e-37)


def test_neighbours_and_exponents_are_exact():
    bits = np.random.default_rng(0).integers(0, 2**32, 500, np.uint32)
    x = np.concatenate([EDGES, bits.view(np.float32), np.float32([1e-45, 2**-126, 2**-125, 4])])

    def function(x):
        ends = (torch.full_like(x, end) for end in (0, np.inf, -np.inf))
        return [*(torch.nextafter(x, end) for end in ends), *torch.frexp(x)]

    assert_exports(function, x, rtol=0, atol=0)


def test_large_integers_divide_exactly():
    def function(a, b):
        return [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")] + [a % b]

    assert_exports(function, np.array([2**60 + 1, -(2**40) - 3, 7]), np.array([3, 5, -2]))


def test_a_tiny_constant_is_not_taken_for_zero():
    assert_exports(lambda x: (1 / (x + 1e-8), x * 1.000005 - x), np.float32([0, 1e6]))


def test_numbers_beside_doubles_keep_their_digits():
    def function(x):
        fills = torch.full_like(x, 1e300), x.masked_fill(x > 1, 0.1)
        return [x * 0.1, 0.3 - x, x.clamp(0.3, 0.7), x.add(x, alpha=0.1), x.log2(), *fills]

    assert_exports(function, np.array([0.2, 1.7]), rtol=1e-15, atol=0)


def test_float16_keeps_its_type_and_numbers_keep_their_range():
    def function(x):
        scaled = x * 1e5, x * 1e3 * 1e-8, x / 1e5, x * torch.tensor(1e5)
        return *scaled, x + 0.1, x.sum(1), x.cumsum(1), x.var(1), x.amax(1)

    assert_exports(
        function, torch.linspace(0.1, 0.5, 12).reshape(3, 4).half(), rtol=1e-3, atol=1e-7
    )
