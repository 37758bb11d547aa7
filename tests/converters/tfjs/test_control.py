"""Both forms of control flow. `recorded_models.py` holds them against TensorFlow.js too."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import open_session, run
from tests.support.tfjs_control import Frames, Functions, for_each, length, reserve
from tests.support.tfjs_files import GraphModel, assert_close, random, run_file, tensor

FLOATS = {"element_dtype": np.float32}


@pytest.fixture(params=[Frames, Functions])
def form(request):
    return request.param(GraphModel())


def control_nodes(graph):
    """The Loop and If nodes, each before those inside it."""
    found = []
    for node in graph.node:
        found += [node.op_type] * (node.op_type in ("If", "Loop"))
        found += [x for item in node.attribute for x in control_nodes(item.g)]
    return found


def test_nested_loops_and_branches(form, tmp_path):
    """The steps that each number up to n takes to reach 1."""
    g = form.g

    def collatz(x, steps):
        (x,) = form.cond(
            g.node("Equal", g.node("FloorMod", x, 2), 0),
            lambda x: [g.node("FloorDiv", x, 2)],
            lambda x: [g.node("AddV2", g.node("Mul", x, 3), 1)],
            [x],
        )
        return [x, g.node("AddV2", steps, 1)]

    def count(i, counts):
        start = [g.node("AddV2", i, 1), 0]
        _, steps = form.loop(lambda x, steps: g.node("Greater", x, 1), collatz, start)
        return [g.node("TensorListSetItem", counts, i, steps)]

    (counts,) = for_each(form, g.placeholder(np.int32, []), count, [reserve(g, dtype=np.int32)])
    model = ferry.convert(g.write(tmp_path, g.node("TensorListStack", counts, -1)))
    assert control_nodes(model.graph) == ["Loop", "Loop", "If"]
    for n in (0, 1, 7):
        assert run(model, tensor(n))[0].tolist() == [0, 1, 7, 2, 5, 8, 16][:n]


def map_over_batch(form, shape):
    """As the Object Detection API's `map_fn` is: arrays in and out, with a clip or a pad."""
    g = form.g
    x = g.placeholder(np.float32, shape)
    source, target = (g.node("TensorArrayV3", length(g, x), dtype=np.float32) for _ in "st")
    places = g.node("Range", 0, length(g, x), 1, Tidx=np.int32)
    rows = g.node("TensorArrayScatterV3", source, places, x, f"{source}:1")

    def body(i, flow, source, rows, target):
        row = g.node("TensorArrayReadV3", source, i, rows)
        kept = g.node("GatherNd", row, g.node("Where", g.node("Greater", row, 0.0)))
        (fitted,) = form.cond(
            g.node("Greater", length(g, kept), 2),
            lambda y: [g.node("Slice", y, [0], [2])],
            lambda y: [g.node("Slice", g.node("Pad", y, [[0, 2]]), [0], [2])],
            [kept],
        )
        return [g.node("TensorArrayWriteV3", target, i, fitted, flow)]

    (flow,) = for_each(form, length(g, x), body, [f"{target}:1"], [source, rows, target])
    return g.node("TensorArrayGatherV3", target, places, flow)


@pytest.mark.parametrize(("batch", "nodes"), [(-1, ["Loop", "If"]), (1, ["If"])])
def test_a_map_over_the_batch(form, batch, nodes, tmp_path):
    path = form.g.write(tmp_path, map_over_batch(form, [batch, 4]))
    assert control_nodes(ferry.convert(path).graph) == nodes
    x, want = tensor([[1.0, -2, 3, 4], [-1, 5, 0, 0], [0, 0, 0, 0]]), [[1.0, 3], [5, 0], [0, 0]]
    size = 3 if batch < 0 else 1
    assert_close(run_file(path, x[:size])[0], want[:size])


def test_weights_stay_constants_and_a_filled_list_is_not_carried(form, tmp_path):
    g, weights, x = form.g, random(3, 3), random(4, 2, 3)
    steps = g.node("TensorListFromTensor", given := g.placeholder(np.float32, [-1, 2, 3]), -1)

    def body(i, state, filled, steps, weights, axis):
        row = g.node("TensorListGetItem", steps, i, -1)
        state = g.node("Tanh", g.node("AddV2", row, g.node("MatMul", state, weights)))
        return [state, g.node("TensorListSetItem", filled, i, g.node("Sum", state, axis))]

    initial, constants = [np.zeros((2, 3), np.float32), reserve(g)], [steps, weights, [1]]
    _, filled = for_each(form, length(g, given), body, initial, constants)
    path = g.write(tmp_path, g.node("TensorListStack", filled, -1))
    (loop,) = [node for node in ferry.convert(path).graph.node if node.op_type == "Loop"]
    assert len(loop.input[2:]) == 2  # The counter and the state.
    state = np.zeros((2, 3))
    want = [(state := np.tanh(row + state @ weights)).sum(1) for row in x]
    assert_close(run_file(path, x)[0], np.array(want))


