"""Short-time Fourier transforms with PyTorch's meaning, on arrays or graph values."""

from onnx_ferry.ops.spectral.signals import istft, stft

__all__ = ["istft", "stft"]
