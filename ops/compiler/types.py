"""The types of staged values: numbers, masks, vectors of either, and addresses."""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

_FLOAT_NAMES: Final = {16: "half", 32: "float", 64: "double"}


@dataclass(frozen=True, repr=False)
class Type:
    """`i32` is a scalar, and `i32 * 8` a vector of eight lanes."""

    kind: str
    """As NumPy's: "i", "u", "f" or "b"; or "p" for an address."""
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: np.dtype[Any]) -> "Type":
        """How elements of `dtype` lie in memory, where a bool is a byte."""
        if dtype.kind not in "iufb":
            raise TypeError(f"kernels have no type for {dtype}")
        return Type("u" if dtype.kind == "b" else dtype.kind, 8 * dtype.itemsize)

    @property
    def element(self) -> "Type":
        return Type(self.kind, self.bits)

    @property
    def size(self) -> int:
        """In bytes."""
        return -(-self.bits * self.lanes // 8)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the largest integer."""
        least = -(1 << self.bits - 1) if self.kind == "i" else 0
        return least, least + (1 << self.bits) - 1

    @property
    def llvm(self) -> str:
        if self.lanes > 1:
            return f"<{self.lanes} x {self.element.llvm}>"
        if self.kind == "f":
            return _FLOAT_NAMES[self.bits]
        return "ptr" if self.kind == "p" else f"i{self.bits}"

    def __mul__(self, lanes: int) -> "Type":
        return Type(self.kind, self.bits, self.lanes * lanes)

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}" + f"x{self.lanes}" * (self.lanes > 1)


def signed(size: int) -> Type:
    """The integer of `size` bytes."""
    return Type("i", 8 * size)


def unsigned(size: int) -> Type:
    return Type("u", 8 * size)


i8, i16, i32, i64 = map(signed, (1, 2, 4, 8))
u8, u16, u32, u64 = map(unsigned, (1, 2, 4, 8))
f16, f32, f64 = (Type("f", bits) for bits in _FLOAT_NAMES)
boolean: Final = Type("b", 1)
address: Final = Type("p", 64)
