"""A function's keyword-only parameters as ONNX attributes."""

import dataclasses
import inspect
import numbers
import re
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.attributes import attribute
from onnx_ferry.ops.base import as_int

Scalar: TypeAlias = bool | int | float | str
Setting: TypeAlias = Scalar | tuple[Scalar, ...] | None
"""An attribute's value, as the user's functions get it."""

_KINDS: Final = {"bool": "INT", "int": "INT", "float": "FLOAT", "str": "STRING"}
_LIST_WORDS: Final = {"list", "tuple", "sequence"}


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
            words = set(re.findall(r"\w+", str(parameter.annotation).lower()))
            words |= _type_words(parameter.default) if not words & _KINDS.keys() else set()
        elements = words & _KINDS.keys()
        if elements == {"int", "float"}:
            elements = {"float"}
        if len(elements) != 1:
            raise FerryError(
                f"annotate the attribute {parameter.name} as int, float, bool or str, "
                "or as a list of one of those"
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
        field: dataclasses.Field[Any] = attribute(self.default, kind=self.kind, doc="")
        field.name = self.name
        return field

    def checked(self, value: Any) -> Setting:
        """`value` as it would come back from a saved node."""
        if value is None and self.default is None:
            return None
        if not self.is_list:
            return self._scalar(value)
        items = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(items, (str, bytes)) or not isinstance(items, Sequence):
            raise FerryError(f"{self.name} must be a list of {self.element}, got {value!r}")
        return tuple(map(self._scalar, items))

    def _scalar(self, value: Any) -> Scalar:
        if self.element == "int":
            return as_int(self.name, value)
        if self.element == "bool" and isinstance(value, (numbers.Integral, np.bool_)):
            return bool(value)
        if self.element == "str" and isinstance(value, (str, bytes)):
            return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if self.element == "float" and isinstance(value, numbers.Real):
            # ONNX keeps 32 bits. Their shortest decimal gives back 0.1, and not 0.10000000149.
            with np.errstate(over="ignore"):
                stored = np.float32(float(value))
            if np.isfinite(stored) == np.isfinite(float(value)) and bool(stored) == bool(value):
                return float(np.format_float_scientific(stored))
            raise FerryError(f"{self.name} must fit float32, as ONNX's attributes do; got {value}")
        raise FerryError(f"{self.name} must be of type {self.element}, got {value!r}")


def _type_words(default: object) -> set[str]:
    if isinstance(default, (list, tuple)):
        return {"list"}.union(*map(_type_words, default))
    return {type(default.item() if isinstance(default, np.generic) else default).__name__}
