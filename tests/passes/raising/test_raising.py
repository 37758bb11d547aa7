import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnx_ferry as ferry
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.types.tensor_type import element_code
from onnx_ferry.passes.raising import optimize_model
from tests.support import oracles, strategies
from tests.support.running import SESSION_ROUTES, assert_identical, open_session, run
from tests.support.standard_models import op_types, parse

IDS = np.array([[5, 2, 5], [7, 2, 2]], np.int32)
UNIQUE = "g (int32[2, 3] x) => (int32[k] y) { y = Unique(x) }"


def optimized(model):
    original = model.SerializeToString()
    result = ferry.optimize(model)
    assert model.SerializeToString() == original
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert ferry.optimize(result) == result
    return result


def check(model, arrays, expected):
    result = optimized(model)
    assert "Unique" not in op_types(result.graph)
    for route in SESSION_ROUTES:
        assert_identical(run(result, *arrays, route=route), expected)
    return result


def unique_model(x, outputs, symbolic=False, **attributes):
    code = element_code(x.dtype)
    rank = x.ndim if "axis" in attributes else 1
    infos = [helper.make_tensor_value_info("y", code, [None] * rank)]
    infos += [helper.make_tensor_value_info(name, 7, [None]) for name in outputs[1:] if name]
    source = helper.make_tensor_value_info("x", code, [None] * x.ndim if symbolic else x.shape)
    node = helper.make_node("Unique", ["x"], outputs, **attributes)
    graph = helper.make_graph([node], "g", [source], infos)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 28)])


@given(st.data())
def test_unique_with_any_type_axis_order_and_outputs(data):
    dtypes = st.sampled_from([np.int32, np.float32, np.bool_, object, np.uint8, np.float16])
    x = data.draw(strategies.tensors(strategies.shapes(max_rank=3), dtypes))
    attributes = data.draw(st.sampled_from([{}, {"sorted": 0}, {"sorted": 1}])).copy()
    if x.ndim and data.draw(st.booleans()):
        attributes["axis"] = data.draw(strategies.axes(x.ndim))
    outputs = ["y", *(data.draw(st.sampled_from([name, ""])) for name in "abc")]
    outputs = outputs[: data.draw(st.integers(1, 4))]
    values, inverse, first, counts = oracles.unique(
        x, attributes.get("axis"), attributes.get("sorted", 1), index_type=np.int64
    )
    results = zip(outputs, [values, first, inverse.reshape(-1), counts], strict=False)
    model = unique_model(x, outputs, data.draw(st.booleans()), **attributes)
    check(model, [x], [array for name, array in results if name])


def test_nan_which_onnxruntime_gets_wrong():
    x = np.float32([np.nan, 1, 2, np.nan, 1])
    check(unique_model(x, ["y"]), [x], [np.float32([1, 2, np.nan])])


def test_empty_rows_on_which_onnxruntime_aborts():
    x = np.zeros((3, 0), np.float32)
    check(unique_model(x, ["y", "", "", "c"], axis=0), [x], [x[:1], np.int64([3])])


@pytest.mark.parametrize("opset", range(11, 29))
def test_every_opset(opset):
    text = """g (int32[2, 3] x) => (int32[k] y, int32 top) {
        y = Unique(x)
        top = ReduceMax<keepdims = 0>(y)
    }"""
    result = check(parse(text, opset), [IDS], [np.int32([2, 5, 7]), np.int32(7)])
    assert result.opset_import[0].version == opset


@pytest.mark.parametrize("opset", [13, 21])
def test_subgraphs(opset):
    text = """g (int32[2, 3] x, bool c) => (int32[k] y) {
        y = If(c) <
            then_branch = a () => (int32[?] p) { p = Unique<sorted = 0>(x) },
            else_branch = b () => (int32[?] q) <int64 n = {1}> {
                first = Unique(x)
                q = Loop(n, "", first) <body = l (int64 i, bool go, int32[?] s)
                    => (bool on, int32[?] t) {
                    on = Identity(go)
                    rest = Mod(s, s)
                    t = Unique(rest)
                }>
            }>
    }"""
    check(parse(text, opset), [IDS, np.True_], [np.int32([5, 2, 7])])
    check(parse(text, opset), [IDS, np.False_], [np.int32([0])])


@pytest.mark.parametrize("opset", [13, 21])
def test_functions_with_several_types_and_attribute_parameters(opset):
    imports = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    text = f"""g (int32[2, 3] x) => (int32[k] a, float[m] b) {{
        a = local.Outer(x)
        f = local.Other(x)
        b = local.Inner<order = 0>(f)
    }}
    {imports} Outer (x) => (y) {{ y = local.Inner<order = 1>(x) }}
    {imports} Inner <order> (x) => (y) {{ y = Unique<sorted: int = @order>(x) }}
    {imports} Other (x) => (y) {{ y = Cast<to = 1>(x) }}"""
    result = check(parse(text, opset), [IDS], [np.int32([2, 5, 7]), np.float32([5, 2, 7])])
    kept = [function.name for function in result.functions if function.domain == "local"]
    assert kept == ["Other"]


