"""Planning which kernels run a model, as it is bound. Nothing here imports onnx-ir."""
