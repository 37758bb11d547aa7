"""The options of the custom operators that we convert: a FlexBuffer, or a C structure."""

import struct
from typing import Any, Final

from flatbuffers import flexbuffers

from onnx_ferry.converters.flatbuffer import with_names
from onnx_ferry.converters.tflite.schema import Options
from onnx_ferry.errors import FerryError

_POOL: Final = "padding stride_w stride_h size_w size_h activation"
_STRUCTURES: Final = {
    "Convolution2DTransposeBias": "padding stride_w stride_h",
    "MaxPoolingWithArgmax2D": _POOL,
    "MaxUnpooling2D": _POOL,
}
_CHOICES: Final = {"activation": "none relu relu_n1_to_1 relu6", "padding": "same valid"}
_MAPS: Final = {  # The whole numbers, then the real ones.
    "AudioSpectrogram": ("window_size stride magnitude_squared", ""),
    "Landmarks2TransformMatrix": (
        "left_rotation_idx right_rotation_idx output_height output_width",
        "scale_x scale_y target_rotation_radians",
    ),
    "Mfcc": (
        "upper_frequency_limit lower_frequency_limit filterbank_channel_count "
        "dct_coefficient_count",
        "",
    ),
    "TFLite_Detection_PostProcess": (
        "max_detections max_classes_per_detection detections_per_class use_regular_nms num_classes",
        "nms_score_threshold nms_iou_threshold y_scale x_scale h_scale w_scale",
    ),
    "TransformTensorBilinear": ("output_height output_width", ""),
}
_LISTS: Final = {"Landmarks2TransformMatrix": "subset_idxs"}
_LONGEST_MAP: Final = 2**14


def read_custom_options(op: str, data: bytes) -> Options:
    if op in _STRUCTURES:
        return _structure(_STRUCTURES[op].split(), data), []
    if op not in _MAPS:
        return {}, []
    whole, real = (names.split() for names in _MAPS[op])
    try:
        entries = flexbuffers.GetRoot(data[-_LONGEST_MAP:]).AsMap
        keys = entries.Keys
        given = {keys[index].AsKey for index in range(min(len(keys), _LONGEST_MAP))}
        options: dict[str, Any] = {
            **{key: int(entries[key].AsFloat) for key in whole if key in given},
            **{key: float(entries[key].AsFloat) for key in real if key in given},
        }
        if (key := _LISTS.get(op, "")) in given:
            items = entries[key].AsTypedVector
            options[key] = [items[index].AsInt for index in range(min(len(items), _LONGEST_MAP))]
    except Exception:  # The library verifies nothing, so damage can raise anything.
        raise FerryError("its options are damaged") from None
    # TensorFlow's own notes on a node begin with an underscore.
    return options, sorted(key for key in given - options.keys() if key[:1] != "_")


def _structure(names: list[str], data: bytes) -> dict[str, Any]:
    if len(data) < 4 * len(names):
        raise FerryError("its options are cut short")
    options = dict(zip(names, struct.unpack_from(f"<{len(names)}i", data), strict=True))
    return with_names(options | {"padding": options["padding"] - 1}, _CHOICES)
