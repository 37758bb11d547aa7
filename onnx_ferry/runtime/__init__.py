"""Running our nodes on our kernels inside onnxruntime."""
