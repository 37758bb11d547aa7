"""Elements as unsigned keys that are equal, and ordered, as the elements are."""

import math
from dataclasses import dataclass

from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, u32, u64, unsigned
from onnx_ferry.ops.compiler.values import Index, Value, as_value, constant, select


@dataclass(frozen=True)
class Slices:
    """A tensor [outer, length, inner] of unsigned words, whose `length` slices are compared."""

    data: Pointer
    outer: Index
    length: Value
    inner: Index
    elementwise: bool
    """Whether every slice is one element."""
    floating: bool
    infinity: Value
    """Its bits, for floats."""
    sign: Value
    """The sign bit, or zero for unsigned integers."""
    equal_nan: Value
    seed: Value

    @property
    def key_type(self) -> Type:
        return key_type(self.data.element)

    @property
    def elements(self) -> Value:
        """In each slice."""
        return as_value(self.outer * self.inner)

    def start(self, outer: Index, index: Value) -> Value:
        """Where a slice's run of `inner` elements is."""
        return (outer * self.length + index) * self.inner

    def key(self, position: Value, lanes: int = 1) -> Value:
        bits = (self.data + position).load(lanes).to(self.key_type)
        return _key(bits, self.sign, self.infinity if self.floating else None)

    def equals_nothing(self, key: Value) -> Value:
        """Whether a key is that of a NaN that differs even from itself."""
        return self.floating & (key == self.key_type.limits[1]) & ~self.equal_nan


def key_type(element: Type) -> Type:
    return u64 if element.size == 8 else u32


def key_of(x: Value) -> Value:
    """The key of a scalar whose type is known while staging."""
    word = unsigned(x.type.size)
    sign = constant((x.type.kind != "u") << word.bits - 1, word)
    infinity = constant(math.inf, x.type).view(word) if x.type.kind == "f" else None
    return _key(x.view(word).to(key_type(x.type)), sign, infinity)


def _key(bits: Value, sign: Value, infinity: Value | None) -> Value:
    """A float's magnitude counts up or down from the middle of the range, where both zeros meet.
    Every NaN has the last key."""
    word = bits.type.element
    sign = sign.to(word)
    if infinity is None:
        return bits ^ sign
    magnitude = bits & ~sign
    key = select(bits == magnitude, sign + magnitude, sign - magnitude)
    return select(magnitude > infinity.to(word), word.limits[1], key)
