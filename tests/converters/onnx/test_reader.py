"""What the reader proves, and that the writer gives back what it was given."""

import pytest

from onnx_ferry.converters.onnx.reader import read
from onnx_ferry.converters.onnx.writer import write
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.rewriting.inspection import own_values, shape_of
from tests.support.standard_models import parse


def shapes(text):
    read(model := load_model(parse(text)))
    return {x.name: shape_of(x) for graph in model.graphs() for x in own_values(graph)}


def test_sizes_are_equal_only_where_that_follows():
    found = shapes("""g (float[N, 3] a, float[N, 3] b) => (y) <float[7, 7] c> {
        c = Add(a, b) d = Mul(c, a) e = Neg(a) y = Sub(d, e) }""")
    assert found["a"] == found["e"] == ("N", 3)
    assert found["c"] == found["d"] == found["y"]
    assert len({found[name] for name in "abc"}) == 3


def test_a_reshape_follows_the_arithmetic_of_sizes():
    found = shapes("""g (float[N, 4, 6] x) => (y) <int64[1] zero = {0}, int64[2] rest = {-1, 2}> {
        s = Shape(x) n = Gather(s, zero) target = Concat<axis = 0>(n, rest)
        y = Reshape(x, target) }""")
    assert found["y"] == ("N", 12, 2)


def test_a_loops_state_keeps_only_the_sizes_that_never_change():
    found = shapes("""g (float[2, 3] x) => (y, rows) <int64 turns = {5}> {
        y, rows = Loop(turns, "", x) <body = turn (int64 i, bool go, float[2, 3] state)
            => (bool on, float[2, 3] next, float[2, 3] row) {
            on = Identity(go) next = Concat<axis = 0>(state, x) row = Neg(x) }> }""")
    assert (
        [type(size) for size in found["state"]] == [type(size) for size in found["y"]] == [str, int]
    )
    assert found["rows"] == (5, 2, 3)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "a = Clip<min = 0.5, max = 2.0>(x) y = Slice<starts = [0], ends = [1], axes = [1]>(a)"),
        (9, "a = Pad<pads = [0, 1, 0, 0], value = 1.5>(x) y = ReduceSum<axes = [0]>(a)"),
        (11, "a, b = Split(x) c = Unsqueeze<axes = [0]>(a) y = Softmax<axis = 1>(c)"),
        (13, "a = local.Unknown<mode = 3>(x) y = ReduceMax<axes = [1]>(a)"),
    ],
)
def test_nodes_return_to_the_opset_that_they_came_in(opset, nodes):
    def spelled(model):
        return [(x.op_type, x.input, sorted(map(str, x.attribute))) for x in model.graph.node]

    source = parse(f"g (float[N, 4] x) => (y) {{ {nodes} }}", opset)
    original = read(model := load_model(source))
    assert model.opset_imports[""] == 18
    write(model, original)
    assert model.opset_imports[""] == opset
    assert spelled(to_proto(model)) == spelled(source)
