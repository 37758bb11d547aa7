"""Elements as unsigned keys that are equal, and ordered, as the elements are."""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, u32, u64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select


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
        return u64 if self.data.element.size == 8 else u32

    @property
    def elements(self) -> Value:
        """In each slice."""
        return as_value(self.outer * self.inner)

    def start(self, outer: Index, index: Value) -> Value:
        """Where a slice's run of `inner` elements is."""
        return (outer * self.length + index) * self.inner

    def key(self, position: Value, lanes: int = 1) -> Value:
        """A float's magnitude counts up or down from the middle of the range, where both zeros
        meet. Every NaN has the last key."""
        bits = (self.data + position).load(lanes).to(self.key_type)
        sign = self.sign.to(self.key_type)
        if not self.floating:
            return bits ^ sign
        magnitude = bits & ~sign
        key = select(bits == magnitude, sign + magnitude, sign - magnitude)
        return select(magnitude > self.infinity.to(self.key_type), self.key_type.limits[1], key)

    def equals_nothing(self, key: Value) -> Value:
        """Whether a key is that of a NaN that differs even from itself."""
        return self.floating & (key == self.key_type.limits[1]) & ~self.equal_nan
