import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.files.protos import all_nodes
from onnx_ferry.runtime import direct
from tests.support.running import assert_identical, build, run

bridges = pytest.mark.parametrize("bridge", ["direct", "pyop"])
IDS = np.int32([3, 1, 3, 2])


def parse(graph, opset=21, domain='"onnx_ferry": 1'):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, {domain}]>{graph}'
    )


def unbound(model, bridge="auto"):
    nodes = all_nodes(ferry.bind(model, bridge).graph.node)
    return [node.op_type for node in nodes if node.domain == "onnx_ferry"]


@bridges
def test_bind_and_register_in_either_order(bridge):
    model = build(ferry.unique, IDS, symbolic=True)
    before = model.SerializeToString()
    options = ferry.register(ferry.register(onnxruntime.SessionOptions()))
    bound = ferry.bind(model, bridge)
    assert model.SerializeToString() == before
    assert not bound.functions
    assert b"OnnxFerry" not in before
    session = onnxruntime.InferenceSession(bound.SerializeToString(), options)
    assert session.run(None, {"x0": IDS})[0].tolist() == [3, 1, 2]
    assert ferry.session(model, options).run(None, {"x0": IDS})[0].tolist() == [3, 1, 2]


@bridges
def test_nodes_inside_if_and_loop(bridge):
    g = ferry.Graph()
    x = g.input("x", np.int32, ["n"])

    def step(_, state):
        return g.cond(g.op.Size(state) > 3, lambda: ferry.unique(state)[0], lambda: state + state)

    g.output("y", g.loop(step, [x], count=2)[0])
    assert unbound(g.model(), bridge) == []
    assert run(g.model(), IDS, route=bridge)[0].tolist() == [6, 2, 4]


@bridges
def test_bare_nodes_after_standard_ones_and_without_a_domain_import(bridge):
    model = parse(
        """g (int32[n] x) => (int32[k] values, int32[k] counts) {
            negated = Neg(x)
            values, "", "", counts = onnx_ferry.Distinct<sorted = 1>(negated)
        }""",
        opset=13,
        domain='"unused": 1',
    )
    assert_identical(run(model, IDS, route=bridge), [np.int32([-3, -2, -1]), np.int32([2, 1, 1])])


@bridges
@pytest.mark.parametrize("opset", [13, 21, 28])
def test_a_bare_node_that_no_bridge_takes_gets_a_body(bridge, opset):
    model = parse(
        """g (string[n] x) => (string[k] values, int32[n] reversed) {
            values, inverse = onnx_ferry.Distinct(x)
            reversed = onnx_ferry.Permute(inverse)
        }""",
        opset,
    )
    values, inverse = run(model, np.array(["b", "a", "b"], object), route=bridge)
    assert (values.tolist(), inverse.tolist()) == (["b", "a"], [0, 1, 0])


@bridges
def test_nodes_inside_a_function_that_is_called_with_two_types(bridge):
    model = parse(
        """g (int8[1, 2] a, double[1, 2] b) => (int8[2, 1] c, double[2, 1] d) {
            c = local.flip(a)
            d = local.flip(b)
        }
        <domain: "local", opset_import: ["": 21, "onnx_ferry": 1]>
        flip (x) => (y) { y = onnx_ferry.Permute(x) }""",
        domain='"onnx_ferry": 1, "local": 1',
    )
    arrays = [np.int8([[1, 2]]), np.float64([[3, 4]])]
    assert_identical(run(model, *arrays, route=bridge), [x.T for x in arrays])


def test_pyop_leaves_float16_to_the_portable_body():
    model = build(ferry.unique, np.zeros(2, np.float16), symbolic=True)
    assert (unbound(model, "pyop"), unbound(model, "direct")) == (["Distinct"], [])