@pytest.mark.parametrize(
    ("step", "want"), [(-1, [3, 2, 1]), (0, [0, 0, 3]), (2, [0, 0, 1, 0, 2, 0, 3])]
)
def test_items_are_written_in_any_order(form, step, want, tmp_path):
    g = form.g

    def body(i, filled):
        place = g.node("AddV2", g.node("Mul", i, step), 2)
        return [g.node("TensorListSetItem", filled, place, g.node("AddV2", i, 1))]

    (filled,) = for_each(form, g.placeholder(np.int32, []), body, [reserve(g, dtype=np.int32)])
    path = g.write(tmp_path, g.node("TensorListStack", filled, -1))
    assert run_file(path, tensor(3))[0].tolist() == want


def test_a_list_that_only_a_branch_adds_to(form, tmp_path):
    g = form.g
    x = g.placeholder(np.float32, [-1, -1])

    def body(i, kept, x):
        row = g.node("GatherV2", x, i, 0)
        return form.cond(
            g.node("Less", g.node("Sum", row, [0]), 0.0),
            lambda kept, row: [kept],
            lambda kept, row: [g.node("TensorListPushBack", kept, row)],
            [kept, row],
        )

    (kept,) = for_each(form, length(g, x), body, [g.node("EmptyTensorList", -1, -1, **FLOATS)], [x])
    popped = g.node("TensorListPopBack", kept, -1)
    path = g.write(tmp_path, g.node("TensorListStack", popped, -1), f"{popped}:1")
    x = random(9, 2)
    rest, last = run_file(path, x)
    assert_close(np.vstack([rest, last]), x[x.sum(1) >= 0])


def test_a_variable_may_grow(form, tmp_path):
    g = form.g
    (y,) = form.loop(
        lambda x: g.node("Less", length(g, x), 7),
        lambda x: [g.node("ConcatV2", x, x, 0)],
        [g.placeholder(np.int32, [2])],
    )
    assert run_file(g.write(tmp_path, y), tensor([1, 2]))[0].tolist() == [1, 2] * 4


def test_branches_on_one_predicate_may_follow_and_hold_each_other(form, tmp_path):
    g = form.g
    flag, x = g.placeholder(bool, []), g.placeholder(np.int32, [])

    def inner(x, flag):
        return [*form.cond(flag, lambda x: [g.node("Neg", x)], lambda x: [x], [x]), g.const(10)]

    a, b = form.cond(flag, inner, lambda x, flag: [x, g.const(20)], [x, flag])
    (c,) = form.cond(flag, lambda a, b: [g.node("Add", a, b)], lambda a, b: [b], [a, b])
    path = g.write(tmp_path, a, c)
    assert [y.item() for y in run_file(path, tensor(True), tensor(3))] == [-3, 7]
    assert [y.item() for y in run_file(path, tensor(False), tensor(3))] == [3, 20]


def test_a_branch_that_the_shapes_rule_out_need_not_fit_them(form, tmp_path):
    g = form.g
    x = g.placeholder(np.int32, [2])
    (y,) = form.cond(
        g.node("Greater", length(g, x), 5),
        lambda x: [g.node("Slice", x, [0], [5])],
        lambda x: [g.node("Neg", x)],
        [x],
    )
    assert run_file(g.write(tmp_path, y), tensor([1, 2]))[0].tolist() == [-1, -2]


def test_a_training_branch_vanishes_and_an_assertion_is_no_output(tmp_path):
    g = GraphModel()
    x, training = g.placeholder(np.float32, [1]), g.node("PlaceholderWithDefault", False)
    (y,) = Frames(g).cond(training, lambda x: [g.node("RandomUniform", x)], lambda x: [x], [x])
    g.node("Assert", g.node("Neg", y, name="checked"))
    g.node("Neg", y, name="y")
    path = g.write(tmp_path, edit=lambda document: document.pop("signature"))
    assert [y.tolist() for y in run_file(path, tensor([2.0]))] == [[-2]]


