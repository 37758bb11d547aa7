"""The three ways to name a piece of machine code. Naming one imports and compiles nothing."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias


@dataclass(frozen=True)
class Staged:
    """The C function `void(void *argument)` that `main(argument, *variant)` of `module` stages.

    The `repr` of `variant` is its identity, on disk too: it must be whole, and the same in every
    process. The cache watches the sources in its folder, `ops/kernels` and `ops/compiler`.
    """

    module: str
    variant: tuple[Hashable, ...] = ()

    @cached_property
    def symbol(self) -> str:
        return f"{self}_{hashlib.sha256(repr(self).encode()).hexdigest()[:24]}"

    def __str__(self) -> str:
        return self.module.rpartition(".")[2]


@dataclass(frozen=True)
class Compiled:
    """The function `symbol`, a name that no other code has, of a position-independent object."""

    symbol: str
    object_code: bytes

    def __str__(self) -> str:
        return self.symbol


@dataclass(frozen=True)
class Loaded:
    """A function at an address that stays valid. It can't leave this process."""

    name: str
    address: int
    reason: str = "it needs this Python process"

    @property
    def symbol(self) -> str:
        return f"loaded_{self.address:x}"

    def __str__(self) -> str:
        return self.name


Code: TypeAlias = Staged | Compiled | Loaded
