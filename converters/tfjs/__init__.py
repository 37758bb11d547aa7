"""TensorFlow.js as a dialect: its operators, on arrays or graph values."""

from onnx_ferry.converters.tfjs.functions import gather, transpose, unique, unstack

__all__ = ["gather", "transpose", "unique", "unstack"]
