import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import build, run
from tests.support.tosa_files import convert_bytes
from tests.support.tosa_target import (
    assert_computes_alike,
    model_of,
    normal,
    operators,
    run_file,
    written,
)

X = normal(2, 3)
BRANCHES = """
    y = If(c) <
        then_branch = t () => (float[2,3] a) { a = Mul(x, k) },
        else_branch = e () => (float[2,3] b) { b = Identity(x) }>
"""


@pytest.mark.parametrize("flag", [True, False])
def test_if_reads_from_around_it(flag):
    inputs = {"x": X, "c": np.array(flag)}
    data = assert_computes_alike(model_of(BRANCHES, inputs, {"k": normal(3)}), *inputs.values())
    assert "COND_IF" in operators(data)


def test_a_known_condition_leaves_one_branch():
    model = model_of(BRANCHES, {"x": X}, {"k": normal(3), "c": True})
    assert operators(assert_computes_alike(model, X)) == {"MUL": 1}


def test_a_counted_loop_stacks_its_outputs_around_another_loop():
    nodes = """
        y, rows = Loop(n, "", x) <body = outer (int64 i, bool c, float[2,3] s)
            => (bool d, float[2,3] t, float[3] r) {
            d = Identity(c)
            r = Gather(s, i)
            t = Loop(n, "", s) <body = inner (int64 j, bool e, float[2,3] u)
                => (bool f, float[2,3] v) { f = Identity(e) w = Mul(u, r) v = Add(w, x) }>
        }>
    """
    data = assert_computes_alike(model_of(nodes, {"x": X}, {"n": 2}, ("y", "rows")), X)
    assert operators(data)["WHILE_LOOP"] == 2


@pytest.mark.parametrize("go", [True, False])
def test_a_loop_with_a_condition_and_a_counter(go):
    nodes = """
        y, steps = Loop(most, go, x, zero) <body = b (int64 i, bool c, float[2,3] s, int64 k)
            => (bool d, float[2,3] t, int64 m) {
            t = Add(s, s) peak = ReduceMax<keepdims=0>(t) d = Less(peak, limit) m = Add(k, one)
        }>
    """
    constants = {"most": 2**63 - 1, "zero": 0, "one": 1, "limit": np.float32(100)}
    inputs = {"x": X, "go": np.array(go)}
    assert_computes_alike(model_of(nodes, inputs, constants, ("y", "steps")), *inputs.values())


def test_scan():
    nodes = """
        y, sums = Scan(first, x) <num_scan_inputs = 1, body = b (float[3] s, float[3] row)
            => (float[3] t, float[3] u) { t = Add(s, row) u = Neg(t) }>
    """
    assert_computes_alike(model_of(nodes, {"x": X}, {"first": normal(3)}, ("y", "sums")), X)


def test_sequences_of_a_known_length_disappear():
    nodes = """
        s = SplitToSequence<axis=1,keepdims=0>(x) a = SequenceAt(s, last)
        t = SequenceInsert(s, a) y = ConcatFromSequence<axis=0,new_axis=1>(t)
    """
    assert_computes_alike(model_of(nodes, {"x": X}, {"last": -1}), X)


def test_state_becomes_a_variable():
    x, first = np.float32([1, 2]), np.float32([10, 20])
    nodes = "y = Mul(x, total) total_next = Add(total, x)"
    model = model_of(nodes, {"x": x, "total": first}, {"total": first}, ("y", "total_next"))
    data, _ = written(model)
    back = convert_bytes(data)
    assert [port.name for port in back.graph.input] == ["x", "total"]
    assert [port.name for port in back.graph.output] == ["y", "total_next"]
    for outputs in (
        run_file(data, x),
        run(convert_bytes(ferry.to_tosa(back)), x, route="portable"),
    ):
        assert [y.tolist() for y in outputs] == [[10, 40], [11, 22]]


def test_state_of_int64_keeps_its_first_numbers():
    x, first = np.int64([1, 2]), np.int64([10, 20])
    nodes = "y = Max(x, most) most_next = Identity(y)"
    model = model_of(nodes, {"x": x, "most": first}, {"most": first}, ("y", "most_next"))
    assert run_file(written(model)[0], x)[0].tolist() == [10, 20]
    model = model_of(nodes, {"x": x, "most": first}, {"most": first << 32}, ("y", "most_next"))
    with pytest.raises(ferry.FerryError, match="the default of input 'most' exceeds"):
        written(model)


def test_operators_that_tosa_lacks_are_written_as_their_bodies():
    @ferry.operator(domain="written", shape=lambda x: (x.dtype, x.shape), body=lambda x: x + x)
    def twice(x):
        return x + x

    data, _ = written(build(twice, X))
    np.testing.assert_array_equal(run_file(data, X)[0], X + X)


def test_a_loop_without_a_first_condition_still_stops_when_its_body_says():
    nodes = """
        y = Loop(count, "", x) <
          body = b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] r) {
            r = Add(s, s) d = Less(i, one) }>
    """
    data = assert_computes_alike(model_of(nodes, {"x": X}, {"count": 5, "one": 1}), X)
    np.testing.assert_array_equal(run_file(data, X)[0], X * 4)
