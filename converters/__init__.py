"""Converters from other dialects. `tosa`, `nnacl`, `tfjs` and `acl` offer their operators."""

from onnx_ferry.converters import acl, nnacl, tfjs, tosa

__all__ = ["acl", "nnacl", "tfjs", "tosa"]
