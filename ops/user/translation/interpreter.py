"""Running a function's steps on staged objects, which writes its kernel.

A variable may change its type, as `total = 0.0` does at the first `total += x[i]`. So a block is
staged once for each combination of types that reaches it, and no type is ever widened to suit two
paths. Functions are inlined the same way.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import FunctionType
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.values import Value, compute
from onnx_ferry.ops.user.snapshot import is_helper, is_immutable
from onnx_ferry.ops.user.translation import (
    arrays,
    bytecode,
    library,
    operators,
    prelude,
    scalars,
    sequences,
)
from onnx_ferry.ops.user.translation.bytecode import Routine, Step
from onnx_ferry.ops.user.translation.kernel import kernel, require
from onnx_ferry.ops.user.translation.objects import (
    Deferred,
    Dynamic,
    Flat,
    Lazy,
    Message,
    Number,
    Strided,
    UnsupportedError,
    described,
    is_known,
    is_number,
    mapped,
    parts,
)
from onnx_ferry.ops.user.translation.origins import forgotten, origin_of, traced
from onnx_ferry.ops.user.translation.raising import raise_
from onnx_ferry.ops.user.translation.sequences import Cursor

_MOST_BLOCKS: Final = 3000
_LONGEST_SIGNATURE: Final = 1 << 17
_MISTAKES: Final = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class _Place:
    routine: Routine
    label: int
    offset: int = 0

    @property
    def step(self) -> Step:
        return self.routine.blocks[self.label][self.offset]

    @property
    def following(self) -> "_Place":
        return replace(self, offset=self.offset + 1)


Stack = tuple[_Place, ...]
"""The calls that are under way, and last the step that is next."""
Frames = list[dict[str, Any]]
"""The variables of each."""


class Interpreter:
    """`finish` ends the kernel with a result. `global_array` stands for an array that is read."""

    def __init__(
        self, finish: Callable[[Any], None], global_array: Callable[[Any], Strided]
    ) -> None:
        self._finish, self._global_array = finish, global_array
        self._read = cache(bytecode.read)
        self._labels: dict[tuple[Stack, str], tuple[str, list[str]]] = {}
        self._first_seen: dict[tuple[Stack, str], str] = {}
        self._waiting: list[tuple[str, Stack, Frames, list[str]]] = []

    def run(self, function: FunctionType, *arguments: Any, **keywords: Any) -> None:
        self._where = function.__code__, function.__code__.co_firstlineno
        self._run(lambda: self._enter((), [], function, arguments, keywords))

    def _run(self, start: Callable[[], None]) -> None:
        try:
            start()
            for label, stack, frames, slots in self._waiting:  # It grows meanwhile.
                current_function().jump("unreachable", label)
                self._run_block(stack, _loaded(frames, slots))
        except UnsupportedError as error:
            raise error.at(*self._where) from None
        except _MISTAKES as error:  # Such as NumPy's own, when it is asked about types.
            cause = UnsupportedError(f"what raises {type(error).__name__}: {error}")
            raise cause.at(*self._where) from error

    def _run_block(self, stack: Stack, frames: Frames) -> None:
        *calls, place = stack
        while True:
            stack, step, variables = (*calls, place), place.step, frames[-1]
            if place.routine.function.__module__ != prelude.__name__:
                self._where, kernel().line = (place.routine.function.__code__, step.line), step.line
            if unbound := [x for x in step.operands if isinstance(x, str) and x not in variables]:
                return require(False, f"UnboundLocalError: {unbound[0]}")
            operands = [
                variables[x] if isinstance(x, str) else self._admitted(x.value)
                for x in step.operands
            ]
            if step.action not in ("assign", "call"):
                return self._leave_block(stack, frames, *operands)
            frames = [*frames[:-1], _live(variables, place.following.step.live - {step.target})]
            result = operands[0]
            if step.action == "call":
                if any(result is writer for writer in operators.WRITERS):
                    frames = _computed(frames)
                count = len(operands) - len(step.keywords)
                keywords = dict(zip(step.keywords, operands[count:], strict=True))
                result, call = self._call(result, operands[1:count], keywords)
                if call:
                    return self._enter(stack, frames, result, *call)
            place = self._assign(place, frames, result)

    def _assign(self, place: _Place, frames: Frames, result: Any) -> _Place:
        target = place.step.target
        is_temporary = target in place.routine.temporaries
        if parts(result, Cursor) and not (
            isinstance(result, Cursor) and (is_temporary or target.startswith("$phi"))
        ):
            raise UnsupportedError("an iterator outside a for statement")
        is_fused = is_temporary and isinstance(result, (Lazy, Deferred, Flat))
        frames[-1][target] = result if is_fused else _computed(result)
        kernel().end_step(frames)
        return place.following

    def _call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> tuple[Any, Any]:
        """The result; or a function to inline, and its arguments and keywords."""
        if callee is getattr:
            return self._admitted_attribute(*arguments), None
        if isinstance(callee, type) and issubclass(callee, Exception) and not keywords:
            listed = [part for x in arguments for part in (", ", x)][1:]
            return Message((callee.__name__, ": " * bool(listed), *listed), True), None
        if isinstance(callee, Deferred):
            result = callee.function(*callee.arguments, *arguments, **keywords)
        elif callable(callee) and callee in library.FUNCTIONS:
            result = library.FUNCTIONS[callee](*arguments, **keywords)
        elif is_helper(callee):
            return callee, (arguments, keywords)
        else:
            raise UnsupportedError(f"a call of {described(callee)}")
        if isinstance(result, Deferred) and result.function.__module__ == prelude.__name__:
            return result.function, (result.arguments, {})
        return result, None

    def _admitted_attribute(self, owner: Any, name: str) -> Any:
        found = library.attribute(owner, name)
        return self._admitted(found) if inspect.ismodule(owner) else found

    def _admitted(self, x: Any) -> Any:
        """What stands for a literal or a global."""
        if type(x) is np.ndarray:
            return self._global_array(x)
        if not is_immutable(x):
            raise UnsupportedError(f"{described(x)} from outside the function")
        return tuple.__new__(type(x), map(self._admitted, x)) if isinstance(x, tuple) else x

    def _enter(
        self,
        stack: Stack,
        frames: Frames,
        function: FunctionType,
        arguments: Any,
        keywords: Mapping[str, Any],
    ) -> None:
        if any(place.routine.function is function for place in stack):
            raise UnsupportedError("recursion")
        if parts((arguments, keywords), Cursor):
            raise UnsupportedError("an iterator outside a for statement")
        routine = self._read(function)
        signature = inspect.signature(function, follow_wrapped=False)
        given = {x.name: () for x in signature.parameters.values() if x.kind is x.VAR_POSITIONAL}
        given |= signature.bind(*arguments, **keywords).arguments
        variables = {
            name: given[name] if name in given else self._admitted(parameter.default)
            for name, parameter in signature.parameters.items()
        }
        self._go((*stack, _Place(routine, min(routine.blocks))), [*frames, variables])

    def _leave_block(self, stack: Stack, frames: Frames, operand: Any = None) -> None:
        *calls, place = stack
        step = place.step
        ways = [(*calls, _Place(place.routine, label)) for label in step.labels]
        match step.action:
            case "jump":
                self._go(ways[0], frames)
            case "branch" if is_known(operand):
                self._go(ways[not operand], frames)
            case "branch":
                frames = _computed(frames)
                kernel().end_step(frames)
                with when(self._truth(operand)):
                    self._go(ways[0], frames)
                self._go(ways[1], frames)
            case "next":
                self._next(stack, frames, operand)
            case "return" if calls:
                frames = [*frames[:-2], dict(frames[-2])]
                self._go((*calls[:-1], self._assign(calls[-1], frames, operand)), frames)
            case "return":
                self._finish(operand)
            case _:
                raise_(operand)

    def _truth(self, x: Any) -> Value:
        return operators.truth(x)

    def _next(self, stack: Stack, frames: Frames, cursor: Cursor) -> None:
        if not sequences.is_empty(cursor):
            with when(sequences.has_next(cursor)):
                (item, moved), step = self._advance(cursor), stack[-1].step
                self._go_on(
                    stack, frames, {str(step.operands[0]): moved, step.target: (item, True)}
                )
        self._end_loop(stack, frames)

    def _advance(self, cursor: Cursor) -> tuple[Any, Cursor]:
        return sequences.advance(cursor)

    def _end_loop(self, stack: Stack, frames: Frames) -> None:
        self._go_on(stack, frames, {stack[-1].step.target: (None, False)})

    def _go_on(self, stack: Stack, frames: Frames, news: dict[str, Any]) -> None:
        self._run_block((*stack[:-1], stack[-1].following), [*frames[:-1], frames[-1] | news])

    def _go(self, stack: Stack, frames: Frames) -> None:
        """Jump to the version of a block for these types, which is staged later if it is new."""
        variables = _live(frames[-1], stack[-1].step.live)
        for name, x in variables.items():
            # A number stays a constant until it turns out to differ between two ways here.
            first = self._first_seen.setdefault((stack, name), signature := _signature(x))
            if first != signature or name in stack[-1].routine.counters:
                variables[name] = mapped(
                    x if first == signature else forgotten(x), _variable, Dynamic
                )
        frames = mapped(_computed([*frames[:-1], variables]), _bounded, Number)
        kernel().end_step(frames)
        function, values = current_function(), parts(frames, Value)
        if (key := (stack, _signature(frames))) not in self._labels:
            if len(self._labels) == _MOST_BLOCKS or len(key[1]) > _LONGEST_SIGNATURE:
                raise UnsupportedError("so many branches, or variables that change their types")
            slots = [function.compute(f"alloca {x.type.llvm}", in_prologue=True) for x in values]
            self._labels[key] = function.label(), slots
            self._waiting.append((self._labels[key][0], stack, frames, slots))
        label, slots = self._labels[key]
        for value, slot in zip(values, slots, strict=True):
            function.emit(f"store {value.typed}, ptr {slot}")
        function.jump(f"br label %{label}")


def _live(variables: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: variables[name] for name in sorted(names & variables.keys())}


def _computed(x: Any) -> Any:
    """`x` in a form that may be read more than once."""

    def lasting(part: Any) -> Any:
        if isinstance(part, Flat):
            return replace(part, is_shared=True)
        return arrays.stored(part) if isinstance(part, Lazy) else part

    return mapped(x, lasting, (Lazy, Strided, Flat))


def _variable(x: Any) -> Any:
    return scalars.scalar(x) if is_number(x) else x


def _bounded(x: Any) -> Any:
    return replace(x, value=scalars.bounded(x.value)) if isinstance(x, Number) else x


def _signature(x: Any) -> str:
    def describe(part: Any) -> Any:
        if isinstance(part, Value):
            return part.type, origin_of(part)
        return (type(part), part.tobytes()) if isinstance(part, np.generic) else part

    return repr(mapped(x, describe))


def _loaded(frames: Frames, slots: list[str]) -> Any:
    rest = iter(slots)

    def load(part: Any) -> Any:
        if not isinstance(part, Value):
            return part
        return traced(
            compute(part.type, f"load {part.type.llvm}, ptr {next(rest)}"), origin_of(part)
        )

    return mapped(frames, load)
