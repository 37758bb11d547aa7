"""Nothing that a function reads goes stale."""

import types
from collections import namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.user.snapshot import Snapshot
from tests.support.running import build, open_session, run_session

X = np.float64([1, 2])
Pair = namedtuple("Pair", "table scale")


class Typed(NamedTuple):
    table: np.ndarray


def define(function, **options):
    shape = {"shape": lambda x: (x.dtype, x.shape)}
    return ferry.operator(domain="test.snapshot", **shape, **options)(function)


def test_the_digest_follows_all_that_a_function_reads_but_the_elements_of_arrays():
    table, settings, number = np.zeros(2), types.ModuleType("settings"), 0.0
    settings.gain = settings.unread = 1

    def helper(x, offset=1):
        return x + number + offset

    def kernel(x):
        return np.sqrt(helper(x) * table * settings.gain)

    digests = [Snapshot(kernel).digest]
    settings.unread = table[0] = 2
    assert Snapshot(kernel).digest == digests[0]
    for change in range(5):
        settings.gain = 2 if change == 0 else 1.0 if change == 1 else 1
        number, table = -0.0 if change == 2 else 0.0, np.zeros(2, "f" if change == 3 else "d")
        helper.__defaults__ = (1 + (change == 4),)
        digests.append(Snapshot(kernel).digest)
    assert len(set(digests)) == 6


@pytest.mark.parametrize("route", ["direct", "pyop"])
@pytest.mark.parametrize(
    ("wrap", "compiled"),
    [
        (lambda table: Pair(table, 2), True),
        (Typed, True),
        (lambda table: types.SimpleNamespace(table=table), None),
        (lambda table: Pair(table.tolist(), 2), None),
    ],
)
def test_an_open_session_sees_an_array_or_a_list_change(wrap, compiled, route):
    held = wrap(np.float64([10, 20]))

    def shifted(x):
        return x + held.table[1]

    op = define(shifted, compile=compiled)
    session = open_session(build(op, X), route)
    for _ in range(2):
        assert op(X).tolist() == run_session(session, [X])[0].tolist() == shifted(X).tolist()
        held.table[1] += 1


def test_a_changed_number_is_seen_by_the_next_call_or_session():
    def scaled(x):
        return x * gain

    op = define(scaled, compile=True)
    for gain in (2, 3):
        session = open_session(build(op, X))
        assert op(X).tolist() == run_session(session, [X])[0].tolist() == [gain, 2 * gain]
