import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, run

X = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture
def g():
    return ferry.Graph()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: g.op.MatMul(x, x), "MatMul.*Incompatible dimensions"),
        (lambda g, x: g.op.Add(x, np.ones(3)), "Add.*inconsistent type"),
        (lambda g, x: x + np.ones(4, np.float32), "Add.*Incompatible dimensions"),
        (lambda g, x: x.reshape([5]), "differ in size"),
        (lambda g, x: g.op.Add(x.astype(np.int8), 200), "200 does not fit the element type int8"),
        (lambda g, x: g.op.Mul(x.astype(np.int32), 0.5), "0.5 does not fit"),
        (lambda g, x: g.op.Rleu(x), "no standard operator 'Rleu'"),
        (lambda g, x: g.op.Relu(x, alpha=1), "Relu has no attribute 'alpha'"),
        (lambda g, x: g.op.Relu(x, x), "input size 2"),
        (lambda g, x: g.op.Softmax(x, axis=2), "Softmax"),
        (lambda g, x: g.op.Softmax(x, axis="last"), "attribute 'axis' must be INT"),
        (lambda g, x: g.op.Transpose(x, perm=[0]), "perm"),
        (lambda g, x: g.op.Concat(x, x), "axis"),
        (lambda g, x: x + ferry.Graph().input("z", np.float32, [3]), "belongs to another graph"),
        (lambda g, x: bool(x > 0), "no truth value"),
        (lambda g, x: g.input("x", np.float32, []), "a name of its own"),
        (lambda g, x: g.output("x", -x), "a name of its own"),
        (lambda g, x: g.input("z", np.float32, [-1]), "sizes from 0 up"),
        (lambda g, x: g.input("z", "datetime64[s]", []), "not an ONNX element type"),
        (lambda g, x: g.output("y", x, shape=[2, 4]), "differ"),
        (lambda g, x: g.constant(np.array([None])), "must hold numbers"),
        (lambda g, x: g.model(), "has no outputs"),
    ],
)
def test_a_mistake_fails_at_its_call(g, function, message):
    x = g.input("x", X.dtype, X.shape)
    with pytest.raises(ferry.FerryError, match=message):
        function(g, x)


def test_python_numbers_take_their_neighbors_type():
    model = build(lambda x: (2 * x - 1, x.astype(np.int8) / 2, np.float32([1, 2, 3]) + x), X)
    expected = [2 * X - 1, np.trunc(X / 2).astype(np.int8), np.float32([1, 2, 3]) + X]
    assert_identical(run(model, X, route="portable"), expected)


def test_constants_keep_their_bits():
    values = [np.float32([0.0]), np.float32([-0.0]), np.float32([1e-9]), np.int32([0])]
    model = build(lambda x: [x.builder.constant(value) for value in values], X)
    assert_identical(run(model, X, route="portable"), values)


def test_a_constant_is_stored_once_and_as_it_was(g):
    table = np.ones(3, np.float32)
    x = g.input("x", X.dtype, X.shape)
    g.output("y", (x + table) * table)
    table[:] = 7
    model = g.model()
    assert len(model.graph.initializer) == 1
    assert_identical(run(model, X, route="portable"), [X + 1])


def test_symbolic_dimensions_are_kept(g):
    x = g.input("x", np.float32, ["n", 3])
    values, inverse = ferry.unique(ferry.permute(g.op.Relu(x)), axis=1)
    assert inverse.shape == ("n",)
    assert values.shape[0] == 3
    assert values.shape[1] not in ("n", None, ferry.unique(x)[0].shape[0])


def test_one_value_may_be_several_outputs(g):
    x = g.input("x", X.dtype, X.shape)
    y = -x
    for name, value in (("a", y), ("b", y), ("c", x)):
        g.output(name, value)
    model = g.model()
    onnx.checker.check_model(model, full_check=True)
    assert [info.name for info in model.graph.output] == ["a", "b", "c"]
    assert_identical(run(model, X, route="portable"), [-X, -X, X])


