import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_ferry as ferry
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.operator import operator_name
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.passes.lowering import lower_model
from tests.support import oracles, strategies
from tests.support.running import assert_identical, build, run
from tests.support.standard_models import parse, run_reference

IDS = np.array([[5, 2, 5], [7, 2, 2]], np.int32)


def lowered(model):
    original = model.SerializeToString()
    result = ferry.lower(model)
    assert model.SerializeToString() == original
    onnx.checker.check_model(result, full_check=True)
    assert not result.functions
    assert [opset.domain for opset in result.opset_import] == [""]
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    return result


def check(model, arrays, expected):
    result = lowered(model)
    assert_identical(run(result, *arrays, route="portable"), expected)
    with np.errstate(all="ignore"):
        answers = run_reference(result, *arrays)
    assert_identical([x.astype(object) if x.dtype.kind == "U" else x for x in answers], expected)


def check_function(data, function, arrays, expected):
    model = build(function, *arrays, symbolic=data.draw(st.booleans()))
    if data.draw(st.booleans()):  # As onnx.helper would make it.
        del model.functions[:], model.graph.value_info[:]
        for node in model.graph.node:
            node.op_type = operator_name(node.op_type)
    check(model, arrays, expected)


@given(st.data())
def test_distinct(data):
    x = data.draw(strategies.tensors(strategies.shapes(max_rank=3)))
    options = {
        "axis": data.draw(st.none() | strategies.axes(x.ndim)) if x.ndim else None,
        "sorted": data.draw(st.booleans()),
        "equal_nan": data.draw(st.booleans()),
        "index_type": data.draw(st.sampled_from([np.int32, np.int64])),
    }

    def function(x):
        return ferry.unique(x, return_index=True, return_counts=True, **options)

    check_function(data, function, [x], oracles.unique(x, **options))


@given(st.data())
def test_batch_gather(data):
    values = data.draw(strategies.tensors(strategies.shapes(min_rank=1)))
    axis = data.draw(strategies.axes(values.ndim))
    batch_dims = data.draw(st.integers(0, axis % values.ndim))
    size, wrap = values.shape[axis], data.draw(st.booleans())
    mode = data.draw(st.sampled_from(["error", "zero"])) if size else "zero"
    margin = 2 * (mode == "zero")
    shape = values.shape[:batch_dims] + data.draw(strategies.shapes(max_rank=2))
    indices = np.random.default_rng(0).integers(-size * wrap - margin, size + margin, shape)
    indices = np.asarray(indices, data.draw(st.sampled_from([np.int8, np.int32, np.int64])))
    options = {"axis": axis, "batch_dims": batch_dims, "wrap_negative": wrap, "out_of_range": mode}
    expected = oracles.gather(values, indices, **options)
    check_function(data, lambda v, i: ferry.gather(v, i, **options), [values, indices], [expected])


@given(st.data())
def test_permute(data):
    x = data.draw(strategies.tensors(strategies.shapes()))
    perm = data.draw(st.none() | st.permutations(range(x.ndim)))
    check_function(data, lambda x: ferry.permute(x, perm), [x], [x.transpose(perm).copy()])


@given(st.data())
def test_unstack(data):
    x = data.draw(strategies.tensors(strategies.shapes(min_rank=1).filter(any)))
    axis = data.draw(strategies.axes(x.ndim).filter(lambda axis: x.shape[axis]))
    expected = [piece.copy() for piece in oracles.unstack(x, axis)]
    check_function(data, lambda v: ferry.unstack(v, axis, count=x.shape[axis]), [x], expected)


@pytest.mark.parametrize("double_round", [0, 1])
@pytest.mark.parametrize("axis", [0, -1])
def test_rescale(axis, double_round):
    x = np.random.default_rng(0).integers(-(2**20), 2**20, (3, 3), np.int32)
    vectors = np.int32([2**30 + 7, 2**31 - 1, 12345]), np.int8([40, 33, 20]), np.int32([1, -9, 0])
    column = (-1, 1) if axis == 0 else (-1,)
    multiplier, shift, bias = (v.astype(np.int64).reshape(column) for v in vectors)
    nudge = double_round * (shift > 31) * np.where(x + bias < 0, -(2**30), 2**30)
    expected = ((x + bias) * multiplier + (1 << (shift - 1)) + nudge) >> shift
    operator = Rescale(axis=axis, double_round=double_round, output_type=onnx.TensorProto.INT32)
    check(build(lambda x: operator(x, *vectors), x), [x], [expected.astype(np.int32)])


