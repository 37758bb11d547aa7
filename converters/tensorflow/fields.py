"""Typed values out of protocol buffers in their JSON form, as model.json holds them."""

import base64
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx_ferry.converters.limits import check_shape
from onnx_ferry.converters.rules import by_name
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import DType, as_dtype

Json: TypeAlias = dict[str, Any]
_T = TypeVar("_T")

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}

# Early converters wrote the number, later ones the name.
_DATA_TYPES = by_name(
    {
        "1 DT_FLOAT": np.float32,
        "2 DT_DOUBLE": np.float64,
        "3 DT_INT32": np.int32,
        "4 DT_UINT8": np.uint8,
        "5 DT_INT16": np.int16,
        "6 DT_INT8": np.int8,
        "7 DT_STRING": object,
        "8 DT_COMPLEX64": np.complex64,
        "9 DT_INT64": np.int64,
        "10 DT_BOOL": np.bool_,
        "17 DT_UINT16": np.uint16,
        "19 DT_HALF": np.float16,
    }
)


class ForeignType(str):
    """The name of an element type that can't be converted, in place of the type."""


def expect(value: object, kind: type[_T], role: str) -> _T:
    if not isinstance(value, kind):
        raise FerryError(f"{role} must be {_KINDS[kind]}, got {value!r:.40}")
    if isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise FerryError(f"{role} is not valid Unicode: {value!r:.40}")
    return value


def field(parent: Json, name: str, kind: type[_T]) -> _T:
    """A member, which is empty if it is absent or null."""
    value = parent.get(name)
    return kind() if value is None else expect(value, kind, name)


def items(parent: Json, name: str, kind: type[_T]) -> list[_T]:
    return [expect(item, kind, f"each entry of {name}") for item in field(parent, name, list)]


def whole_number(value: object) -> int:
    """An int64, which JSON holds as a number or as a string."""
    try:
        return int(np.int64(int(str(value).removesuffix(".0"))))
    except (OverflowError, ValueError):
        raise FerryError(f"expected a 64-bit integer, got {value!r:.40}") from None


def real_number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise FerryError(f"expected a number, got {value!r:.40}") from None


def data_type(value: object) -> DType | None:
    """None for the types that hold no plain numbers or strings, such as lists."""
    return as_dtype(_DATA_TYPES[str(value)]) if str(value) in _DATA_TYPES else None


def sizes(values: list[Any]) -> tuple[int, ...]:
    shape = tuple(map(whole_number, values))
    check_shape(shape)
    return shape


def tensor_shape(parent: Json, name: str) -> tuple[int, ...] | None:
    """A TensorShapeProto: -1 for a size that is unknown, None if even the rank is."""
    proto = field(parent, name, dict)
    if parent.get(name) is None or proto.get("unknownRank"):
        return None
    return sizes([dim.get("size", 0) for dim in items(proto, "dim", dict)])


def _text(value: object) -> str:
    """Base64 or a list of bytes."""
    try:
        data = bytes(value) if isinstance(value, list) else base64.b64decode(str(value))
        return data.decode()
    except (TypeError, ValueError):
        raise FerryError(f"expected text in base64, got {value!r:.40}") from None


def _word(value: object) -> str:
    """TensorFlow.js ignores the case."""
    return _text(value).lower()


def _list_of(decode: Callable[[object], Any], tag: str) -> Callable[[Json], Any]:
    return lambda value: tuple(map(decode, field(field(value, "list", dict), tag, list)))


_INTEGERS = """
    axis batch_dims begin_mask block_size depth_radius ellipsis_mask end_mask new_axis_mask num
    num_elements num_split shrink_axis_mask
"""
_INTEGER_LISTS = "dilations explicit_paddings ksize ksizes rates squeeze_dims strides"
_REALS = "alpha beta bias constant_value epsilon extrapolation_value leakyrelu_alpha"
_FLAGS = """
    adj_x adj_y align_corners binary_output exclusive half_pixel_centers include_batch_in_index
    is_training keep_dims pad_to_max_output_size reverse transpose_a transpose_b truncate
"""
_WORDS = "data_format fill_mode interpolation method mode padding"
_DECODERS: dict[str, Callable[[Json], Any]] = by_name(
    {
        _INTEGERS: lambda value: whole_number(value.get("i")),
        _REALS: lambda value: real_number(value.get("f", value.get("i"))),
        _FLAGS: lambda value: field(value, "b", bool),
        _WORDS: lambda value: _word(value.get("s")),
        "equation": lambda value: _text(value.get("s")),
        _INTEGER_LISTS: _list_of(whole_number, "i"),
        "fused_ops": _list_of(_word, "s"),
        "element_shape": lambda value: tensor_shape(value, "shape"),
    }
)

_TYPE_ATTRIBUTES = {
    **by_name({"DstT dtype element_dtype out_idx out_type output_type": "result_type"}),
    "T": "element_type",
    "Tidx": "index_type",
}
"""The attributes that hold a type, and the names that the rules know them by."""

_UNTYPED = frozenset({"Identity", "Merge", "Switch"})
"""These pass on lists and tables too."""


def attributes(op: str, given: Json) -> dict[str, Any]:
    """The attributes that some rule reads, as plain values. A name has one kind throughout."""
    decoded: dict[str, Any] = {}
    if op in _UNTYPED:
        return decoded
    for name, value in given.items():
        if name == "axis" and op == "Squeeze":
            name = "squeeze_dims"
        name = "truncate" if name == "Truncate" else name
        with located(f"attribute {name!r}"):
            if name in _DECODERS:
                decoded[name] = _DECODERS[name](expect(value, dict, "it"))
            elif name in _TYPE_ATTRIBUTES and "type" in expect(value, dict, "it"):
                dtype = data_type(value["type"])
                decoded[_TYPE_ATTRIBUTES[name]] = (
                    ForeignType(expect(str(value["type"]), str, "it")) if dtype is None else dtype
                )
    return decoded
