"""`numpy.linalg` on graph values. `ferry.linalg` has its arguments and results."""

import numpy as np

from onnx_ferry.graphs.numpy.operands import Table
from onnx_ferry.ops.linalg import functions

_NAMES = "cholesky det eigh eigvalsh inv lstsq matrix_rank pinv qr slogdet solve svd svdvals"

TABLE = Table({getattr(np.linalg, name): getattr(functions, name) for name in _NAMES.split()})
