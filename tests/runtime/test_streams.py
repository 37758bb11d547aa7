"""State that is carried from run to run, against the same recurrence in NumPy."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.runtime.compiling import open_compiled
from tests.support.running import assert_identical, open_session
from tests.support.streaming import FIRST, RING, TABLE, model_of, ring_outputs

STEPS = np.random.default_rng(0).integers(0, len(TABLE), (6, 2))


@pytest.fixture(scope="module", params=["direct", "portable", "compiled"])
def session(request, tmp_path_factory):
    if request.param != "compiled":
        return open_session(RING, request.param)
    ferry.compile(RING, folder := tmp_path_factory.mktemp("compiled"))
    return open_compiled(folder, onnxruntime.SessionOptions())


def run_all(stream, steps):
    return [y for x in steps for y in stream.run({"x": x})]


def test_state_is_carried_until_a_reset_and_results_are_kept(session):
    stream = ferry.Stream(session)
    results = run_all(stream, STEPS)
    stream.reset()
    results += run_all(stream, STEPS[::-1])
    assert stream.output_names == ["y"]
    assert_identical(results, ring_outputs(STEPS) + ring_outputs(STEPS[::-1]))


def test_streams_share_a_session(session):
    first, second = ferry.Stream(session), ferry.Stream(session)
    pairs = [first.run({"x": x}) + second.run({"x": 3 - x}) for x in STEPS]
    assert_identical([y for y, _ in pairs], ring_outputs(STEPS))
    assert_identical([y for _, y in pairs], ring_outputs(3 - STEPS))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.int64([0, 9])}, "out of"),
        ({"x": np.int64([0])}, "invalid dimensions"),
        ({"x": np.float64([0, 1])}, "data type"),
        ({"z": np.int64([0, 1])}, "missing"),
        ({"x": np.int64([0, 1]), "z": np.int64([0, 1])}, "Invalid input name"),
        ({"x": np.int64([0, 9]), "ring": FIRST}, "out of"),
    ],
)
def test_a_failed_step_leaves_the_state(session, feeds, message):
    stream, results = ferry.Stream(session), []
    for x in STEPS:
        with pytest.raises(Exception, match=message):
            stream.run(feeds)
        results += stream.run({"x": x})
    assert_identical(results, ring_outputs(STEPS))


def test_feeds_may_be_lists_or_strided(session):
    a, b, c, d, *rest = np.asfortranarray(STEPS)
    steps = [a.tolist(), b, c, d.tolist(), *rest]
    assert_identical(run_all(ferry.Stream(session), steps), ring_outputs(STEPS))


def test_feeding_the_state_sets_it(session):
    stream, ring = ferry.Stream(session), FIRST * 3
    for _ in range(2):
        results = stream.run({"x": STEPS[0], "ring": ring}) + run_all(stream, STEPS[1:])
        assert_identical(results, ring_outputs(STEPS, FIRST * 3))


def test_a_small_fused_model_runs_without_onnxruntime():
    stream = ferry.Stream(session := ferry.session(RING))
    results = run_all(stream, STEPS[:1])
    session.run = session.run_with_iobinding = None
    assert_identical(results + run_all(stream, STEPS[1:]), ring_outputs(STEPS))


def test_a_stream_outlives_a_change_of_providers():
    stream = ferry.Stream(session := open_session(RING, "portable"))
    results = run_all(stream, STEPS[:3])
    session.set_providers(["CPUExecutionProvider"])
    assert_identical(results + run_all(stream, STEPS[3:]), ring_outputs(STEPS))


OTHERS = {
    "growing strings": (
        """(string[1] x, string[1] v = {"a"}) => (string[M] v_next, string[M] y) {
            v_next = Concat<axis = 0>(v, x) y = Identity(v_next) }""",
        np.array([["b"], ["c"], ["d"]], object),
        [list("ab"), list("abc"), list("abcd")],
    ),
    "a scalar that is the last input": (
        "(float x, float v = {7}) => (float y, float v_next) { y = Neg(v) v_next = Identity(x) }",
        np.float32([1, 2, 3]),
        [-7, -1, -2],
    ),
    "an output that is the state's input": (
        "(int32 x, int32 v = {7}) => (int32 v, int32 v_next) { v_next = Add(v, x) }",
        np.int32([1, 2, 3]),
        [7, 8, 10],
    ),
    "constant outputs": (
        """(int32 x, int32 v = {7}) => (int32 y, int32 v_next) <int32 v_next = {5}> {
            y = Add(v, x) }""",
        np.int32([1, 2, 3]),
        [8, 7, 8],
    ),
    "a shape that is stated wrongly": (
        """(int64 x, int64 v = {0}) => (int64[1] y, int64 v_next) <int64 zero = {0}> {
            v_next = Add(v, x) one = Sign(x) y = Range(zero, v_next, one) }""",
        np.int64([1, 1, 1]),
        [[0], [0, 1], [0, 1, 2]],
    ),
    "bfloat16": (
        """(bfloat16[1] x, bfloat16[1] v = {0}) => (bfloat16[1] y, bfloat16[1] v_next) {
            y = Identity(v) v_next = Identity(x) }""",
        np.array([[1], [2], [3]], ml_dtypes.bfloat16),
        [[0], [1], [2]],
    ),
    "no state": ("(int32 x) => (int32 x_next) { x_next = Neg(x) }", np.int32([1, 2]), [-1, -2]),
}


@pytest.mark.parametrize("route", ["direct", "portable"])
@pytest.mark.parametrize(("text", "steps", "want"), OTHERS.values(), ids=OTHERS)
def test_other_kinds_of_state(route, text, steps, want):
    model = model_of(text)
    if steps.dtype == object:  # The parser takes no default for a symbolic size.
        model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "N"
    stream, x, results = ferry.Stream(open_session(model, route)), steps[0, ...].copy(), []
    for step in steps:
        x[...] = step  # A caller may reuse its arrays, and spoil the results.
        (y,) = stream.run({"x": x})
        results.append(y.tolist())
        y[...] = x.flat[0]
    assert results == want


@pytest.mark.parametrize("bridge", ["direct", "pyop"])
def test_opening_logs_nothing_unless_asked(bridge, capfd, caplog):
    options = onnxruntime.SessionOptions()
    for given in (None, options):
        ferry.session(RING, given, bridge=bridge)
    assert (capfd.readouterr().err, caplog.text, options.log_severity_level) == ("", "", -1)
    options.log_severity_level = 2
    ferry.session(RING, options, bridge=bridge)
    assert "ring" in capfd.readouterr().err.replace("\0", "")


def test_a_python_operator_that_fails_is_not_run_again():
    calls = []

    @ferry.operator(domain="streams", shape=lambda x: (x.dtype, x.shape), compile=False)
    def noted(x):
        calls.append(x.item())
        return x * (x.item() // x.item())

    g = ferry.Graph()
    g.output("y", noted(g.input("x", np.int64, [1])))
    state = model_of("(int64[1] v = {0}) => (int64[1] v_next) { v_next = Add(v, y) }")
    (model := g.model()).graph.MergeFrom(state.graph)
    stream = ferry.Stream(open_session(model))
    run_all(stream, np.int64([[1], [2]]))
    with pytest.raises(Exception, match="ZeroDivisionError"):
        stream.run({"x": np.int64([0])})
    assert calls == [1, 2, 0]


def test_a_model_is_no_session():
    with pytest.raises(ferry.FerryError, match="expected a session, got ModelProto"):
        ferry.Stream(onnx.ModelProto())
