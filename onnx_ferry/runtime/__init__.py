"""Running our nodes on our kernels inside onnxruntime."""

from onnx_ferry.graphs.deferring import import_deferring

# Its converters import PyTorch and transformers where those are installed, which takes seconds.
import_deferring("onnxruntime_extensions", "onnxruntime_extensions.cvt")
