"""A layer's config as typed options, however TensorFlow.js or Keras spelled it."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnx_ferry.converters.limits import MAX_ENTRIES, MAX_NAME_LENGTH
from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.tensorflow.fields import Json, expect, field, real_number, whole_number
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import Array

ACTIVATION_LAYERS = frozenset({"ELU", "LeakyReLU", "ReLU", "Softmax", "ThresholdedReLU"})

_UNREAD = by_name(
    {
        "AveragePooling1D MaxPooling1D": "data_format",
        "Conv2DTranspose Conv3DTranspose": "dilation_rate output_padding",
        "DepthwiseConv2D": "dilation_rate",
        "GlobalAveragePooling1D GlobalMaxPooling1D": "data_format keepdims",
        "GlobalAveragePooling2D GlobalMaxPooling2D": "keepdims",
        "ConvLSTM2D GRU LSTM RNN SimpleRNN": "time_major zero_output_for_mask",
        "LayerNormalization": "rms_scaling",
        "LeakyReLU ReLU": "negative_slope threshold",
    }
)
"""The options that Keras writes and TensorFlow.js never reads."""


_STRUCTURE = """
    activation backward_layer batch_input_shape batch_shape cell cells dtype input_length
    input_shape layer layers name recurrent_activation
""".split()
"""What is read without a decoder."""
_INERT = re.compile(
    r"\w+_(constraint|initializer|regularizer)|renorm\w*|\w*dropout|autocast|fill_mode|fill_value"
    r"|implementation|momentum|seed|shared_axes|sparse|synchronized|trainable|unit_forget_bias"
    r"|unroll|init_values|max_tokens|num_bins|vocabulary_(dtype|size)"
)
"""What changes no prediction, or shows again in a weight's shape."""


class Activation(NamedTuple):
    """A function's name, or the class and options of a layer that serves as one."""

    name: str
    options: Mapping[str, Any] = {}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def members(value: object, role: str) -> Json:
    """An object, with its keys in snake case."""
    return {snake_case(key): item for key, item in expect(value, dict, role).items()}


def name_in(parent: Json, key: str) -> str:
    name = field(parent, key, str)
    if len(name) > MAX_NAME_LENGTH:
        raise FerryError(f"{name!r:.40}: a name has at most {MAX_NAME_LENGTH} characters")
    return name


def options_of(kind: str, config: Json, as_keras: bool) -> dict[str, Any]:
    """The options that some rule reads. A name has one kind throughout, and null means absent."""
    options: dict[str, Any] = {"as_keras": as_keras}
    unread = () if as_keras else _UNREAD.get(kind, "").split()
    for name, decode in _DECODERS.items():
        if config.get(name) is not None and name not in unread:
            with located(name):
                options[name] = decode(plain(config[name]))
    for name in ("activation", "recurrent_activation"):
        if name in config and kind not in ACTIVATION_LAYERS:
            with located(name):
                options[name] = _activation(config[name], as_keras)
    return options


def unknown_options(config: Json) -> list[str]:
    """Keras gives a new option a default that is null, false or zero, so those mean nothing."""
    given = (name for name, value in config.items() if value and not _INERT.fullmatch(name))
    given = (name for name in given if (name, config[name]) != ("oov_method", "floormod"))
    return [name for name in given if name not in _DECODERS and name not in _STRUCTURE]


def plain(value: Any) -> Any:
    """A tuple or a NumPy number, out of the object in which Keras wraps it."""
    if not isinstance(value, dict):
        return value
    holder = field(value, "config", dict) or value
    return holder.get("value", holder.get("items", value))


def _activation(value: object, as_keras: bool) -> Activation:
    config: Json = {}
    if isinstance(value, dict):
        entry = members(value, "it")
        value = name_in(entry, "class_name")
        if value == "function":
            value = entry.get("config")
        elif value in ACTIVATION_LAYERS:
            config = members(entry.get("config"), "config")
    name = "linear" if value is None else expect(value, str, "it")
    if name in ACTIVATION_LAYERS:
        return Activation(name, options_of(name, config, as_keras))
    name = snake_case(name) if name[:1].islower() else name
    return Activation("hard_sigmoid_of_keras_3" if as_keras and name == "hard_sigmoid" else name)


def _flag(value: object) -> bool:
    if value not in (False, True):
        raise FerryError(f"expected true or false, got {value!r:.40}")
    return bool(value)


def _integer(value: object) -> int:
    number = whole_number(value)
    if abs(number) >= 2**31:
        raise FerryError(f"expected a 32-bit integer, got {number}")
    return number


def _count(value: object) -> int:
    if (number := _integer(value)) < 1:
        raise FerryError(f"must be positive, got {number}")
    return number


def _several(decode: Callable[[Any], Any]) -> Callable[[object], tuple[Any, ...]]:
    """A list, or a lone entry that stands for one."""

    def decode_all(value: object) -> tuple[Any, ...]:
        entries = value if isinstance(value, list) else [value]
        if len(entries) > MAX_ENTRIES:
            raise FerryError(f"may have at most {MAX_ENTRIES} entries, got {len(entries)}")
        return tuple(decode(plain(entry)) for entry in entries)

    return decode_all


def _array(dtype: type, value: object) -> Array:
    try:
        with np.errstate(over="ignore"):
            return np.array(value, dtype)
    except (OverflowError, TypeError, ValueError):
        raise FerryError(f"expected numbers, got {value!r:.40}") from None


def _word(value: object) -> str:
    return snake_case(expect(value, str, "it"))


def _data_format(value: object) -> str:
    if (word := _word(value)) not in ("channels_first", "channels_last"):
        raise FerryError(f"expected channels_first or channels_last, got {value!r:.40}")
    return word


_amounts = _several(_several(_integer))

_DECODERS: dict[str, Callable[[Any], Any]] = by_name(
    {
        "depth_multiplier filters groups height input_dim n num_tokens output_dim": _count,
        "projection_dim units width": _count,
        "lora_rank num_oov_indices": _integer,
        "mask_token oov_token": whole_number,
        "bin_boundaries mean variance": partial(_array, np.float32),
        "vocabulary": partial(_array, np.int64),
        "drop_path_rate": real_number,
        "value_range": _several(real_number),
        "dilation_rate dims kernel_size pool_size size strides": _several(_count),
        "axes axis output_padding": _several(_integer),
        "target_shape": _several(lambda size: -1 if size is None else _integer(size)),
        "alpha epsilon lora_alpha mask_value max_value negative_slope theta threshold": real_number,
        "center crop_to_aspect_ratio go_backwards keepdims mask_zero normalize": _flag,
        "pad_to_aspect_ratio reset_after return_sequences return_state rms_scaling": _flag,
        "antialias invert stateful time_major use_bias zero_output_for_mask": _flag,
        "pad_to_max_tokens": _flag,
        "interpolation merge_mode output_mode": _word,
        "data_format": _data_format,
        "cropping": _amounts,
        # These two mean one thing in convolutions and normalizations, and another elsewhere.
        "padding": lambda value: _word(value) if isinstance(value, str) else _amounts(value),
        "offset scale": lambda v: v if isinstance(v, bool) else _several(real_number)(v),
    }
)
