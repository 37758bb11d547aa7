"""ONNX as a source: a model enters the graph in place, and leaves it with nothing lost."""