def test_pyop_takes_only_what_pays_for_a_call_and_its_copies():
    large = np.zeros((300, 300), np.int32)
    assert unbound(build(ferry.unique, IDS), "pyop") == ["Distinct"]
    assert unbound(build(ferry.unique, large), "pyop") == []
    assert unbound(build(ferry.unique, IDS, symbolic=True), "pyop") == []
    assert unbound(build(ferry.permute, large), "pyop") == ["Permute"]
    g = ferry.Graph()
    g.output("y", ferry.unique(g.input("x", np.int32, ["batch", 8]))[0])
    assert unbound(g.model(), "pyop") == ["Distinct"]


@pytest.mark.parametrize("loops", [False, True])
def test_pyop_leaves_a_users_operator_to_a_body_that_does_not_loop(loops):
    def body(x):
        g = x.builder
        return loop(g, lambda _, y: y + y, [x], g.op.Size(x))[0] if loops else x * 16

    @ferry.operator(domain="paying", shape=lambda x: (x.dtype, x.shape), body=body, compile=False)
    def scaled(x):
        return x * 16

    model = build(scaled, IDS, symbolic=True)
    assert any(x.op_type == "Call" for x in ferry.bind(model, "pyop").graph.node) == loops
    assert run(model, IDS, route="pyop")[0].tolist() == [48, 16, 48, 32]


def test_a_node_on_constants_is_left_for_onnxruntime_to_fold():
    g = ferry.Graph()
    g.output("y", ferry.permute(g.constant(np.eye(2, 3))))
    assert unbound(g.model()) == ["Permute"]


def test_auto_takes_pyop_where_there_is_no_direct_bridge(monkeypatch):
    model = build(ferry.unique, IDS)
    ferry.session(model)
    monkeypatch.setattr(direct, "available", lambda: False)
    assert ferry.bind(model) == ferry.bind(model, "pyop")
    with pytest.raises(ferry.FerryError, match="no direct bridge"):
        ferry.session(model, bridge="direct")


def test_a_path_with_external_data(tmp_path):
    table = np.arange(2000.0)
    model = build(lambda i: ferry.gather(table, i, axis=0, batch_dims=0), IDS)
    onnx.save(model, tmp_path / "m é.onnx", save_as_external_data=True, location="weights")
    assert_identical(ferry.session(tmp_path / "m é.onnx").run(None, {"x0": IDS}), [table[IDS]])


@pytest.mark.parametrize(
    ("node", "domain", "words"),
    [
        ("y = onnx_ferry.Permute<perm = [0]>(x)", 1, "one entry an axis"),
        ("y = onnx_ferry.Permute<axis = 0>(x)", 1, "unknown attribute 'axis'"),
        ("y = onnx_ferry.Rotate(x)", 1, "no such operator"),
        ("y = onnx_ferry.Permute(x)", 2, "upgrade onnx-ferry"),
        ("values, y = onnx_ferry.Distinct(x)", 1, r"'y' is declared as float32.*but is int32"),
        ("y = NoSuchOperator(x)", 1, "onnxruntime cannot load"),
    ],
)
def test_refusals(node, domain, words):
    model = parse(
        f"g (float[2, 2] x) => (float[2, 2] y) {{ {node} }}", domain=f'"onnx_ferry": {domain}'
    )
    with pytest.raises(ferry.FerryError, match=words):
        ferry.session(model)


def test_a_kernel_that_is_not_loaded_is_an_error():
    bound = ferry.bind(build(ferry.unique, IDS), "direct")
    next(item for item in bound.graph.node[0].attribute if item.name == "kernels").ints[0] = -1
    with pytest.raises(ferry.FerryError, match="bind in this process"):
        ferry.session(bound)


def test_bad_arguments(tmp_path):
    with pytest.raises(ferry.FerryError, match="bridge must be"):
        ferry.session(build(ferry.unique, IDS), bridge="fast")
    with pytest.raises(ferry.FerryError, match=r"absent\.onnx: cannot read"):
        ferry.session(tmp_path / "absent.onnx")
    with pytest.raises(ferry.FerryError, match="got int"):
        ferry.session(3)
