import numpy as np
import pytest

from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support.tosa_files import Const, check, evaluate, floats, one, shape

each_type = pytest.mark.parametrize(
    "dtype", [np.bool_, np.int8, np.int16, np.int32, np.float16, BFLOAT16, np.float32]
)


@each_type
def test_layout(dtype):
    x = floats(dtype, 2, 3, 4)
    check("IDENTITY", x, out=x)
    check("RESHAPE", x, shape(4, 6), out=x.reshape(4, 6))
    check("RESHAPE", x[:1, :1, :1], shape(), out=x[0, 0, 0, ...])
    check("REVERSE", x, out=x[:, ::-1], axis=1)
    check("TRANSPOSE", x, out=x.transpose(2, 0, 1), perms=[2, 0, 1])
    check("SLICE", x, shape(1, 0, 2), shape(1, 3, 2), out=x[1:, :, 2:])
    check("TILE", x, shape(1, 2, 3), out=np.tile(x, (1, 2, 3)))
    check("CONCAT", x, Const(x[:, :1]), x, out=np.concatenate([x, x[:, :1], x], 1), axis=1)
    padded = np.pad(x, [(0, 1), (2, 0), (0, 0)], constant_values=3)
    check("PAD", x, shape(0, 1, 2, 0, 0, 0), one(3, dtype), out=padded)


@each_type
def test_gather_and_scatter(dtype):
    values, rows = floats(dtype, 2, 4, 3), floats(dtype, 2, 2, 3, seed=1)
    indices, batches = np.int32([[3, 0], [1, 2]]), np.arange(2)[:, None]
    check("GATHER", values, indices, out=values[batches, indices])
    want = values.copy()
    want[batches, indices] = rows
    check("SCATTER", values, indices, rows, out=want)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_is_an_error(index):
    values, indices, row = (
        floats(np.float32, 1, 4, 3),
        np.int32([[index]]),
        floats(np.float32, 1, 1, 3),
    )
    with pytest.raises(Exception, match="out of range"):
        evaluate("GATHER", values, indices, out=row)
    with pytest.raises(Exception, match="out of range"):
        evaluate("SCATTER", values, indices, row, out=values)
