"""What a standard node may say between a reader and a target, beyond ONNX's schemas.

Sources differ where ONNX leaves a result open, or where getting it right on onnxruntime has a
price. A rule then states what it needs as one more attribute, such as `op.MaxPool(x, ...,
nan="propagate")`, and only such nodes pay. No saved file holds these attributes.
"""

from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import BFLOAT16

SEMANTICS: Final = {
    # On Max, Min, Clip, MaxPool, ReduceMax, ReduceMin, ArgMax and ArgMin. A NaN beats every number
    # ("propagate"), loses to each ("ignore"), or wins only as the first element ("first").
    "nan": ("propagate", "ignore", "first"),
    # On Where: -0.0 stays -0.0.
    "zero": ("signed",),
    # On Sigmoid: a small result has all its digits.
    "tail": ("precise",),
    # On Conv: the padding takes no part, rather than being zeros, which an infinite weight spoils.
    "padding": ("skipped",),
    # On QuantizeLinear and DequantizeLinear: no integer kernel fused between them saturates.
    "products": ("exact",),
    # On a pool: an image smaller than the window gives nothing.
    "windows": ("whole",),
    # On ReduceSum and ReduceProd, an int32 result wraps. On ReduceMean, no partial sum overflows.
    "overflow": ("wrap", "avoid"),
}

EXTRA_TYPES: Final = (BFLOAT16, np.dtype(np.int16))
"""These are admitted wherever float32 is, even if the operator's schema lacks them."""
