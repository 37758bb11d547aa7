"""A function's keyword-only parameters as ONNX attributes."""

import dataclasses
import inspect
import numbers
import re
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import STRING, Array
from onnx_ferry.ops.attributes import attribute
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.user import strings
from onnx_ferry.ops.user.shapes import Argument

Item: TypeAlias = bool | int | float | str | bytes | Array | Argument
Setting: TypeAlias = Item | tuple[Item, ...] | None
"""An attribute's value, as the user's functions get it."""

_KINDS: Final = {
    "bool": "INT",
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "bytes": "STRING",
    "ndarray": "TENSOR",
}
_LIST_WORDS: Final = {"list", "tuple", "sequence"}


class Unread(Argument):
    """A tensor attribute whose elements aren't known yet, for the shape rule alone."""

    def __len__(self) -> int:
        return int(self.shape[0])


@dataclasses.dataclass(frozen=True)
class Attribute:
    name: str
    element: str
    """The name of a Python type in `_KINDS`."""
    is_list: bool
    default: Any
    """`dataclasses.MISSING` if a node must have it, and None if it may be absent."""

    @staticmethod
    def of(parameter: inspect.Parameter) -> "Attribute":
        """Its type is the annotation's, or else the default's."""
        has_default = parameter.default is not parameter.empty
        if parameter.annotation is parameter.empty:
            words = _type_words(parameter.default)
        else:  # As text, which is all that a postponed annotation is.
            text = str(parameter.annotation).lower()
            words = set(re.findall(r"\w+", re.sub(r"(?<=ndarray)\[.*", "", text)))
            words |= _type_words(parameter.default) if not words & _KINDS.keys() else set()
        elements = words & _KINDS.keys()
        elements = elements - {"bytes", "ndarray"} or elements  # As in `str | bytes`.
        if elements == {"int", "float"}:
            elements = {"float"}
        if len(elements) != 1:
            raise FerryError(
                f"annotate the attribute {parameter.name} as int, float, bool, str, bytes or "
                "np.ndarray, or as a list of one of those"
            )
        is_list = bool(words & _LIST_WORDS)
        bare = Attribute(parameter.name, elements.pop(), is_list, dataclasses.MISSING)
        if not has_default:
            return bare
        default = None if parameter.default is None else bare.checked(parameter.default)
        return dataclasses.replace(bare, default=default)

    @property
    def kind(self) -> Any:
        return getattr(OpSchema.AttrType, _KINDS[self.element] + "S" * self.is_list)

    def field(self) -> dataclasses.Field[Any]:
        """A schema doesn't repeat a default tensor."""
        is_stated = self.element != "ndarray" or self.default is dataclasses.MISSING
        default = self.default if is_stated else None
        field: dataclasses.Field[Any] = attribute(default, kind=self.kind, doc="")
        field.name = self.name
        return field

    def proto(self, value: Any) -> onnx.AttributeProto:
        if self.element == "ndarray":
            convert = onnx.numpy_helper.from_array
            value = list(map(convert, value)) if self.is_list else convert(value)
        return onnx.helper.make_attribute(self.name, value, attr_type=self.kind.value)

    def checked(self, value: Any) -> Setting:
        """`value` as it would come back from a saved node."""
        if value is None and self.default is None:
            return None
        if not self.is_list:
            return self._item(value)
        items = list(value) if isinstance(value, np.ndarray) and value.ndim else value
        if isinstance(items, (str, bytes)) or not isinstance(items, Sequence):
            raise FerryError(f"{self.name} must be a list of {self.element}, got {value!r}")
        return tuple(map(self._item, items))

    def _item(self, value: Any) -> Item:
        if self.element == "ndarray":
            with located(self.name):
                return value if isinstance(value, Unread) else _tensor(value)
        if self.element == "int":
            return as_int(self.name, value)
        if self.element == "bool" and isinstance(value, (numbers.Integral, np.bool_)):
            return bool(value)
        if self.element == "str" and isinstance(value, (str, bytes)):
            with located(self.name):
                return strings.text(value)
        if self.element == "bytes" and isinstance(value, bytes):
            return bytes(value)
        if self.element == "float" and isinstance(value, numbers.Real):
            # ONNX keeps 32 bits. Their shortest decimal gives back 0.1, and not 0.10000000149.
            with np.errstate(over="ignore"):
                stored = np.float32(float(value))
            if np.isfinite(stored) == np.isfinite(float(value)) and bool(stored) == bool(value):
                return float(np.format_float_scientific(stored))
            raise FerryError(f"{self.name} must fit float32, as ONNX's attributes do; got {value}")
        raise FerryError(f"{self.name} must be of type {self.element}, got {value!r}")


def _tensor(value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        if onnx.external_data_helper.uses_external_data(value):
            raise FerryError("its data is in a file; load the model with onnx.load")
        if value.data_type == value.STRING:  # onnx's reader drops a last NUL.
            value = np.array(list(value.string_data), STRING).reshape(value.dims)
        else:
            value = onnx.numpy_helper.to_array(value)
    array = strings.whole_array(value)
    if array.dtype == STRING:
        array = strings.texts(array)
    elif array.flags.writeable:  # The caller may go on to change it.
        array = array.copy()
    array.flags.writeable = False
    return array


def _type_words(default: object) -> set[str]:
    if isinstance(default, (list, tuple)):
        return {"list"}.union(*map(_type_words, default))
    return {type(default.item() if isinstance(default, np.generic) else default).__name__}
