"""Large packed weights stay where they are, in a session: its model holds only their address.

As initializers they would be copied several times on their way, and could not exceed 2 GB.
"""

import zlib
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.compiler.context import holding

_LEAST_BYTES: Final = 1 << 14
_Lent: TypeAlias = dict[int, list[Array]]
"""By the checksum of their last rows."""
_lent: ContextVar[_Lent] = ContextVar("lent")


def lending() -> AbstractContextManager[_Lent]:
    """The arrays that are lent meanwhile. They must outlive whatever runs the model."""
    return holding(_lent, {})


def lent_if_possible(matrix: Array) -> Array:
    """A matrix of bytes, or else a vector of its address and the length of its rows."""
    if (lent := _lent.get(None)) is None or matrix.nbytes < _LEAST_BYTES:
        return matrix
    alike = lent.setdefault(zlib.crc32(matrix[-1].data), [])  # Layers may share their weights.
    if (kept := next((x for x in alike if np.array_equal(x, matrix)), None)) is None:
        alike.append(kept := matrix)
    return np.array([kept.ctypes.data, matrix.shape[1]], np.int64)
