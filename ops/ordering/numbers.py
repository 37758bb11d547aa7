"""The element types that this family's kernels take, and bringing the others to them."""

from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.building.eager import cast
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType
from onnx_ferry.ops.base import SIGNED, UNSIGNED, WIDE_FLOATS

NUMBERS: Final = (*SIGNED, *UNSIGNED, *WIDE_FLOATS)
POSITIONS: Final = (np.dtype(np.int64),)


def holder(dtype: DType) -> DType:
    """The one of `NUMBERS` that holds a bool or a 16-bit float."""
    if dtype in FLOATS[:2]:
        return np.dtype(np.float32)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def widened(x: Any) -> Any:
    return cast(x, holder(x.dtype))
