"""Standard ONNX as a dialect."""
