"""The rewrite driver and its patterns."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.patterns import about, constant, like
from tests.support.running import assert_identical, build, run

X = np.float32([[-2, 0.5, 3]])


def rewritten(function, pattern, rewrite, *arrays, **options):
    """The model of `function` after one rewrite, which must keep it valid and its answers."""
    arrays = arrays or (X,)
    before = build(function, *arrays)
    rules = Rewrites()
    rules.add(pattern, **options)(rewrite)
    model = ir.from_proto(before.__deepcopy__())
    run_passes(model, [rules])
    after = ir.to_proto(model)
    onnx.checker.check_model(after, full_check=True)
    assert after.graph.output == before.graph.output
    assert_identical(*(run(x, *arrays, route="portable") for x in (after, before)))
    return model


def types(model):
    return [node.op_type for node in model.graph.all_nodes()]


def doubled(node, x):
    return x + x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * 2, ["Add"]),
        (lambda x: 2 * x, ["Add"]),
        (lambda x: x * np.float32([[2]]), ["Add"]),
        (lambda x: x * 3, ["Mul"]),
        (lambda x: x * np.float32([[[2]]]), ["Mul"]),
        (lambda x: x * np.float32([2, 2, 2]), ["Mul"]),
    ],
)
def test_a_number_matches_one_element_that_widens_nothing(function, expected):
    model = rewritten(function, like.Mul("x", 2), doubled)
    assert types(model) == expected
    assert len(model.graph.initializers) == (expected == ["Mul"])


def test_about_allows_for_the_last_digit():
    near, far = np.nextafter(np.float32(2), 3), np.float32(2.00001)
    model = rewritten(
        lambda x: [x * near, x * far], like.Mul("x", about(2)), lambda _, x: -x * -near
    )
    assert types(model) == ["Neg", "Mul", "Mul"]


def test_a_name_that_recurs_is_one_value():
    model = rewritten(lambda x, y: [x + x, x + y], like.Add("x", "x"), lambda _, x: x * 2, X, X)
    assert types(model) == ["Mul", "Add"]


def test_attributes_have_their_defaults():
    pattern = like.LeakyRelu("x", alpha=0.01).called("layer")
    model = rewritten(
        lambda x: [x.builder.op.LeakyRelu(x), x.builder.op.LeakyRelu(x, alpha=0.5)],
        pattern,
        lambda node, x, layer: node.op.PRelu(x, layer.attributes["alpha"]),
    )
    assert types(model) == ["PRelu", "LeakyRelu"]


@pytest.mark.parametrize(("shared", "expected"), [(False, "Neg"), (True, "Identity")])
def test_an_inner_node_that_others_read_needs_shared(shared, expected):
    def function(x):
        minus = -x
        return [minus, -minus]

    model = rewritten(function, like.Neg(like.Neg("x")), lambda _, x: x, shared=shared)
    assert types(model) == ["Neg", expected]


def test_constants_fold_and_the_old_ones_go():
    pattern = like.Mul(like.Mul("x", constant("a")), constant("b"))
    model = rewritten(lambda x: x * 2 * 4 * 8, pattern, lambda _, x, a, b: x * (a * b))
    assert [x.const_value.numpy() for x in model.graph.initializers.values()] == [64]


def test_a_rewrite_that_declines_leaves_nothing():
    model = rewritten(lambda x: -x, "Neg", lambda node: (node.operands[0] + 1, None)[1])
    assert (types(model), list(model.graph.initializers)) == (["Neg"], [])


def test_a_rewrite_never_sees_its_own_nodes():
    model = rewritten(lambda x: -x, like.Neg("x"), lambda _, x: -(x * 1))
    assert types(model) == ["Mul", "Neg"]


def test_bodies_are_rewritten_and_see_outer_values():
    g = ferry.Graph()
    x = g.input("x", np.float32, X.shape)
    step = lambda _, y: g.cond(np.True_, lambda: y * 2, lambda: x * 2)  # noqa: E731
    g.output("y", g.loop(step, [x], count=3)[0])
    model, rules = ir.from_proto(g.model()), Rewrites()
    rules.add(like.Mul("x", 2))(doubled)
    assert rules(model).modified
    assert "Mul" not in types(model)
    assert_identical(run(ir.to_proto(model), X, route="portable"), [X * 8])


def test_a_rewrite_must_keep_the_type():
    with pytest.raises(ferry.FerryError, match=r"\(Neg\): a rewrite changed .* to float64"):
        rewritten(lambda x: -x, like.Neg("x"), lambda _, x: x.astype(np.float64))
