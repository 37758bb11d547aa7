"""MindSpore Lite's NNACL operators as functions of NumPy arrays or graph values."""

from onnx_ferry.converters.nnacl.functions import gather, transpose, unique
from onnx_ferry.ops.unstack import unstack

__all__ = ["gather", "transpose", "unique", "unstack"]
