"""PyTorch's spellings are raised, and give what plain onnxruntime gave on one thread before."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from benchmarks import pytorch_bags as bags
from benchmarks import pytorch_graphs as graphs
from onnx_ferry.passes.raising import policy
from tests.support.running import assert_identical, open_session, run, run_session
from tests.support.standard_models import op_types

RNG = np.random.default_rng(0)
SLOW = {"Expand", "GatherElements", "GatherND", "Loop", "ScatterElements", "ScatterND"}
both_shapes = pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])


@pytest.fixture(autouse=True)
def _nothing_is_small(monkeypatch):
    monkeypatch.setattr(policy, "SMALL_BYTES", 0)


def sizes(symbolic, **numbers):
    return {name: name if symbolic else number for name, number in numbers.items()}


def floats(*shape):
    """Sums of these are exact in any order."""
    return RNG.choice(np.float32([*range(-9, 10), np.nan, np.inf, -np.inf]), shape)


def check(model, *cases):
    """The operators of the optimized model, which gives the same results and errors."""
    result = ferry.optimize(model)
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert ferry.optimize(result) == result
    before = open_session(model, "portable")
    for after in (open_session(result, route, threads=2) for route in ("portable", "direct")):
        for arrays in cases:
            try:
                expected = run_session(before, arrays)
            except Exception:
                with pytest.raises(Exception, match="ONNXRuntimeError"):
                    run_session(after, arrays)
                continue
            for got, want in zip(run_session(after, arrays), expected, strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
    return set(op_types(result.graph))


def index_cases(size, shape):
    """Negative indices too, and then one past each end."""
    valid = RNG.integers(-size, size, shape)
    return [valid, np.where(valid == valid.max(), size, valid), valid * 0 - size - 1]


@both_shapes
@pytest.mark.parametrize(
    "graph", [graphs.gather, lambda **x: graphs.gather(**x, modulo=True), graphs.index_by_batch]
)
def test_gathers(graph, symbolic):
    cases = [(floats(3, 7, 5), i) for i in index_cases(7, (3, 4))]
    found = check(graph(**sizes(symbolic, n=3, k=7, w=4, c=5)), *cases)
    assert "BatchGather" in found
    assert not found & SLOW


@pytest.mark.parametrize("opset", [13, 17, 23])
@pytest.mark.parametrize(
    "node", ["GatherElements<axis = 1>(v, e)", "ScatterElements<axis = 1>(v, e, u)"]
)
def test_sizes_that_only_a_run_can_compare(node, opset):
    inputs = "float[a, b, c] v, int32[d, w, 1] i, int64[r] s, float[f, g, h] u"
    model = graphs.model(inputs, "float[?, ?, ?] y", f"e = Expand(i, s) y = {node}", opset)
    cases = [
        (floats(3, 7, 5), RNG.integers(-7, 7, (d, 4, 1), np.int32), np.int64(s), floats(*shape))
        for d, s, shape in [
            (3, [1, 1, 5], (3, 4, 5)),
            (3, [5], (3, 4, 5)),
            (1, [3, 4, 5], (3, 4, 5)),
            (2, [1, 1, 5], (2, 4, 5)),
            (3, [1, 2], (3, 4, 2)),
            (3, [6], (3, 4, 6)),
        ]
    ]
    assert {"If", f"Batch{node.partition('Elements')[0]}"} <= check(model, *cases)


def test_an_index_that_all_channels_share():
    nodes = (
        "s = Constant<value_ints = [1, 7, 1]>() e = Tile(i, s) y = GatherElements<axis = -1>(v, e)"
    )
    model = graphs.model("float[3, 7, 5] v, int64[3, 1, 4] i", "float[3, 7, 4] y", nodes)
    found = check(model, *[(floats(3, 7, 5), i) for i in index_cases(5, (3, 1, 4))])
    assert "BatchGather" in found


@pytest.mark.parametrize(
    ("first", "is_raised"), [("0, 0, 1, 1", True), ("1, 1, 0, 0", False), ("0, 1, 1, 1", False)]
)
def test_constant_batch_numbers(first, is_raised):
    nodes = f"""
        first = Constant<value = int64[2, 2, 1] {{{first}}}>()
        second = Unsqueeze(i, last)
        both = Concat<axis = -1>(first, second)
        y = GatherND(v, both)
    """
    model = graphs.model("float[2, 7, 5] v, int64[2, 2] i", "float[2, 2, 5] y", nodes)
    found = check(model, *[(floats(2, 7, 5), i) for i in index_cases(7, (2, 2))])
    assert ("BatchGather" in found) == is_raised


def test_fewer_batches_of_indices_than_of_data():
    model = graphs.index_by_batch("n", 7, 4, 5)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "m"
    model.graph.node[0].input[0] = "i"
    cases = [(floats(m, 7, 5), RNG.integers(-7, 7, (3, 4))) for m in (2, 3, 4)]
    assert not check(model, *cases) & SLOW


@pytest.mark.parametrize(("shape", "axis"), [([3, "h", "w"], 0), ([3, 2, 4], 2)])
def test_unbind(shape, axis):
    assert check(graphs.unbind(shape, axis), [floats(3, 2, 4)]) == {"Unstack"}


@both_shapes
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatter_reduce(reduction, include_self, symbolic):
    cases = [(floats(9, 5), ids, floats(12, 5)) for ids in index_cases(9, 12)]
    given = sizes(symbolic, s=9, n=12, c=5)
    found = check(
        graphs.scatter_reduce(**given, reduction=reduction, include_self=include_self), *cases
    )
    assert not found & SLOW


def test_the_older_exporters_test_for_scalars():
    nodes = """
        column = Unsqueeze(ids, v1)
        target = Shape(x)
        spread = Expand(column, target)
        shape = Shape(base)
        rank = Size(shape)
        is_scalar = Equal(rank, zero)
        a, b, c = If(is_scalar) <
            then_branch = flat () => (a1, b1, c1) {
                a1 = Reshape(base, last) b1 = Reshape(spread, last) c1 = Reshape(x, last)
            },
            else_branch = same () => (a2, b2, c2) {
                a2 = Identity(base) b2 = Identity(spread) c2 = Identity(x)
            }>
        y = ScatterElements<reduction = "max">(a, b, c)
    """
    model = graphs.model("float[s, 5] base, int64[n] ids, float[n, 5] x", "float[s, 5] y", nodes)
    found = check(model, *[(floats(9, 5), ids, floats(12, 5)) for ids in index_cases(9, 12)])
    assert "BatchScatter" in found


@both_shapes
def test_index_add_no_longer_races(symbolic):
    model = ferry.optimize(graphs.index_add(**sizes(symbolic, s=3, n=20000, c=16)))
    assert not SLOW.intersection(op_types(model.graph))
    base, x = (RNG.standard_normal((n, 16), np.float32) for n in (3, 20000))
    ids, want = RNG.integers(-3, 3, 20000), base.copy()
    np.add.at(want, ids, x)
    for route in ("portable", "direct", "pyop"):
        assert_identical(run(model, base, ids, x, route=route, threads=4), [want])


@pytest.mark.parametrize("opset", [16, 20])
def test_scatter_nd_with_several_coordinates(opset):
    inputs = "float[a, b, 2] x, int64[n, 3, 2] i, float[n, 3, 2] u"
    model = graphs.model(
        inputs, "float[a, b, 2] y", 'y = ScatterND<reduction = "mul">(x, i, u)', opset
    )
    found = check(
        model, *[(floats(3, 3, 2), i, floats(5, 3, 2)) for i in index_cases(3, (5, 3, 2))]
    )
    assert "ScatterND" not in found


def test_a_race_that_stays_is_named(caplog):
    nodes = '[sums] y = ScatterND<reduction = "add">(x, i, u)'
    model = graphs.model("float[a] x, int64[n, depth] i, float[n] u", "float[a] y", nodes)
    assert ferry.optimize(model) == model
    assert "'sums' (ScatterND), whose threads may race" in caplog.text


@pytest.mark.parametrize(
    ("graph", "options", "symbolic"),
    [
        (bags.embedding_bag, {}, False),
        (bags.embedding_bag, {"closed": True, "weighted": True}, True),
        (bags.traced_embedding_bag, {}, True),
        (bags.traced_embedding_bag, {"weighted": True}, False),
    ],
)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode, graph, options, symbolic):
    usual = [[0, 2, 2, 7, 12], [0, 0, 5, 5, 9], [3, 4, 8, 12, 12]]
    valid, beyond, _ = index_cases(6, 12)
    pairs = [(valid, x) for x in (*usual, *RNG.integers(-14, 15, (20, 5)))] + [(beyond, usual[0])]
    weights = [floats(12)] * ("weighted" in options)
    cases = [(floats(6, 5), indices, np.int64(offsets), *weights) for indices, offsets in pairs]
    found = check(graph(**sizes(symbolic, k=6, c=5, n=12, b=5), mode=mode, **options), *cases)
    assert "BagReduce" in found
    assert not found & {*SLOW, "Mul"}


@pytest.mark.parametrize(("mode", "weighted"), [("sum", True), ("mean", False), ("max", False)])
def test_embedding_bag_with_padding(mode, weighted):
    graph = bags.padded_embedding_bag("k", 5, "n", "b", mode, weighted)
    cases = [
        (floats(4, 5), RNG.integers(-4, 4, 12), offsets, *[floats(12)] * weighted)
        for offsets in (*np.sort(RNG.integers(13, size=(10, 5))), *RNG.integers(13, size=(10, 5)))
    ]
    assert not check(graph, *cases) & SLOW


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Add (place, two)", "Add (place, one)"),
        ("Add (bag, one)", "Add (bag, two)"),
        ("ReduceSum (part, v0)", "ReduceMin (part, v0)"),
        ("value_floats: floats = [0", "value_floats: floats = [7"),
        ("Slice (rows, start, end)", "Slice (rows, start, end, v0, v2)"),
        ("Less (next, count)", "Less (next, bag)"),
        ("nothing, zero)", "nothing, one)"),
        ("ConcatFromSequence <axis: int = 0>", "ConcatFromSequence <axis: int = 1>"),
    ],
)
def test_a_loop_that_means_something_else_stays(old, new):
    original = bags.embedding_bag(6, 5, 12, 5, "sum")
    text = onnx.printer.to_text(original)
    assert old in text
    assert ferry.optimize(same := onnx.parser.parse_model(text)) != same
    assert ferry.optimize(changed := onnx.parser.parse_model(text.replace(old, new))) == changed
