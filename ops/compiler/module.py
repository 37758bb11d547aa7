"""The LLVM IR that staged code writes as it runs. Only the language's own modules use this."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final

from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.types import Type

MOST_STACK_BYTES: Final = 16 << 10
"""For a function and those that it calls. A host, a sequence, a kernel and its callee then leave
most of a 64 KiB stack to onnxruntime and to spilled registers."""


@dataclass(eq=False)
class Lifetime:
    """A function's body, a loop's or a branch's. Its values end with it."""

    function: Function
    loop_labels: tuple[str, str] | None = None
    """Where `continue_` and `break_` go."""
    open: bool = True


@dataclass(eq=False)
class Function:
    name: str
    parameters: Sequence[Type]
    capture: Callable[[Any], str] | None = None
    """For a closure: gives the name, in here, of a value of an enclosing function."""
    result: Type | None = None
    prologue: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    scopes: list[Lifetime] = field(default_factory=list)
    branch_ends: list[int] = field(default_factory=list)
    """The lines that leave the branches just staged, as long as an `otherwise` may follow."""
    deferred: list[Callable[[], None]] = field(default_factory=list)
    stack_bytes: int = 0
    callee_bytes: int = 0
    """The most stack that a function which it calls takes, as far as this module shows."""
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def compute(self, instruction: str, *, in_prologue: bool = False) -> str:
        """Add an instruction that has a result, and name that."""
        name = f"%v{next(self.numbers)}"
        (self.prologue if in_prologue else self.lines).append(f"{name} = {instruction}")
        return name

    def emit(self, line: str) -> None:
        """Add an instruction that has no result."""
        self.lines.append(line)
        self.branch_ends = []

    def may_call(self, callee: Function) -> None:
        self.callee_bytes = max(self.callee_bytes, callee.stack_bytes + callee.callee_bytes)

    def label(self) -> str:
        return f"b{next(self.numbers)}"

    def jump(self, instruction: str, then: str | None = None) -> None:
        """End the block with `instruction`, and go on in the block `then` or in a dead one."""
        self.emit(instruction)
        self.emit(f"{then or self.label()}:")

    @contextmanager
    def scope(self, loop_labels: tuple[str, str] | None = None) -> Iterator[None]:
        self.scopes.append(scope := Lifetime(self, loop_labels))
        yield
        if self.scopes.pop() is not scope:
            raise TypeError("Python's break or return left a staged loop; use break_ or return_")
        scope.open = False


@dataclass
class Module:
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)
    specializations: dict[Hashable, Function] = field(default_factory=dict)
    unfinished: list[Function] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_name(self, stem: str) -> str:
        return f"{stem}.{next(self.numbers)}"

    @contextmanager
    def define(self, function: Function, exported: bool = False) -> Iterator[None]:
        """Stage `function`'s body, which must end by returning."""
        self.unfinished.append(function)
        with function.scope():
            yield
        self.unfinished.pop()
        if (depth := function.stack_bytes + function.callee_bytes) > MOST_STACK_BYTES:
            raise TypeError(f"{function.name} takes {depth} bytes of stack; use Call.local")
        if self.unfinished:
            self.unfinished[-1].may_call(function)
        result = function.result.llvm if function.result else "void"
        parameters = ", ".join(f"{x.llvm} %p{i}" for i, x in enumerate(function.parameters))
        header = f"{'' if exported else 'internal '}{result} @{function.name}({parameters})"
        self.definitions += [
            f"define {header} #0 {{",  # `codegen` gives the attributes.
            *function.prologue,
            *function.lines,
            "unreachable }",
        ]

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions])


_current: ContextVar[Module] = ContextVar("module")


def staging() -> AbstractContextManager[Module]:
    """Collect what staged code writes."""
    return holding(_current, Module())


def current_module() -> Module:
    return _current.get()


def current_function() -> Function:
    return _current.get().unfinished[-1]
