import numpy as np
import pytest

from onnx_ferry import FerryError
from tests.support.pytorch import assert_exports, export, torch


def _operands(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 4)).astype(np.float32)
    source = rng.normal(size=(rows + 3, 6)).astype(np.float32)
    source[0, 0], source[1, 1] = np.nan, -np.inf
    return x, rng.integers(0, rows, (rows + 2, 3)), source


def test_scatters_reduce_with_and_without_the_target():
    def function(x, index, source):
        return [
            x.scatter_reduce(0, index, source, reduce, include_self=include)
            for reduce in ("sum", "prod", "mean", "amax", "amin")
            for include in (True, False)
        ]

    assert_exports(function, *_operands(5), symbolic=True, also=[_operands(8)])


def test_masks_and_indices_mix_as_in_pytorch():
    def function(x, index, source):
        y, z, mask = x.clone(), x.clone(), x[:, 0] > 0
        y[mask, 1:3] = source[2, :2]
        z[:, index[0, :1] % 4] = 7
        z[1:] = source[3, :4]
        reads = x[mask, index[0, :1] % 4], x.masked_select(x > 0), source.diagonal(1), x.take(index)
        return [y, z, *reads, x.repeat_interleave(index[2:, 0], 0), x.T.as_strided((2, 2), (1, 3))]

    assert_exports(function, *_operands(5))


def test_strides_into_a_larger_tensor_are_refused():
    with pytest.raises(FerryError, match=r"as_strided.*strides"):
        export(lambda x: x[:, :2].as_strided((2, 2), (1, 2)), torch.ones(3, 4))
