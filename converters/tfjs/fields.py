"""Typed values out of model.json, which holds protocol buffers in their JSON form."""

import base64
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx_ferry.converters.limits import check_shape
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import DType, as_dtype

Json: TypeAlias = dict[str, Any]
_T = TypeVar("_T")

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}

# Early converters wrote the number, later ones the name.
_DATA_TYPES = {
    key: as_dtype(dtype)
    for number, name, dtype in [
        (1, "FLOAT", "float32"),
        (2, "DOUBLE", "float64"),
        (3, "INT32", "int32"),
        (4, "UINT8", "uint8"),
        (5, "INT16", "int16"),
        (6, "INT8", "int8"),
        (7, "STRING", "object"),
        (8, "COMPLEX64", "complex64"),
        (9, "INT64", "int64"),
        (10, "BOOL", "bool"),
        (17, "UINT16", "uint16"),
        (19, "HALF", "float16"),
    ]
    for key in (str(number), f"DT_{name}")
}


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
    return _DATA_TYPES.get(str(value))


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
    """Base64 or a list of bytes. TensorFlow.js ignores the case."""
    try:
        data = bytes(value) if isinstance(value, list) else base64.b64decode(str(value))
        return data.decode().lower()
    except (TypeError, ValueError):
        raise FerryError(f"expected text in base64, got {value!r:.40}") from None


def _list_of(decode: Callable[[object], Any], tag: str) -> Callable[[Json], Any]:
    return lambda value: tuple(map(decode, field(field(value, "list", dict), tag, list)))


_DECODERS: dict[str, Callable[[Json], Any]] = {
    name: decode
    for decode, names in [
        (
            lambda value: whole_number(value.get("i")),
            "axis batch_dims begin_mask block_size depth_radius ellipsis_mask end_mask "
            "new_axis_mask num num_elements num_split shrink_axis_mask",
        ),
        (
            lambda value: real_number(value.get("f", value.get("i"))),
            "alpha beta bias constant_value epsilon extrapolation_value leakyrelu_alpha",
        ),
        (
            lambda value: field(value, "b", bool),
            "adj_x adj_y align_corners binary_output exclusive half_pixel_centers "
            "include_batch_in_index keep_dims pad_to_max_output_size reverse "
            "transpose_a transpose_b",
        ),
        (
            lambda value: _text(value.get("s")),
            "data_format equation fill_mode interpolation method mode padding",
        ),
        (
            _list_of(whole_number, "i"),
            "dilations explicit_paddings ksize rates squeeze_dims strides",
        ),
        (_list_of(_text, "s"), "fused_ops"),
        (lambda value: tensor_shape(value, "shape"), "element_shape"),
    ]
    for name in names.split()
}

_TYPE_ATTRIBUTES = {
    "DstT": "result_type",
    "T": "element_type",
    "Tidx": "index_type",
    "dtype": "result_type",
    "element_dtype": "result_type",
    "out_idx": "result_type",
    "out_type": "result_type",
    "output_type": "result_type",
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
        with located(f"attribute {name!r}"):
            if name in _DECODERS:
                decoded[name] = _DECODERS[name](expect(value, dict, "it"))
            elif name in _TYPE_ATTRIBUTES and "type" in expect(value, dict, "it"):
                dtype = data_type(value["type"])
                decoded[_TYPE_ATTRIBUTES[name]] = (
                    ForeignType(expect(str(value["type"]), str, "it")) if dtype is None else dtype
                )
    return decoded
