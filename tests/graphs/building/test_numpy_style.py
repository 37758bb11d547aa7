"""Indexing and arithmetic on graph values, against NumPy."""

import operator
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.ops.base import SIGNED, UNSIGNED
from tests.support.running import assert_identical, build, run
from tests.support.strategies import awkward_values, shapes

BOUNDS = st.none() | st.integers(-11, 11) | st.sampled_from([2**31 - 1, 2**63 - 1, -(2**70), 2**70])
STEPS = st.sampled_from([None, 1, -1, 2, -2, -3, 2**70, -(2**70)])


def on_runtime(function, *arrays, symbolic=False):
    return run(build(function, *arrays, symbolic=symbolic), *arrays, route="portable")


@st.composite
def indexed(draw):
    shape = draw(shapes(max_rank=3))
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    slices = st.builds(slice, BOUNDS, BOUNDS, STEPS)
    index = [draw(slices | st.integers(-n, n - 1) if n else slices) for n in shape]
    start, end = sorted(draw(st.integers(0, len(shape))) for _ in range(2))
    index[start:] = draw(st.sampled_from([[..., *index[end:]], index[start:end], index[start:]]))
    for _ in range(draw(st.integers(0, 2))):
        index.insert(draw(st.integers(0, len(index))), None)
    return np.asarray(x.astype(str), object) if draw(st.booleans()) else x, tuple(index)


@settings(max_examples=150)
@given(indexed(), st.booleans())
def test_basic_indexing(case, symbolic):
    x, index = case
    want = np.asarray(x[index], x.dtype)
    model = build(lambda v: v[index], x, symbolic=symbolic)
    assert_identical(run(model, x, route="portable"), [want])
    if not symbolic and x.dtype != object:
        stated = model.graph.output[0].type.tensor_type.shape.dim
        assert tuple(dim.dim_value for dim in stated) == want.shape


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_bounds_that_are_known_only_at_run_time(step):
    bounds = np.int32([-9, -5, -4, -1, 0, 2, 4, 2**31 - 1])
    model = build(lambda v, a, b: v[a:b:step], np.arange(4), bounds[0], bounds[0], symbolic=True)
    session = ferry.session(model)
    for x in (np.arange(4), np.arange(0)):
        for start in bounds:
            for stop in bounds:
                feeds = {"x0": x, "x1": np.array(start), "x2": np.array(stop)}
                assert_identical(session.run(None, feeds), [x[start:stop:step]])


@pytest.mark.parametrize("dtype", [np.int64, object])
@pytest.mark.parametrize("position", [2, -3])
def test_an_index_past_a_symbolic_size_fails_when_run(position, dtype):
    x = np.array([["1", "2"], ["3", "4"]], dtype)
    with pytest.raises(Exception, match=r"Gather|Squeeze"):
        on_runtime(lambda v: v[position], x, symbolic=True)


def test_whole_axes_keep_their_names():
    x = ferry.Graph().input("x", np.float32, ["a", "b", "c", 5])
    assert x[::-1, None, :, 1:, ::-2].shape == ("a", 1, "b", None, 3)


def assert_same_numbers(got, want):
    """The bits of a NaN are left open."""
    got, want = (np.where(x != x, np.array(np.nan).astype(x.dtype), x) for x in (got, want))
    assert_identical(got, want)


def numbers(dtype):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 256, 40 * dtype.itemsize, np.uint8).view(dtype)
    small = np.array([-1, -7, 2, 3, 7, 64, 0.1 if dtype in FLOATS else 10]).astype(np.float32)
    small = small if dtype in FLOATS else small.astype(np.int64)
    return np.concatenate([awkward_values(dtype), small.astype(dtype), anything])


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED, *FLOATS], ids=str)
def test_floor_division_and_modulo(dtype):
    b = numbers(dtype)
    a = b[:, None]

    def function(x, y):
        return x // y, x % y, x // b, x % b, a // y, x // b[-41], x % b[-41]

    for got, want in zip(on_runtime(function, a, b, symbolic=True), function(a, b), strict=True):
        assert_same_numbers(got, want)


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED], ids=str)
def test_integer_powers_wrap(dtype):
    a = numbers(dtype)[:, None]
    b = a[a >= 0]

    def function(x, y):
        return x**y, x**b, 3**y, x**0, x**1, x**2, x**37

    assert_identical(on_runtime(function, a, b, symbolic=True), function(a, b))


def test_a_negative_integer_power_fails_when_run():
    with pytest.raises(Exception, match="no negative powers"):
        on_runtime(operator.pow, np.int32([2]), np.int32([-1]))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, operator.pow])
