"""What a file's name promises about its format."""

from pathlib import Path
from typing import Final

from onnx_ferry.errors import FerryError

ONNX, TFLITE, TOSA = "ONNX", "TensorFlow Lite", "TOSA"
_SUFFIXES: Final = {
    ONNX: ".onnx .pb",
    TOSA: ".tosa",
    TFLITE: ".tflite .tfl .lite",
    "a bundle of models": ".litertlm .task",
    "MindSpore": ".ms .mindir",
    "JSON": ".json .onnxjson",
    "text": ".onnxtxt .onnxtext .pbtxt .prototxt .textproto .txtpb",
    "onnxruntime's own format": ".ort",
    "PyTorch": ".pt .pt2 .pte .pth .ptl",
    "Python": ".py",
    "Keras": ".keras .h5 .hdf5",
    "MLIR": ".mlir .mlirbc",
    "Core ML": ".mlmodel .mlpackage",
    "OpenVINO": ".xml",
    "TensorRT": ".engine .plan .trt",
    "another runtime's format": ".armnn .caffemodel .dlc .hef .mnn .om .pdmodel .rknn .vgf",
    "bare arrays": ".gguf .npy .npz .safetensors",
    "an archive": ".bz2 .gz .tar .tgz .xz .zip .zst",
}


def format_named_by(path: Path) -> str | None:
    name = path.name.casefold()
    return next((key for key, x in _SUFFIXES.items() if name.endswith(tuple(x.split()))), None)


def refuse_misleading_name(path: Path, written: str) -> None:
    """A name that promises no format at all may hold any."""
    if (named := format_named_by(path)) not in (None, written):
        raise FerryError(
            f"cannot write {path}: its suffix stands for {named}, and this writes {written}; "
            f"end it in {_SUFFIXES[written].split()[0]}"
        )
