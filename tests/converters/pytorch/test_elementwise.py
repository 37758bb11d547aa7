import numpy as np

from tests.support.pytorch import assert_exports, torch

EDGES = np.array([0.0, -0.0, 1, -2.5, 1e-40, 3e38, -3e38, np.inf, -np.inf], np.float32)


def test_copysign():
    def function(x, y):
        return 1 / torch.copysign(x[:, None], y), torch.copysign(x, -2)

    assert_exports(
        function, EDGES, EDGES[::-1].copy(), symbolic=True, also=[(EDGES[:3], EDGES[:2])]
    )