def test_a_function_names_outputs(tmp_path):
    form = Functions(g := GraphModel())
    ranked = lambda x: [g.node("TopKV2", x, 2) + ":indices:0"]  # noqa: E731
    (y,) = form.cond(True, ranked, ranked, [g.placeholder(np.float32, [3])])
    assert_close(run_file(g.write(tmp_path, y), tensor([1.0, 5, 3]))[0], [1, 2])


def test_cutting_before_and_behind_a_loop(form, tmp_path):
    g = form.g
    x = g.node("Neg", g.placeholder(np.int32, []), name="before")
    (y,) = for_each(form, 3, lambda i, x: [g.node("Mul", x, 2)], [x])
    path = g.write(tmp_path, g.node("Frobnicate", y))
    for name, want in (("before", -5), (y, -40)):
        assert run(ferry.convert(path, outputs=[name]), tensor(5))[0] == want


def test_a_list_must_have_one_shape_and_the_item_that_is_read(tmp_path):
    g = GraphModel()
    x, y = (g.placeholder(np.float32, [-1, -1]) for _ in "xy")
    both = g.node("TensorListPushBack", g.node("TensorListPushBack", reserve(g), x), y)
    path = g.write(tmp_path, g.node("TensorListGetItem", both, g.placeholder(np.int32, []), -1))
    assert_close(run_file(path, random(2, 3), -random(2, 3), tensor(1))[0], -random(2, 3))
    for second, index in ((random(3, 2), 0), (random(2, 3), -1), (random(2, 3), 2)):
        with pytest.raises(Exception, match="out of data bounds"):
            run_file(path, random(2, 3), second, tensor(index))


def nested(form, depth, x):
    if not depth:
        return [form.g.node("Neg", x)]
    positive = form.g.node("Greater", x, depth)
    return form.cond(positive, lambda x: nested(form, depth - 1, x), lambda x: [x], [x])


def test_nesting_has_a_limit(form, tmp_path):
    x = form.g.placeholder(np.int32, [])
    path = form.g.write(tmp_path, *nested(form, 16, x))
    onnx.checker.check_model(model := ferry.convert(path))
    assert [run(model, tensor(n))[0] for n in (17, 5)] == [-17, 5]
    for depth in (17, 60):
        with pytest.raises(ferry.FerryError, match="nested more than 16"):
            ferry.convert(form.g.write(tmp_path, *nested(form, depth, x)))


@pytest.mark.parametrize(("callee", "message"), [(0, "nested more than"), (1, "may expand")])
def test_functions_that_call_themselves_or_double(callee, message, tmp_path):
    form = Functions(g := GraphModel())

    def calling(number):
        called = {"func": {"name": f"function{number}"}}
        return lambda x: [g.node("If", x, x, then_branch=called, else_branch=called)]

    for number in range(14):
        form.function(calling((number + 1) * callee), 1)
    form.function(lambda x: [x], 1)
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(g.write(tmp_path, *calling(0)(g.placeholder(bool, []))))


def test_a_rewired_graph_gives_a_model_that_loads_or_a_refusal(form, tmp_path):
    g, rng, refused = form.g, np.random.default_rng(0), 0
    y = map_over_batch(form, [-1, 4])
    graphs = [g.nodes, *(function["nodeDef"] for function in g.library)]
    edges = [
        (nodes, x["input"], i) for nodes in graphs for x in nodes for i in range(len(x["input"]))
    ]
    for index in rng.choice(len(edges), 12, replace=False):
        nodes, inputs, place = edges[index]
        kept, inputs[place] = inputs[place], nodes[rng.integers(len(nodes))]["name"]
        try:
            open_session(ferry.convert(g.write(tmp_path, y)), "portable")
        except ferry.FerryError:
            refused += 1
        inputs[place] = kept
    assert 0 < refused < 12


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda g, x: g.node("Exit", x), "does not read the Switch"),
        (lambda g, x: g.node("Enter", x, frame_name="f"), "lies inside a loop"),
        (lambda g, x: g.node("Merge", x, g.node("Neg", x)), "no one predicate"),
        (lambda g, x: g.node("While", x, cond={"func": {"name": "f"}}), "no function 'f'"),
        (lambda g, x: reserve(g), "output 'output_0': needs a tensor, got a tensor list"),
        (lambda g, x: g.node("Neg", reserve(g)), "needs a tensor, got a tensor list"),
        (lambda g, x: g.node("TensorListLength", x), "needs a tensor list"),
        (lambda g, x: g.node("TensorListStack", reserve(g), -1), "no known rank"),
    ],
)
def test_refusals(output, message, tmp_path):
    g = GraphModel()
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(g.write(tmp_path, output(g, g.placeholder(np.float32, [2]))))
