"""How far an output is from the recorded one."""

import numpy as np

from onnx_ferry.cli.pairing import error_of
from onnx_ferry.cli.tensors import cast_exactly
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType


def compare(got: Array, recorded: Array, tolerance: float, unsigned: bool) -> tuple[bool, str]:
    """Whether they match, and the error.

    Floats may be off by `tolerance` times the largest finite recorded magnitude.
    """
    wrong_type = False, f"recorded as {TensorType(recorded.dtype, recorded.shape)}"
    if got.shape != recorded.shape or (got.dtype in FLOATS) != (recorded.dtype in FLOATS):
        return wrong_type
    if got.dtype not in FLOATS:
        try:
            differing = np.count_nonzero(got != cast_exactly(recorded, got.dtype, unsigned))
        except FerryError:
            return wrong_type
        return not differing, f"{differing} of {got.size} differ" if differing else "0"

    error = error_of(got, recorded)
    return error <= tolerance, f"{error:.2g}"
