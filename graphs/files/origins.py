"""What a conversion's weights were computed from, which their numbers alone don't show.

A weight is known by its contents, so the passes that move it need carry nothing along. An origin
is only ever a hint: `packing` compares every bit before it uses one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array

Arithmetic: TypeAlias = Sequence[tuple[str, Array]]
"""Add, Sub or Mul, each with its second operand. All those have one float type."""
Fingerprint: TypeAlias = tuple[int, int]

_FUNCTIONS: Final = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


class Origin(NamedTuple):
    source: Array
    arithmetic: Arithmetic
    result: Array


_origins: ContextVar[dict[Fingerprint, Origin]] = ContextVar("origins")


@contextmanager
def noting_origins() -> Iterator[None]:
    token = _origins.set({})
    try:
        yield
    finally:
        _origins.reset(token)


def computed(source: Array, arithmetic: Arithmetic) -> Array:
    """Read-only float32 weights, for which a saved file may hold `source` and the operands."""
    with np.errstate(all="ignore"):
        y = source.astype(arithmetic[0][1].dtype)
        for op_type, operand in arithmetic:
            _FUNCTIONS[op_type](y, operand, out=y)
        y = y.astype(np.float32, copy=False)
    y.flags.writeable = False
    if (origins := _origins.get(None)) is not None:
        origins.setdefault(fingerprint(y), Origin(source, arithmetic, y))
    return y


@contextmanager
def origin_of(x: Array) -> Iterator[Origin | None]:
    """It is forgotten meanwhile, since a product with 1 would lead back to itself."""
    origins, key = _origins.get({}), fingerprint(x)
    origin = origins.pop(key, None)
    yield origin
    if origin is not None:
        origins[key] = origin


def fingerprint(x: Array) -> Fingerprint:
    """The same in any order of the elements."""
    return x.size, int(x.view(f"u{x.itemsize}").sum(dtype=np.uint64))
