import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import build, run
from tests.support.tflite_files import Graph, Tensor, fed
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


def test_a_scan_backwards_along_another_axis():
    nodes = """
        y, sums = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] column) => (float[2] t, float[2] u) {
                t = Add(s, column) u = Mul(t, s) }>
    """
    assert_computes_alike(model_of(nodes, {"x": X}, {"first": normal(2)}, ("y", "sums")), X)


@pytest.mark.parametrize(("first", "step", "most"), [(0, 1, 99), (-4, 3, 99), (9, 1, 9), (0, 0, 2)])
def test_a_condition_that_only_counts_fixes_the_size_of_the_stack(first, step, most):
    nodes = """
        last, z, y, ks = Loop(most, "", first, x) <body = b (int64 i, bool c, int64 k, float[2,3] s)
            => (bool d, int64 m, float[2,3] t, float[2,3] u, int64 n) {
            m = Add(step, k) d = Less(m, end) t = Add(s, x) u = Neg(t) n = Mul(k, i) }>
    """
    constants = {"most": most, "first": first, "step": step, "end": 4}
    data = assert_computes_alike(model_of(nodes, {"x": X}, constants, ("last", "y", "ks")), X)
    assert "WHILE_LOOP" in operators(data)


def test_a_stack_whose_size_the_data_decide_is_refused():
    nodes = """
        [w] z, y = Loop(most, "", x) <body = b (int64 i, bool c, float s)
            => (bool d, float t, float u) { t = Add(s, s) d = Less(t, end) u = Neg(t) }>
    """
    model = model_of(nodes, {"x": X[0, 0]}, {"most": 9, "end": np.float32(4)})
    with pytest.raises(ferry.FerryError, match="'w': Loop gives a size that depends on the data"):
        ferry.to_tosa(model)


@pytest.mark.parametrize(
    "nodes",
    [
        """
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?,3] s) => (bool d, float[?,3] t) {
            d = Identity(c) r = ReduceMean(s, axes) t = Concat<axis=0>(s, r) }>
        """,
        """
        empty = SequenceEmpty() rows = SplitToSequence<keepdims=0>(x)
        all = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float) s)
            => (bool d, seq(float) t) {
            d = Identity(c) r = SequenceAt(rows, i) e = Exp(r) t = SequenceInsert(s, e) }>
        y = ConcatFromSequence<axis=1,new_axis=1>(all)
        """,
    ],
)
def test_a_short_loop_whose_state_grows_is_unrolled(nodes):
    assert_computes_alike(model_of(nodes, {"x": X}, {"n": 2, "axes": [0]}), X)


@pytest.mark.parametrize(("gap", "stays"), [(1, True), (2, False)])
def test_a_tensor_list_of_tensorflow_lite(gap, stays, tmp_path):
    """With another gap, the same operators write no item, but shorten the list."""
    rows, index, vector = (
        np.arange(18, dtype=np.float32).reshape(6, 3),
        np.int32(0),
        Tensor("int32"),
    )
    cond, body = (Graph(fed(index), fed(rows)) for _ in range(2))
    cond.add("LESS", cond.inputs[0], np.int32(2), out=Tensor("bool"))
    i, held = body.inputs

    def bounds(first, rest):
        first = body.add("EXPAND_DIMS", first, np.int32(0), out=vector.like())
        return body.add("CONCATENATION", first, [rest], out=vector.like())

    head = body.add("SLICE", held, [0, 0], bounds(i, -1))
    tail = body.add("SLICE", held, bounds(body.add("ADD", i, np.int32(gap)), 0), [-1, -1])
    item = body.add("RESHAPE", body.add("NEG", body.add("GATHER", held, i)), [1, 3])
    body.returning(body.add("ADD", i, np.int32(1)), body.add("CONCATENATION", head, item, tail))
    main, results = Graph(), [Tensor("int32"), Tensor("float32")]
    main.add("WHILE", index, fed(rows), out=results, cond=cond, body=body)
    data, _ = written(main.returning(results[1]).save(tmp_path / "m.tflite"))
    expected = rows
    for at in range(2):
        expected = np.concatenate([expected[:at], -expected[at : at + 1], expected[at + gap :]])
    np.testing.assert_array_equal(run_file(data, rows)[0], expected)
    assert ("WHILE_LOOP" in operators(data)) == stays