@pytest.mark.parametrize("index", [3, -1])
def test_a_bad_index_stays_an_error(index):
    values, indices = np.ones((2, 3, 1), np.float32), np.int32([[index], [0]])
    model = lowered(build(ferry.gather, values, indices))
    with pytest.raises(Exception, match="an index is out of range"):
        run(model, values, indices, route="portable")
    with pytest.raises(IndexError):
        run_reference(model, values, indices)


@pytest.mark.parametrize("opset", [11, 13, 17, 18, 28])
def test_bare_nodes_in_functions_and_subgraphs(opset):
    text = f"""g (int32[2, 3] x, bool c) => (int32[k] y, int32[k] n, int32[?, ?] z) {{
        y, inverse, "", n = onnx_ferry.Distinct(x)
        z = If(c) <
            then_branch = a () => (int32[3, 2] p) {{ p = local.Flip(x) }},
            else_branch = b () => (int32[2, 3] q) {{ q = Identity(x) }}>
    }}
    <domain: "local", opset_import: ["": {opset}, "onnx_ferry": 1]>
    Flip (x) => (y) {{ y = onnx_ferry.Permute(x) }}"""
    expected = [np.int32([5, 2, 7]), np.int32([2, 3, 1]), IDS.T.copy()]
    check(parse(text, opset), [IDS, np.array(True)], expected)


def test_bodies_are_rebuilt_for_a_model_whose_opset_was_changed():
    model = build(ferry.unique, IDS)
    model.opset_import[0].version = 25
    check(model, [IDS], oracles.unique(IDS)[:2])


def test_a_function_may_import_another_opset_only_if_its_operators_are_the_same():
    text = """g (int32[2, 3] x) => (int32[?, ?] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 14]> F (x) => (y) { y = %s(x) }"""
    check(parse(text % "Neg"), [IDS], [-IDS])
    with pytest.raises(ferry.FerryError, match="uses ReduceMax of opset 14"):
        ferry.lower(parse(text % "ReduceMax"))


def test_layer_names_stay():
    model = build(lambda x: ferry.unique(ferry.permute(x)), IDS)
    model.graph.node[0].name, model.graph.node[1].name = "turn", "dedup"
    names = [node.name for node in lowered(model).graph.node]
    assert names[0] == "turn"
    assert {name.split("/")[0] for name in names[1:]} == {"dedup"}


def test_a_function_may_give_its_input_or_one_value_twice():
    text = """g (int32[2, 3] x) => (int32[2, 3] a, int32[2, 3] b, int32[2, 3] c) {
        a, b, c = local.F(x)
    }
    <domain: "local", opset_import: ["": 21]> F (x) => (x, y, y) { y = Neg(x) }"""
    check(parse(text), [IDS], [IDS, -IDS, -IDS])


def test_a_model_too_old_for_a_body_is_moved_up():
    model = parse("g (int32[2, 3] x) => (int32[k] y) { y, i = onnx_ferry.Distinct(x) }", 9)
    check(model, [IDS], [np.int32([5, 2, 7])])


def test_the_changes_are_listed():
    model = load_model(build(lambda x: ferry.unique(ferry.permute(ferry.permute(x))), IDS))
    assert lower_model(model) == ["lowered 2 Permute nodes", "lowered 1 Distinct node"]
    assert lower_model(model) == []


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[n] y = onnx_ferry.Shuffle(x)", "node 'n' .*no such operator"),
        ("y = onnx_ferry.Permute<perm = [0, 0]>(x)", "perm must name each"),
        ("y = onnx_ferry.Permute<axis = 0>(x)", "unknown attribute 'axis'"),
        ('y = onnx_ferry.BatchGather(x, "")', "no optional inputs"),
        ("h = local.Unknown(x)\n y = onnx_ferry.Permute(h)", "the type of 'h' can't be inferred"),
    ],
)
def test_an_invalid_node_is_refused(nodes, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.lower(parse(f"g (int32[2, 3] x) => (int32[?, ?] y) {{ {nodes} }}"))


def test_recursive_functions_are_refused():
    text = """g (int32[2] x) => (int32[2] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    with pytest.raises(ferry.FerryError, match="local::F calls itself"):
        ferry.lower(parse(text))
