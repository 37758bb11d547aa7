"""A user's operator in graphs and files: schema, body, gradient, and other tools' nodes."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnx_ferry as ferry
from tests.support.running import SESSION_ROUTES, assert_identical, build, run

DOMAIN = "test.definitions"
X = np.float32([[1, 2, 3], [4, 5, 6]])


def like(x, *_, **__):
    return x.dtype, x.shape


def define(function, shape=like, domain=DOMAIN, **options):
    return ferry.operator(domain=domain, shape=shape, compile=False, **options)(function)


def scaled(x, *, by: float = 2):
    return x * by


def foreign_model(op_type, **attributes):
    """As another exporter writes it: no body, no note, and no type for the node's result."""
    nodes = [
        helper.make_node(op_type, ["x"], ["t"], domain=DOMAIN, **attributes),
        helper.make_node("Neg", ["t"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    return helper.make_model(
        helper.make_graph(nodes, "foreign", [x], [y]),
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)],
        ir_version=8,
    )


def test_onnx_infers_and_checks_through_the_shape_rule():
    define(scaled)
    (info,) = onnx.shape_inference.infer_shapes(foreign_model("scaled")).graph.value_info
    assert helper.printable_type(info.type) == "FLOAT, nx3"
    with pytest.raises(onnx.checker.ValidationError, match="Unrecognized attribute: times"):
        onnx.checker.check_model(foreign_model("scaled", times=1.0))
    define(scaled, lambda x, by: (np.int8, x.shape))
    with pytest.raises(onnx.shape_inference.InferenceError):
        onnx.checker.check_model(foreign_model("scaled"), full_check=True)


def test_another_tools_node_runs_and_lowers():
    define(scaled, body=scaled)
    model = foreign_model("scaled", by=3)
    assert_identical(run(model, X), [-3 * X])
    assert_identical(run(ferry.lower(model), X, route="portable"), [-3 * X])
    assert_identical(run(ferry.lower(model, opset=13), X, route="portable"), [-3 * X])


@pytest.mark.parametrize(
    ("rule", "shape"),
    [
        (lambda x: x.shape[::-1], (3, "n")),
        (lambda x: (x.shape[0] * 2, x.shape[1] * 2), (None, 6)),
        (lambda x: (min(x.shape[0], 5), x.ndim), (None, 2)),
        (lambda x: (x.size, "count"), (None, None)),
        (lambda x: np.broadcast_shapes(x.shape, (1, 1, 3)), (None, None, None)),
    ],
)
def test_a_rule_may_compute_with_symbolic_sizes(rule, shape):
    op = define(scaled, lambda x, by: (x.dtype, rule(x)))
    assert op(ferry.Graph().input("x", np.float32, ["n", 3])).shape == shape


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_bodies_keep_names_and_domains_apart(route):
    def shifted(x, *, by: float = 2):
        return x + by

    def scaled_1(x):
        return x.T

    shifted.__name__ = "scaled"
    times, plus = define(scaled, body=scaled), define(shifted, domain="other", body=shifted)
    turn = define(scaled_1, lambda x: (x.dtype, x.shape[::-1]), body=lambda x: ferry.permute(x))
    model = build(lambda x: turn(plus(times(times(x), by=5))), X)
    assert_identical(run(model, X, route=route), [(X * 10 + 2).T.copy()])
    assert {node.domain for node in ferry.lower(model).graph.node} == {""}


def test_without_a_body_it_is_refused_by_name(tmp_path):
    model = build(define(scaled), X)
    with pytest.raises(ferry.FerryError, match=f"{DOMAIN}::scaled has no portable body"):
        ferry.lower(model)
    model.graph.node[0].op_type = "undefined"
    for use in (ferry.session, ferry.lower, lambda model: ferry.compile(model, tmp_path)):
        with pytest.raises(ferry.FerryError, match=f"{DOMAIN}::undefined has no portable body"):
            use(model)


def test_a_body_must_keep_the_shape_rule():
    op = define(scaled, body=lambda x, by: x.astype(np.int32))
    with pytest.raises(ferry.FerryError, match=r"body of .*scaled.*int32.*says float32"):
        build(op, X)


def test_gradients_reach_every_input():
    def product(a, b):
        return a * b

    op = define(product, gradient=lambda a, b, y, dy: (dy * b, dy * a))
    g = ferry.Graph()
    x = g.input("x", np.float32, [2, 3])
    g.output("dx", g.gradient(ferry.permute(op(x, op(x, x))), x, np.ones((3, 2), np.float32)))
    assert_identical(run(g.model(), X), [3 * X * X])
    with pytest.raises(ferry.FerryError, match="scaled has no gradient"):
        g.gradient(define(scaled)(x), x, X)


def untyped(x, *, size): ...
def open_ended(x, **attributes): ...
def defaulted(x, keep=0.5): ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: define(lambda x: x), "needs a name"),
        (lambda: define(scaled, domain="onnx_ferry"), "a domain of your own"),
        (lambda: define(untyped), "annotate the attribute size"),
        (lambda: define(open_ended), "fixed set of attributes"),
        (lambda: define(defaulted), r"attributes come after a `\*`"),
        (lambda: define(scaled, lambda x: 0), "shape must take .* 'by'"),
        (lambda: define(scaled, lambda x, by: x.shape)(X[0]), r"must give \(dtype, shape\)"),
        (lambda: define(scaled)(X, by="2"), "by must be of type float"),
        (lambda: define(scaled)(X, by=1e-60), "by must fit float32"),
        (lambda: ferry.session(foreign_model(define(scaled).__name__, b=1)), "unknown attribute"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ferry.FerryError, match=message):
        mistake()


@pytest.mark.parametrize("body", [None, lambda x, *, perm: x * 2])
def test_a_standard_operators_name_means_the_users_operator(body):
    def Transpose(x, *, perm: list[int]):  # noqa: N802
        return x * 2

    def Gather(x):  # noqa: N802
        return x + 1

    # onnxruntime would fuse the first into the product, and abort on the second.
    turn, gather = define(Transpose, body=body), define(Gather, body=body and (lambda x: x + 1))
    square = X[:, :2].copy()
    ours = build(lambda x: gather(x.builder.op.MatMul(turn(x, perm=[1, 0]), x)), square)
    theirs = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 11, "{DOMAIN}": 1]>
        g (float[2, 2] x) => (float[2, 2] y) {{
            t = {DOMAIN}.Transpose<perm = [1, 0]>(x)
            p = MatMul(t, x)
            y = {DOMAIN}.Gather(p)
        }}""")
    cases = [(model, route) for model in (ours, theirs) for route in ("direct", "pyop")]
    cases += [(ours, "portable"), (ferry.lower(theirs), "portable")] if body else []
    for model, route in cases:
        assert_identical(run(model, square, route=route), [2 * square @ square + 1])


def test_one_name_in_two_domains_does_not_break_onnx():
    code = """
import onnx_ferry as ferry
@ferry.operator(domain="mmcv", shape=lambda x: (x.dtype, x.shape))
def RoiAlign(x): ...
import onnx.reference, onnxscript
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
