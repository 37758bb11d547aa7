"""Which nodes are fused, and regions on shapes of every kind."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.runtime import direct
from tests.support.fusing import assert_as_plain, unfused_types, whole_range
from tests.support.running import build, open_session, run_session
from tests.support.standard_models import parse

RANDOM = np.random.default_rng(0)
CHAIN = """
    chain (int32[N, M] a, int32[N, M] b) => (int32[N, M] twice, int32[N, M] y) {
        twice = Add (a, a)
        product = Mul (twice, b)
        less = Sub (product, a)
        y = Add (less, b)
    }
"""


def numbers(*shape):
    return whole_range(RANDOM, np.int32, shape)


def test_a_model_that_states_no_types_is_fused_and_gets_the_proven_ones():
    model = parse(CHAIN.replace("[N, M]", "[40, 3]").replace("int32[40, 3] twice, ", ""))
    model.graph.node.append(onnx.helper.make_node("CumSum", ["less", "axis"], ["sums"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(0), "axis"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("sums", 6, [40, 3]))
    assert unfused_types(model) == ["CumSum"]
    (stated,) = ferry.bind(model).graph.value_info
    assert [dim.dim_value for dim in stated.type.tensor_type.shape.dim] == [40, 3]
    assert_as_plain(model, [numbers(40, 3), numbers(40, 3)])


def test_sizes_of_one_name_may_differ_and_broadcast():
    model = parse(CHAIN)
    assert unfused_types(model) == []
    pairs = [((3, 20), (3, 20)), ((3, 1), (3, 20)), ((1, 20), (3, 1)), ((0, 20), (0, 20))]
    session = open_session(model)
    for a, b in ((numbers(*first), numbers(*second)) for first, second in pairs):
        twice, y = run_session(session, [a, b])
        np.testing.assert_array_equal(twice, a + a, strict=True)
        np.testing.assert_array_equal(y, (a + a) * b - a + b, strict=True)
    with pytest.raises(Exception, match="cannot broadcast"):
        run_session(session, [numbers(3, 20), numbers(3, 21)])


@pytest.mark.parametrize("axes", [[2], [1], [0, 2], [0, 1, 2]])
def test_large_reductions_on_two_threads(axes):
    def function(x, row):
        y = x.builder.op.Clip(x * row, -999, 999)
        return [y, *(x.builder.op[name](y, axes) for name in ("ReduceSum", "ReduceMax"))]

    feeds = [numbers(7, 330, 131), numbers(330, 1)]
    model = build(function, *feeds)
    assert unfused_types(model) == []
    assert_as_plain(model, feeds, threads=2)


def test_a_sum_that_may_overflow_stays():
    model = build(lambda x: x.builder.op.ReduceSum(x * 3 + 1), numbers(9))
    assert unfused_types(model) == ["ReduceSum"]


def test_softmax_and_layer_normalization():
    def function(x):
        op, scale = x.builder.op, np.linspace(1, 2, 19, dtype=np.float32)
        y = op.LayerNormalization(x * 2.0 + 1.0, scale, -scale, outputs=1)[0]
        return [y, op.Softmax(x), op.Softmax(x, axis=0), op.ReduceMean(y * y, [0])]

    x = RANDOM.normal(100, 30, (21, 19)).astype(np.float32)
    awkward = x.copy()
    awkward[[0, 1, 2], [0, 1, 2]], awkward[3] = (np.nan, np.inf, -np.inf), -np.inf
    model = build(function, x)
    assert unfused_types(model) == []
    assert_as_plain(model, [x], [awkward], rtol=1e-5, atol=2e-6)


def test_a_subgraph_still_finds_what_it_reads():
    model = parse("""
        branch (int32[20] x, bool flag) => (int32[20] y) {
            twice = Add (x, x)
            square = Mul (twice, twice)
            chosen = If (flag) <
                then_branch = a () => (int32[20] kept) { kept = Neg (twice) },
                else_branch = b () => (int32[20] same) { same = Identity (square) }>
            y = Add (chosen, square)
        }
    """)
    assert "Mul" not in unfused_types(model)
    assert_as_plain(model, *([numbers(20), np.array(flag)] for flag in (False, True)))


def test_an_overridable_initializer_is_no_constant():
    model = parse("""
        scale (int32[20] x, int32 factor) => (int32[20] y) <int32 factor = {3}> {
            a = Mul (x, factor)
            b = Add (a, x)
            y = Add (b, b)
        }
    """)
    assert unfused_types(model) == []
    x = numbers(20)
    (y,) = ferry.session(model).run(None, {"x": x, "factor": np.array(5, np.int32)})
    np.testing.assert_array_equal(y, x * 12)


def test_a_tiny_model_compiles_nothing(default_threshold):
    with direct.collected() as kernels:
        ferry.bind(parse(CHAIN.replace("[N, M]", "[4, 3]")))
        assert not kernels
        ferry.bind(parse(CHAIN.replace("[N, M]", "[400, 300]")))
        assert kernels


def test_what_onnxruntime_joins_to_a_convolution_stays():
    def function(x):
        op, weights = x.builder.op, np.ones((64, 64, 5, 5), np.float32)
        y = op.Conv(x, weights)
        return op.Conv(op.Relu(op.Conv(y, weights, pads=[2] * 4) + y), weights)

    model = build(function, np.zeros((1, 64, 56, 56), np.float32))
    assert unfused_types(model) == ["Conv", "Conv", "Add", "Relu", "Conv"]


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    ("providers", "fuses"),
    [
        (["CUDAExecutionProvider", "CPUExecutionProvider"], False),
        ([("CoreMLExecutionProvider", {}), "CPUExecutionProvider"], False),
        (["CPUExecutionProvider", "CUDAExecutionProvider"], True),
        (["AzureExecutionProvider", "CPUExecutionProvider"], True),
    ],
)
def test_another_provider_keeps_its_nodes(providers, fuses, monkeypatch):
    bound = []
    monkeypatch.setattr(
        direct, "provide", lambda code, real=direct.provide: bound.append(code) or real(code)
    )
    ferry.session(parse(CHAIN), providers=providers)
    assert bool(bound) == fuses


def test_an_optimized_model_holds_no_fused_kernel(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    ferry.session(parse(CHAIN), options)
    assert {node.domain for node in onnx.load(tmp_path / "optimized.onnx").graph.node} == {""}


@pytest.mark.parametrize("shape", [(1000, 3), (300, 5, 2), (4, 70, 15), (9, 40, 4), (90_001, 3)])
def test_short_rows_are_joined(shape):
    def function(x, row):
        channels = np.arange(shape[1], dtype=np.int32).reshape(-1, *[1] * (len(shape) - 2))
        return x * row + x, (x + channels) * channels

    x, row = numbers(*shape), numbers(shape[-1])
    for index in range(2):
        model = build(lambda x, row: function(x, row)[index], x, row)  # noqa: B023
        (y,) = run_session(open_session(model, threads=2), [x, row])
        np.testing.assert_array_equal(y, function(x, row)[index], strict=True)


def test_rows_that_were_to_be_joined_may_be_few_or_broadcast():
    model = parse(
        """
        few (int32[N, 3] a, int32[N, 3] b, int32[3] row) => (int32[N, 3] twice, int32[N, 3] y) {
            twice = Add (a, a)
            product = Mul (twice, row)
            y = Sub (product, b)
        }
        """
    )
    assert unfused_types(model) == []
    session, row = open_session(model), numbers(3)
    for counts in [(0, 0), (1, 1), (5, 5), (33, 33), (64, 64), (70, 1), (1, 70)]:
        a, b = (numbers(count, 3) for count in counts)
        twice, y = run_session(session, [a, b, row])
        np.testing.assert_array_equal(twice, a + a, strict=True)
        np.testing.assert_array_equal(y, (a + a) * row - b, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (20,)])
def test_an_input_that_is_declared_a_scalar_may_be_fed_a_vector(shape):
    model = parse(
        """
        scaled (int32[N, 20] x, int32 s, int32 t) => (int32[N, 20] y, int32 square, int32 gain) {
            square = Mul (t, t)
            gain = Add (square, s)
            product = Mul (x, s)
            y = Add (product, gain)
        }
        """
    )
    assert unfused_types(model) == []
    x, s, t = numbers(3, 20), np.full(shape, 7, np.int32), np.array(5, np.int32)
    results = ferry.session(model).run(None, {"x": x, "s": s, "t": t})
    for got, want in zip(results, [x * s + 25 + s, t * t, t * t + s], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
