"""Sessions."""

import onnx
import onnxruntime


def session(
    model: onnx.ModelProto, options: onnxruntime.SessionOptions | None = None, bridge: str = "auto"
) -> onnxruntime.InferenceSession:
    """A session in which our nodes run their portable bodies."""
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