@pytest.mark.parametrize("other", [2, 0.5, True, np.int16(3), np.float64([2, 3]), [1, 2]], ids=repr)
def test_types_are_promoted(function, other):
    arrays = np.int8([3, 4]), np.float16([1.5, 4]), np.float32([0.1, 7])

    def both_ways(*tensors):
        return [y for x in tensors for y in (function(x, other), function(other, x))]

    for got, want in zip(on_runtime(both_ways, *arrays), both_ways(*arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol=2 * np.finfo(np.float16).eps, strict=True)


@given(
    hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0),
    st.sampled_from(["?", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]),
    st.booleans(),
)
def test_matrix_products(sizes, dtype, symbolic):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-12, 12, shape).astype(dtype) for shape in sizes.input_shapes)
    got = on_runtime(lambda x, y: (x @ y, a @ y), a, b, symbolic=symbolic)
    for result in got:
        np.testing.assert_array_equal(result, a @ b, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: x[2], "index 2 is out of range for axis 0"),
        (lambda g, x: x[0, 0, 0], "3 indices are too many"),
        (lambda g, x: x[..., ...], "only one ellipsis"),
        (lambda g, x: x[::0], "must not be zero"),
        (lambda g, x: x[:1.5], "an index is an integer"),
        (lambda g, x: x @ x, "Incompatible dimensions"),
        (lambda g, x: x**-1, "no negative powers"),
        (lambda g, x: x // 300, "300 out of bounds for int8"),
        (lambda g, x: x % "a", "takes numbers"),
        (lambda g, x: g.op.Neg(x, name=""), "name must be a string"),
        (lambda g, x: g.node("", "Neg", [x], [(x.dtype, x.shape)]), "are in Graph.op"),
        (lambda g, x: g.node("a", "B", [x], (x.dtype, x.shape)), "pairs of dtype and shape"),
        (lambda g, x: g.node("a", "B", x, [(x.dtype, [])]), "inputs must be a list"),
        (lambda g, x: g.node("a", "B", [], [(x.dtype, [])], {"c": {}}), "'c' has no ONNX type"),
        (lambda g, x: [g.node("a", "B", [], [(bool, [])], version=v) for v in (1, 2)], "version 1"),
    ],
)
def test_a_mistake_fails_at_its_call(function, message):
    g = ferry.Graph()
    with pytest.raises(ferry.FerryError, match=message):
        function(g, g.input("x", np.int8, [2, 3]))


def test_nodes_have_the_names_that_they_are_given():
    g = ferry.Graph()
    x = g.op.Relu(g.op.Abs(g.input("x", np.float32, [2]), name="x"), name="x")
    with g.named("outer"), g.named("inner"):
        x = ferry.permute(x)
    g.output("y", -x)
    assert [node.name for node in g.model().graph.node] == [
        "x",
        "x_1",
        "outer/inner/Permute",
        "Neg",
    ]


def test_a_node_of_another_domain():
    g = ferry.Graph()
    x = g.input("x", np.float32, ["n"])
    labels = {"keys_floats": [1.0, 2.0], "values_strings": ["one", "two"], "default_string": "?"}
    (y,) = g.node("ai.onnx.ml", "LabelEncoder", [x], [(str, x.shape)], labels, version=2)
    g.output("y", ferry.unique(y)[0])
    assert run(g.model(), np.float32([2, 5, 2]), route="portable")[0].tolist() == ["two", "?"]


@pytest.mark.parametrize("axis", [0, -2])
def test_gathering_along_the_first_axis_has_no_batch(axis):
    table, ids = np.arange(6).reshape(3, 2), np.int32([[2, 0]])
    assert_identical(on_runtime(lambda *x: ferry.gather(*x, axis=axis), table, ids), [table[ids]])


OPERATORS = "add sub mul truediv lt le gt ge eq ne and_ or_ xor lshift rshift"
KINDS = [np.bool_, np.uint8, np.int8, np.uint32, np.int64, np.uint64, np.float16, np.float32]


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", KINDS)
def test_every_mix_of_types_gives_numpys_answer_or_is_refused(dtype):
    x = np.array([[0], [1], [3], [-1], [127]]).astype(dtype)
    others = [True, 3, 127.0, 0.5, *(np.array([2, -3]).astype(other) for other in KINDS)]
    g, wanted = ferry.Graph(), []
    value = g.input("x", dtype, ["n", 1])
    for name, other, order in product(OPERATORS.split(), others, (1, -1)):
        function = getattr(operator, name)
        if name == "truediv" and x.dtype.kind in "iu" and not isinstance(other, float):
            continue  # Of two integers, it truncates.
        with suppress(ferry.FerryError):
            g.output(f"y{len(wanted)}", function(*[value, other][::order]))
            wanted.append(function(*[x, other][::order]))
    assert len(wanted) >= 20
    for got, want in zip(run(g.model(), x, route="portable"), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=dtype != np.bool_)
