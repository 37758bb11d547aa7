"""TOSA, Arm's Tensor Operator Set Architecture."""

from onnx_ferry.converters.tosa.functions import gather, gather_axis, transpose

__all__ = ["gather", "gather_axis", "transpose"]
