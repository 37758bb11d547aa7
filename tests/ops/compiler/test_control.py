from dataclasses import dataclass

import numpy as np
import pytest

from onnx_ferry.ops.compiler.codegen import optimized_module
from onnx_ferry.ops.compiler.control import (
    break_,
    cases,
    continue_,
    defer,
    loop,
    otherwise,
    return_,
    when,
    while_,
)
from onnx_ferry.ops.compiler.functions import Closure, c_function, call_void, subroutine
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import address, f32, i64
from onnx_ferry.ops.compiler.values import variable
from tests.support.staging import execute


def test_only_the_first_true_branch_runs():
    def body(y):
        for i in loop(8):
            with when(i < 2), when(i == 0):
                y[i] += 10
            for choice in cases(i, (1, 2, 3)):
                y[i] += choice
            with otherwise(12 // (i - 1) < 3):  # This would divide by zero if it were reached.
                y[i] += 100
            with otherwise():
                y[i] += 1000

    assert execute(body, np.zeros(8, np.int64)).tolist() == [110, 1, 2, 3, 1000, 1000, 100, 100]


def test_loops_with_variables():
    def body(y):
        for start in loop(1, 28, 2):
            with when(start % 3 == 1):
                continue_()
            number, steps = variable(start), variable(0)
            with while_():
                with when(number == 1):
                    break_()
                with when(number % 2 == 0):
                    number //= 2
                with otherwise():
                    number.set(3 * number + 1)
                steps += 1
            y[start // 2] = steps

    got = execute(body, np.zeros(14, np.int64))
    assert got.tolist() == [0, 7, 5, 0, 19, 14, 0, 17, 12, 0, 7, 15, 0, 111]


def test_a_range_and_a_snapshot_ignore_later_changes():
    def body(y):
        end = variable(3)
        before = end.get()
        for _ in loop(end):
            end += 1
        y[0], y[1] = before, end

    assert execute(body, np.zeros(2, np.int64)).tolist() == [3, 6]


def test_accumulators_stay_in_registers():
    def dot(x):
        vectors, sums = Pointer(x, f32 * 8), [variable(0, f32 * 8) for _ in range(4)]
        for i in loop(1000):
            for k, total in enumerate(sums):
                total += vectors[4 * i + k]
        vectors[0] = sum(sums)

    text = str(optimized_module(lambda: c_function(dot, address, export="dot"), target()))
    assert "alloca" not in text
    assert text.count("phi <8 x float>") == 4


def test_a_subroutine_is_staged_once_for_its_constants_and_may_return_early():
    @dataclass
    class Span:
        start: Pointer
        length: object

    staged = []

    @subroutine
    def find(span, wanted):
        staged.append(wanted)
        for i in loop(span.length):
            with when(span.start[i] == wanted):
                return_(i)
        return span.length

    def body(x, y):
        for i, (skipped, wanted) in enumerate([(0, 5), (2, 5), (0, 9)]):
            y[i] = find(Span(x + skipped, x[0] - skipped), wanted=wanted)

    assert execute(body, np.int64([5, 1, 2, 3, 5]), np.zeros(3, np.int64)).tolist() == [0, 2, 5]
    assert staged == [5, 9]


def test_closures_read_the_values_around_them():
    def body(x, y):
        vector, offset, flag, outer = x.load(3), variable(1), x[0] > 0, Closure()
        offset += 9
        with outer.body() as i:
            inner = Closure()
            with inner.body() as j, when(flag):
                (y + 3 * i).store(vector * i + offset + j)
            call_void(inner.function, inner.data, 100)
        for index in loop(2):
            call_void(outer.function, outer.data, index)

    got = execute(body, np.int64([1, 2, 3]), np.zeros(6, np.int64))
    assert got.tolist() == [110, 110, 110, 111, 112, 113]


def test_deferred_actions_run_at_every_return_and_the_latest_first():
    def body(x):
        for digit in (1, 2):
            defer(lambda digit=digit: x.store(x[0] * 10 + digit))
            with when(x[0] == digit):
                return_()

    assert [execute(body, np.int64([start]))[0] for start in (1, 2, 3)] == [11, 221, 321]


def test_a_frame_of_several_pages_touches_each_in_turn():
    def body(x):
        call_void(Pointer.at(x), stack(i64, 1500))

    module = optimized_module(lambda: c_function(body, i64, export="f"), target())
    assert '"probe-stack"="inline-asm"' in str(module)


def outgrows_the_stack_with_its_callee(x):
    subroutine(lambda first: first.store(stack(i64, 1500)[0]))(stack(i64, 1500))


def rebinds_in_a_loop(x):
    total = x[0]
    for i in loop(3):
        total += x[i]


def reads_after_a_branch(x):
    with when(x[0] > 0):
        inside = x[1]
    x[0] = inside


def breaks_in_python(x):
    for _ in loop(3):
        break


def stores_before_otherwise(x):
    with when(x[0] > 0):
        pass
    x[0] = 1
    with otherwise():
        pass


def sets_an_outer_variable(x):
    count = variable(0)
    with Closure().body():
        count += 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (rebinds_in_a_loop, "use a variable"),
        (reads_after_a_branch, "after its loop or branch"),
        (breaks_in_python, "Python's break"),
        (stores_before_otherwise, "straight after a when"),
        (sets_an_outer_variable, "not set it"),
        (lambda x: subroutine(lambda: x[0])(), "pass it as an argument"),
        (lambda x: break_(), "no loop"),
        (outgrows_the_stack_with_its_callee, "bytes of stack"),
    ],
)
def test_mistakes_are_caught_while_staging(mistake, words):
    with pytest.raises(TypeError, match=words):
        execute(mistake, np.zeros(4, np.int64))