def test_the_type_may_come_from_the_output():
    model = parse(
        "g (float[4] x) => (float[k] y) { h = com.microsoft.Gelu(x)\n y = Unique(h) }",
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    check(model, [np.zeros(4, np.float32)], [np.zeros(1, np.float32)])


def test_nodes_may_come_in_any_order():
    model = parse("g (int32[2, 3] x) => (int32[k] y) { y = Unique(z)\n z = Neg(x) }")
    check(model, [IDS], [np.int32([-7, -5, -2])])


def test_an_input_of_unknown_rank():
    text = """g (int32[2, 3] x, int64[n] shape) => (int32[k] y, int64[m] inverse) {
        z = Reshape(x, shape)
        y, "", inverse = Unique(z)
    }"""
    expected = [np.int32([2, 5, 7]), np.int64([1, 0, 1, 2, 0, 0])]
    check(parse(text), [IDS, np.int64([3, 1, 2])], expected)


def test_a_default_is_not_taken_for_a_constant():
    text = """g (int32[2, 3] x, int64[2] shape) => (int64[2] size) <int64[2] shape = {2, 3}> {
        z = Reshape(x, shape)
        y = Unique<axis = 0>(z)
        size = Shape(y)
    }"""
    model = optimized(parse(text))
    for route in SESSION_ROUTES:
        (size,) = open_session(model, route).run(None, {"x": IDS, "shape": np.int64([6, 1])})
        assert size.tolist() == [3, 1]


def test_a_constant_unique_is_replaced_too():
    model = parse("g () => (int32[k] y) <int32[3] x = {3, 1, 3}> { y = Unique(x) }")
    check(model, [], [np.int32([1, 3])])


@pytest.mark.parametrize("opset", [13, 21])
def test_metadata_stays(opset):
    text = """g (int32[2, 3] x) => (int32[k] y) <int32[1] w = {1}> {
        [add] z = Add(x, w)
        [dedup] y = Unique(z)
    }"""

    def parts(model):
        graph = model.graph
        return [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]

    model = parse(text, opset)
    model.producer_name, model.model_version = "someone", 3
    for index, part in enumerate(parts(model)):
        part.doc_string = f"part {index}"
        part.metadata_props.add(key="index", value=str(index))
    result = optimized(model)
    assert (result.producer_name, result.model_version) == ("someone", 3)
    assert [node.name for node in result.graph.node] == ["add", "dedup"]
    for got, want in zip(parts(result), parts(model), strict=True):
        assert (got.doc_string, got.metadata_props) == (want.doc_string, want.metadata_props)


def test_a_unique_inside_a_sequence_map_stays_and_is_reported(caplog):
    model = parse("""g (float[2, 3] x) => (float[k] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        sets = SequenceMap<body = b (float[3] row) => (float[?] u) { u = Unique(row) }>(rows)
        joined = ConcatFromSequence<axis = 0>(sets)
        y = Unique(joined)
    }""")
    result = optimized(model)
    assert op_types(result.graph)[2:] == ["Unique", "ConcatFromSequence", "Distinct"]
    assert "kept the Unique that gives 'u': it is inside a SequenceMap" in caplog.text
    for route in SESSION_ROUTES:
        assert_identical(run(result, np.float32(IDS), route=route), [np.float32([2, 5, 7])])


def test_a_unique_of_an_unknown_type_stays_and_is_reported(caplog):
    model = parse("g (float[3] x) => (int64[k] y) { t = local.Other(x)\n u, y = Unique(t) }")
    assert ferry.optimize(model) == model
    assert "the type of 't' can't be inferred" in caplog.text


def test_the_changes_are_listed():
    assert optimize_model(load_model(parse(UNIQUE, 13))) == [
        "replaced the Unique that gives 'y' with Distinct",
    ]


def test_a_model_with_nothing_to_replace_stays_as_it_is():
    model = parse("g (float[2, 3] x) => (float[3, 2] y) { y = Transpose(x) }", 13)
    assert optimize_model(load_model(model)) == []
    assert optimized(model) == model


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[u] y = Unique<axis = 2>(x)", "node 'u' .*axis 2 is out of range for rank 2"),
        ("y = Unique(nothing)", "not a valid ONNX model"),
        ("y = Unique(z)\n z = Neg(y)", "not a valid ONNX model.*cycle"),
        ("y = Unique(x, x)", "Unique that gives 'y'.*input size 2"),
        ("y = Unique<axis = 1.5>(x)", "Mismatched attribute type"),
    ],
)
def test_an_invalid_node_is_refused(nodes, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.optimize(parse(f"g (int32[2, 3] x) => (int32[k] y) {{ {nodes} }}"))
