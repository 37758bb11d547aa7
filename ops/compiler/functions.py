"""Compiled functions, and calls to C. A plain Python function is staged anew at each call."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

from onnx_ferry.ops.compiler.control import return_
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.module import Function, current_function, current_module
from onnx_ferry.ops.compiler.types import Type, address, i64, u8
from onnx_ferry.ops.compiler.values import Operand, Value, as_value, compute

Argument: TypeAlias = Operand | Pointer
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result", bound=Value | None)


def subroutine(body: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Compile `body` once, and call it. For code that is large and used twice, or returns early.

    Values may come inside tuples and dataclasses. Every other argument is a constant, and each
    combination of types and constants is a function of its own.
    """

    @wraps(body)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        given = inspect.signature(body).bind(*arguments, **keywords).args
        values: list[Value] = []

        def note(value: Value) -> Type:
            values.append(value)
            return value.type

        module, key = current_module(), (body, repr(_replace_values(given, note)))
        if key not in module.specializations:
            function = Function(
                module.new_name(body.__name__.strip("<>")), [x.type for x in values]
            )
            with module.define(function):
                parameters = iter(_parameters(function))
                staged: Callable[..., _Result] = body
                return_(staged(*_replace_values(given, lambda _: next(parameters))))
            module.specializations[key] = function
        current_function().may_call(function := module.specializations[key])
        return cast(_Result, _call(function.result, f"@{function.name}", values))

    return call


def c_function(
    body: Callable[..., Value | int | None], *parameters: Type, export: str | None = None
) -> Pointer:
    """The address of a C function that runs `body` on its arguments, under the symbol `export`."""
    module = current_module()
    function = Function(export or module.new_name("callback"), parameters)
    with module.define(function, exported=export is not None):
        return_(body(*_parameters(function)))
    return Pointer(Value(address, f"@{function.name}"))


def callback(body: Callable[..., Value | int | None]) -> Pointer:
    """A C function of words. It need not name arguments that come after those it reads."""
    return c_function(body, *[i64] * len(inspect.signature(body).parameters))


class Closure:
    """A C function `(data, index)`, whose body may read the values around it."""

    function: Pointer
    data: Pointer

    def __init__(self) -> None:
        self._captured: dict[int, tuple[Value, int, str]] = {}
        self._size = 0

    @contextmanager
    def body(self) -> Iterator[Value]:
        """Stage the body, given its index. Afterwards `function` and `data` are set."""
        module = current_module()
        function = Function(module.new_name("closure"), (address, i64), self._capture)
        with module.define(function):
            yield _parameters(function)[1]
            return_()
        self.function = Pointer(Value(address, f"@{function.name}"))
        self.data = stack(u8, self._size)
        for value, offset, _ in self._captured.values():
            (self.data + offset).view(value.type).store(value)

    def _capture(self, value: Value) -> str:
        if id(value) not in self._captured:
            function = current_function()
            place = function.compute(
                f"getelementptr i8, ptr %p0, i64 {self._size}", in_prologue=True
            )
            name = function.compute(
                f"load {value.type.llvm}, ptr {place}, align 1", in_prologue=True
            )
            self._captured[id(value)] = value, self._size, name
            self._size += value.type.size
        return self._captured[id(value)][2]


def external(symbol: str, *, hidden: bool = False) -> Pointer:
    """The address of a function of the C library, or of another object file.

    A `hidden` one is linked into the same library, which then doesn't export it.
    """
    current_module().declarations[symbol] = f"declare {'hidden ' * hidden}void @{symbol}(...)"
    return Pointer(Value(address, f"@{symbol}"))


def call_c(function: Pointer, *arguments: Argument, result: Type = i64) -> Value:
    """Call the C function at an address. Python's integers are passed as int64."""
    return cast(Value, _call(result, function.address.name, arguments))


def call_void(function: Pointer, *arguments: Argument) -> None:
    _call(None, function.address.name, arguments)


def print_into(buffer: Pointer, size: int, template: Pointer, *numbers: Argument) -> None:
    """C's `snprintf`."""
    callee = f"(ptr, i64, ptr, ...) {external('snprintf').address.name}"
    _call(Type("i", 32), callee, [buffer, size, template, *numbers])


def _call(result: Type | None, callee: str, arguments: Sequence[Argument]) -> Value | None:
    values = [x.address if isinstance(x, Pointer) else as_value(x) for x in arguments]
    text = f"{callee}({', '.join(value.typed for value in values)})"
    if result is None:
        current_function().emit(f"call void {text}")
        return None
    current_function().branch_ends = []
    return compute(result, f"call {result.llvm} {text}")


def _parameters(function: Function) -> list[Value]:
    return [Value(type, f"%p{i}", function.scopes[0]) for i, type in enumerate(function.parameters)]


def _replace_values(tree: Any, replacement: Callable[[Value], object]) -> Any:
    if isinstance(tree, Value):
        return replacement(tree)
    if isinstance(tree, tuple | list):
        return type(tree)(_replace_values(item, replacement) for item in tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = [field.name for field in dataclasses.fields(tree)]
        fields = {name: _replace_values(getattr(tree, name), replacement) for name in names}
        return dataclasses.replace(tree, **fields)
    return tree
