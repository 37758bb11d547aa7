"""The `onnx-ferry` command."""
