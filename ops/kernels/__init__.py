"""Native kernels. They know arrays, not ONNX."""
