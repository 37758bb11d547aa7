"""How a host calls a kernel: one C function that takes the address of a `CALL` record.

Every field is a 64-bit word, and an address is such a word. A host may lend its own memory and
threads through the function fields; where they are zero, the kernel does without.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.ops.compiler.code import Code, Staged

MAX_RANK: Final = 64
MESSAGE_BYTES: Final = 1024


def words(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names], align=True)


TENSOR: Final = words("data", "rank", "shape")
"""A C-order tensor."""

CALL: Final = words(
    "inputs",  # TENSOR[input_count]
    "input_count",
    "outputs",  # TENSOR[output_count], large enough; unused if the host has allocate_output.
    "output_count",
    "parameters",  # int64[parameter_count]
    "parameter_count",
    "callees",  # The address of each of the launch's `callees`.
    "failed",
    "message",  # char[MESSAGE_BYTES], written when `failed` is set.
    "scratch",  # The newest scratch block; each begins with the address of the one before.
    "allocate_output",  # (call, index, shape, rank) -> data
    "reallocate",  # (call, old, size) -> new; frees `old` if `size` is zero.
    "parallel_for",  # (call, task, count, data), which runs each task(data, index).
    "read_strings",  # (call, index, text, starts) -> the text's size, and only that if it is null.
    "write_strings",  # (call, index, shape, rank, text, ends), in place of allocate_output.
    "host",  # For those functions' own use.
)


def call_with(*names: str) -> np.dtype[np.void]:
    """A `CALL` that goes on with what its maker's own functions need."""
    return words(*CALL.names or (), *names)


@dataclass(frozen=True)
class Launch:
    """A kernel, and the parameters with which it computes one node."""

    kernel: Code
    parameters: tuple[int, ...]
    callees: tuple[Code, ...] = ()
    """Other kernels, which this one calls."""

    @property
    def codes(self) -> tuple[Code, ...]:
        return self.kernel, *self.callees


def launch(name: str, variant: tuple[Hashable, ...], *parameters: int) -> Launch:
    """The launch of a kernel of this package, which is named so as not to import the compiler."""
    return Launch(Staged(f"{__package__}.{name}", variant), tuple(map(int, parameters)))
