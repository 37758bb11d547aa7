"""Branches and loops that the kernel takes as it runs. Each body is staged once.

Python's own `if` and `for` act while staging, and so specialize and unroll.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from onnx_ferry.ops.compiler.module import current_function, current_module
from onnx_ferry.ops.compiler.types import boolean, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, compute, variable

# Widening every loop would take most of the compiler's time, and gain nothing in most.
_LEAVE_NARROW = (
    '!{!"llvm.loop.unroll.runtime.disable"}, !{!"llvm.loop.vectorize.width", i32 1}, '
    '!{!"llvm.loop.interleave.count", i32 1}'
)


def when(condition: Value | bool) -> AbstractContextManager[None]:
    """`with when(condition):` is `if`."""
    return _branch(condition, [])


def otherwise(condition: Value | bool = True) -> AbstractContextManager[None]:
    """`else`, or with a condition `elif`."""
    if not current_function().branch_ends:
        raise TypeError("otherwise must come straight after a when")
    return _branch(condition, current_function().branch_ends)


def cases(value: Value, choices: Iterable[int]) -> Iterator[int]:
    """Stage the body for each choice, to run if `value` is that one. `otherwise` may follow."""
    for index, choice in enumerate(choices):
        with (otherwise if index else when)(value == choice):
            yield choice


def loop(
    start: Index, stop: Index | None = None, step: Index = 1, *, widen: bool = False
) -> Iterator[Value]:
    """`for index in loop(...)` is `range`, in int64 and with a positive step.

    With `widen`, LLVM may vectorize and unroll the loop.
    """
    start, stop = (0, start) if stop is None else (start, stop)
    counter, end, stride = variable(start, i64), as_value(stop, i64).get(), as_value(step).get()

    def advance() -> None:
        counter.set(compute(i64, f"add nsw {counter.typed}, {stride.name}"))

    with _repeat(lambda: counter < end, advance, widen):
        yield counter.get()


def while_(condition: Callable[[], Value | bool] = lambda: True) -> AbstractContextManager[None]:
    """`with while_(lambda: condition):` is `while`."""
    return _repeat(condition, lambda: None, widen=False)


def continue_() -> None:
    current_function().jump(f"br label %{_innermost_loop()[0]}")


def break_() -> None:
    current_function().jump(f"br label %{_innermost_loop()[1]}")


def return_(result: Index | None = None) -> None:
    """Leave the compiled function, whichever Python function is staging this part of it."""
    function = current_function()
    value = None if result is None else as_value(result, function.result).get()
    for action in reversed(function.deferred):
        action()
    if value is None:
        function.jump("ret void")
    else:
        function.result = value.type
        function.jump(f"ret {value.typed}")


def defer(action: Callable[[], None]) -> None:
    """Stage `action` wherever the compiled function returns from here on."""
    if len(current_function().scopes) > 1:
        raise TypeError("nothing can be deferred inside a loop or a branch")
    current_function().deferred.append(action)


@contextmanager
def _branch(condition: Value | bool, earlier_ends: list[int]) -> Iterator[None]:
    function = current_function()
    body, rest = function.label(), function.label()
    function.jump(f"br {as_value(condition, boolean).typed}, label %{body}, label %{rest}", body)
    with function.scope():
        yield
    # What came since the earlier branches turns out to be their `else`, so they now skip it.
    ends = [*earlier_ends, len(function.lines)]
    function.jump(f"br label %{rest}", rest)
    for end in earlier_ends:
        function.lines[end] = f"br label %{rest}"
    function.branch_ends = ends


@contextmanager
def _repeat(
    condition: Callable[[], Value | bool], advance: Callable[[], None], widen: bool
) -> Iterator[None]:
    function, module = current_function(), current_module()
    test, body, latch, rest = (function.label() for _ in range(4))
    function.jump(f"br label %{test}", test)
    function.jump(f"br {as_value(condition(), boolean).typed}, label %{body}, label %{rest}", body)
    with function.scope((latch, rest)):
        yield
    function.jump(f"br label %{latch}", latch)
    advance()
    hints = f"!{next(module.numbers)}"
    module.definitions.append(
        f"{hints} = distinct !{{{hints}{f', {_LEAVE_NARROW}' * (not widen)}}}"
    )
    function.jump(f"br label %{test}, !llvm.loop {hints}", rest)


def _innermost_loop() -> tuple[str, str]:
    for scope in reversed(current_function().scopes):
        if scope.loop_labels:
            return scope.loop_labels
    raise TypeError("there is no loop to leave")