def test_a_port_may_have_a_name_that_the_builder_also_chose(g):
    x = g.input("x", X.dtype, X.shape)
    first = g.op.Relu(x) + g.constant(X, "late")
    g.output("Relu:0", first + g.input("late", X.dtype, X.shape))
    expected = np.maximum(X, 0) + X + 1
    assert_identical(run(g.model(), X, np.ones_like(X), route="portable"), [expected])


def test_dead_nodes_are_left_out_and_building_may_go_on(g):
    x = g.input("x", X.dtype, X.shape)
    unused = ferry.permute(x)
    g.output("y", -x)
    first = g.model()
    g.output("z", unused)
    assert ([node.op_type for node in first.graph.node], len(first.functions)) == (["Neg"], 0)
    assert_identical(run(g.model(), X, route="portable"), [-X, X.T.copy()])


def test_nodes_share_a_body_only_if_it_is_the_same():
    model = build(lambda x: [ferry.unique(v)[0] for v in (x, -x, x.astype(np.int32))], X)
    assert len(model.functions) == 2
    assert model.opset_import[0].version == 21


def test_equality_adds_nodes():
    x, y = np.float32([3, 1, np.nan]), np.float32([3, 2, np.nan])
    model = build(lambda a, b: [a == 3, a != 3, a == b, a != b, y == a, y != a], x, y)
    expected = [x == 3, x != 3, x == y, x != y, x == y, x != y]
    assert_identical(run(model, x, y, route="portable"), expected)


def test_values_stay_usable_as_keys():
    g = ferry.Graph()
    a, b = (g.input(name, np.float32, [2]) for name in "ab")
    assert {a: 1, b: 2}[b] == 2
    assert None not in (a, b)
    with pytest.raises(ferry.FerryError, match="no truth value"):
        assert a == b


def test_running_statistics_share_no_constant_because_training_overwrites_them(g):
    x, ones = np.random.default_rng(0).random((4, 16), np.float32), np.ones(16, np.float32)
    inputs = g.input("x", x.dtype, x.shape), ones, 0 * ones, 0 * ones, ones
    g.output("y", g.op.BatchNormalization(*inputs, epsilon=0, training_mode=1, outputs=3)[0])
    (y,) = run(g.model(), x, route="portable")
    np.testing.assert_allclose(y, (x - x.mean(0)) / x.std(0), atol=1e-3)


def test_an_unknown_size_gets_no_name_that_another_might_share(g):
    x = g.input("x", np.float32, ["n", None])
    assert g.op.MeanVarianceNormalization(x, axes=[0]).shape == ("n", None)


@pytest.mark.parametrize(
    ("left", "right", "batch"),
    [(1, 4, None), (4, 1, 4), (1, 1, 1), ("n", "m", None), ("n", "n", "n"), ("n", 1, "n")],
)
def test_einsum_states_no_size_that_a_later_operand_may_broadcast_over(left, right, batch):
    g = ferry.Graph()
    a, b = g.input("a", np.float32, [left, 2, 3]), g.input("b", np.float32, [right, 3, 5])
    assert g.op.Einsum(a, b, equation="bij,bjk->bik").shape == (batch, 2, 5)
    of_unknown_rank = g.op.Reshape(a, g.input("shape", np.int64, ["rank"]))
    assert g.op.Einsum(of_unknown_rank, b, equation="bij,bjk->bik").type.shape is None


def test_inputs_by_name_and_lists_that_hold_sizes(g):
    x = g.input("x", np.float32, ["h", None])
    height, width = x.shape
    g.output("sized", g.op.Resize(x, sizes=[height * 2, width]))
    g.output("scaled", g.op.Resize(x, scales=[1, 6 / width]))
    g.output("product", x[0, :2] * [height, width] * [height * 2 - 1, width / 3])
    g.output("sizes", [[height, 7], [width + 1, width]])
    g.output("quotient", g.op.Shape(x) / [width, height])
    a = np.float32([[1, 2, 3]])
    want = [a.repeat(2, 0), a.repeat(2, 1), np.float32([1, 6]), np.int64([[1, 7], [4, 3]])]
    want.append(np.float64([1 / 3, 3]))
    assert_identical(run(g.model(), a, route="portable"), want)
