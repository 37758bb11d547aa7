"""`for i in numba.prange(n)`, on the host's threads. The loop means what `range`'s does."""

from pathlib import PurePath
from typing import Any, Final

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import stack as stack_memory
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.user.translation import sequences
from onnx_ferry.ops.user.translation.interpreter import Frames, Interpreter, Stack
from onnx_ferry.ops.user.translation.kernel import kernel
from onnx_ferry.ops.user.translation.objects import Number, parts
from onnx_ferry.ops.user.translation.origins import TURN, followed, origin_of, traced
from onnx_ferry.ops.user.translation.sequences import Cursor, Progression
from onnx_ferry.ops.user.translation.sharing import Sharing

_MOST_TASKS: Final = 64


class ParallelInterpreter(Interpreter):
    def _next(self, stack: Stack, frames: Frames, cursor: Cursor) -> None:
        if any(x.is_parallel for x in parts(cursor, Progression)):
            routine, label = stack[-1].routine, stack[-1].label
            link = "it is zipped or enumerated" if cursor.is_zip else routine.link_of_turns(label)
            if not link:
                self._run_tasks(stack, frames, *cursor.sources)
                return self._end_loop(stack, frames)
            self._warn(link)
        return super()._next(stack, frames, cursor)

    def _run_tasks(self, stack: Stack, frames: Frames, turns: Progression) -> None:
        sharing, step, total = Sharing(), stack_memory(i64), sequences.length(turns)

        def count() -> Value:
            step[0] = maximum(total, 1)
            if sharing.is_tangled:
                self._warn("one turn may write an element that another uses")
            else:
                share = (step[0] - 1) // _MOST_TASKS + 1
                with when(kernel().call["parallel_for"] != 0), when(sharing.is_apart(turns, share)):
                    step[0] = share
            return ceil_div(total, step[0])

        for index in kernel().tasks(count, _MOST_TASKS):
            first = index * step[0]
            length = traced(minimum(step[0], total - first), TURN)
            part = Progression(turns.start + first * turns.step, turns.step, length)
            *outer, variables = sharing.shared(frames)
            variables[stack[-1].step.operands[0]] = sequences.iterate(part)
            _Task(self, sharing, stack).run_from([*outer, variables])

    def _warn(self, cause: str) -> None:
        code, line = self._where
        place = f"{PurePath(code.co_filename).name}, line {line}"
        kernel().warnings.append(f"{place}: this prange runs on one thread, since {cause}")


class _Task(Interpreter):
    """Stages the loop at `head` alone. A `prange` inside it is a `range`."""

    def __init__(self, parent: Interpreter, sharing: Sharing, head: Stack) -> None:
        super().__init__(parent._finish, parent._global_array)
        self._read, self._where = parent._read, parent._where
        self._sharing, self._head, self._end = sharing, head, current_function().label()

    def run_from(self, frames: Frames) -> None:
        self._run(lambda: self._go(self._head, frames))
        current_function().jump("unreachable", self._end)

    def _call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> tuple[Any, Any]:
        result, call = super()._call(callee, arguments, keywords)
        if not call:
            self._sharing.note(callee, [*arguments, *keywords.values()])
        return followed(callee, arguments, result), call

    def _truth(self, x: Any) -> Value:
        self._sharing.note(bool, [x])
        return super()._truth(x)

    def _advance(self, cursor: Cursor) -> tuple[Any, Cursor]:
        (item, moved), source = super()._advance(cursor), cursor.sources[0]
        origin = origin_of(source.count) if isinstance(source, Progression) else None
        if origin == TURN or isinstance(origin, tuple):
            item = Number(int, traced(item.value, origin))
        return item, moved

    def _end_loop(self, stack: Stack, frames: Frames) -> None:
        if stack != self._head:
            return super()._end_loop(stack, frames)
        return current_function().jump(f"br label %{self._end}")
