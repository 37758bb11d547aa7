"""An element-wise program: what a kernel computes for each element. It can be part of a variant.

It holds no name and few numbers, so that like parts of a model share a kernel.
"""

import math
from typing import Final, Literal, NamedTuple, TypeAlias

from onnx_ferry.ops.compiler.types import Type

Kind: TypeAlias = Literal["source", "scalar", "single", "channel", "row", "tensor", "table"]
"""What an operand varies with: it is a layer's own result, one number among the parameters or in
a tensor, one for each channel, for each row or for each element, or the entries of a table."""


ROW_STEPS: Final = frozenset({"row_add", "row_max", "row_mean", "row_min", "row_peak"})
"""These give one float for a whole row, and only `sweeps` runs them. A peak ignores NaN."""


class Operand(NamedTuple):
    kind: Kind
    type: Type
    """In memory, a `boolean` is a byte."""


class Step(NamedTuple):
    op: str
    """ "operand", "literal", or one of `evaluation`'s."""
    type: Type
    operands: tuple[int, ...]
    """Earlier steps."""
    number: float = 0
    """Which operand, or the literal."""


class Program(NamedTuple):
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def result_types(self) -> list[Type]:
        return [self.steps[index].type for index in self.results]

    @property
    def reduces_rows(self) -> bool:
        return any(step.op in ROW_STEPS for step in self.steps)

    def operands_behind(self) -> list[int]:
        """For each result, a bit for each operand that it depends on."""
        behind: list[int] = []
        for step in self.steps:
            bits = 1 << int(step.number) if step.op == "operand" else 0
            for index in step.operands:
                bits |= behind[index]
            behind.append(bits)
        return [behind[index] for index in self.results]


Combination: TypeAlias = Literal["add", "mean", "max", "min"]


class Reduction(NamedTuple):
    op: Combination
    along_rows: bool
    """Whether a row's elements are combined, or else those of different rows."""

    def identity(self, type: Type) -> float:
        least, largest = (-math.inf, math.inf) if type.kind == "f" else type.limits
        return {"max": least, "min": largest}.get(self.op, 0)
