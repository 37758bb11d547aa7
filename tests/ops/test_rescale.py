"""Rescale on every route, against its definition in Python's unbounded integers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from onnx_ferry import FerryError
from onnx_ferry.graphs.types.tensor_type import element_code
from onnx_ferry.ops.rescale import Rescale
from tests.ops.routes import ROUTES, check, check_inference, compute
from tests.support.running import (
    SESSION_ROUTES,
    assert_identical,
    build,
    open_session,
    run,
    run_session,
)
from tests.support.strategies import awkward_values, axes, shapes

OUTPUT_TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32]


def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def oracle(operator, x, *vectors):
    limits = np.iinfo(operator.output_dtype)
    low = limits.min if operator.min is None else operator.min
    high = limits.max if operator.max is None else operator.max
    y = np.empty(x.shape, operator.output_dtype)
    for where in np.ndindex(x.shape):
        channel = where[operator.axis] if where else 0
        multiplier, shift, bias = (int(vector[channel % len(vector)]) for vector in vectors)
        shift = min(max(shift, 0), 63)
        v = wrapped(int(x[where]) + bias - operator.input_zero_point, max(32, 8 * x.itemsize))
        half = 2**shift // 2
        if operator.double_round and shift > 31:
            half += 2**30 if v >= 0 else -(2**30)
        scaled = wrapped(v * multiplier + half, 64) >> shift
        y[where] = min(max(wrapped(scaled + operator.output_zero_point, 64), low), high)
    return y


def integers(rng, dtype, shape):
    """Of every magnitude, with the extremes among them."""
    limits = np.iinfo(dtype)
    full = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    scaled = full >> rng.integers(0, limits.bits, shape, dtype)
    extreme = rng.choice(awkward_values(np.dtype(dtype)), shape)
    return np.choose(rng.integers(0, 4, shape), [full, scaled, scaled, extreme], mode="clip")


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shape = draw(shapes(max_rank=3) | st.sampled_from([(3, 37), (2, 19, 5), (131,)]))
    x = np.asarray(integers(rng, draw(st.sampled_from([*OUTPUT_TYPES, np.int64])), shape))
    axis = draw(axes(x.ndim or 1))
    lengths = [draw(st.sampled_from([1, (shape or (1,))[axis]])) for _ in range(3)]
    dtype = np.dtype(draw(st.sampled_from(OUTPUT_TYPES)))
    low, high = sorted(integers(rng, dtype, 2).tolist())
    zero_points = st.sampled_from([0, 0, 3, -128, 32768, -(2**31), 2**31 - 1])
    operator = Rescale(
        axis=axis,
        input_zero_point=draw(zero_points),
        output_zero_point=draw(zero_points),
        output_type=element_code(dtype),
        double_round=draw(st.integers(0, 1)),
        min=draw(st.sampled_from([None, None, low])),
        max=draw(st.sampled_from([None, None, high])),
    )
    shifts = draw(st.sampled_from([range(28, 45), range(-2, 67), [-128, 0, 1, 31, 32, 63, 127]]))
    arrays = [
        x,
        integers(rng, np.int32, lengths[0]),
        rng.choice(shifts, lengths[1]).astype(np.int8),
        integers(rng, np.int32, lengths[2]) * draw(st.integers(0, 1)),
    ]
    return operator, arrays, [oracle(operator, *arrays)]


def vectors(multiplier=(1,), shift=(0,), bias=(0,)):
    return [np.array(multiplier, np.int32), np.array(shift, np.int8), np.array(bias, np.int32)]


@pytest.mark.parametrize("route", SESSION_ROUTES)
@given(case=cases(), symbolic=st.booleans())
def test_route_matches_the_definition(route, case, symbolic):
    check(route, *case, symbolic)


@pytest.mark.parametrize("double_round", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32])
def test_each_shift_at_the_extremes(dtype, double_round):
    """The kernel takes a shortcut where the constants allow; this walks along its edge."""
    operator = Rescale(axis=0, output_type=TensorProto.INT32, double_round=double_round)
    rng = np.random.default_rng(0)
    x = np.tile(np.concatenate([awkward_values(np.dtype(dtype)), integers(rng, dtype, 9)]), (4, 1))
    session = open_session(build(operator, x, *vectors([1] * 4)))
    for shift, least, bias in itertools.product(range(64), [0, -(2**31)], [0, 255, -(2**31)]):
        arrays = [x, *vectors([least, 1, 2**30, 2**31 - 1], [shift], [bias])]
        assert_identical(run_session(session, arrays), [oracle(operator, *arrays)])


@pytest.mark.parametrize(
    "shape", [(1, 1, 300_001), (3, 7, 14_001), (9, 2000, 9), (70, 1000, 2), (30_000, 5, 1)], ids=str
)
def test_large_tensors_are_shared_between_threads(shape):
    rng, channels = np.random.default_rng(0), shape[1]
    x = rng.integers(-(2**15), 2**15, shape, np.int32)
    multiplier, shift, bias = (
        rng.integers(low, high, (channels, 1))
        for low, high in [(2**30, 2**31), (37, 40), (-999, 999)]
    )
    want = (((x + bias) * multiplier + (1 << shift - 1)) >> shift).clip(-128, 127).astype(np.int8)
    arrays = [x, *vectors(multiplier.ravel(), shift.ravel(), bias.ravel())]
    assert_identical(run(build(Rescale(axis=1), *arrays), *arrays, threads=2), [want])


@given(case=cases())
def test_shape_inference(case):
    check_inference(*case)


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize(
    ("double_round", "expected"), [(0, [-1, 0, 0, 0, 1, 1]), (1, [-1, -1, 0, 1, 1, 1])]
)
def test_quarters_round_once_or_twice(route, double_round, expected):
    arrays = [np.array([-3, -2, -1, 1, 2, 3], np.int32), *vectors([2**30], [32])]
    check(route, Rescale(double_round=double_round), arrays, [np.array(expected, np.int8)])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_double_multiplier_rounds_ties_away_from_zero(route, dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([integers(rng, dtype, 200) // 2, np.arange(-9, 9, dtype=dtype)])
    multiplier = np.array([0.5, np.nextafter(0.5, 0), -1.5, 1e30, *rng.uniform(0, 1, 3)])
    shift = np.int8([0, 0, 1, 0, 0, 9, 63])
    products = [Fraction(v) for v in ((x[:, None] + 2) * multiplier * 0.5**shift).flat]
    rounded = [math.floor(abs(v) + Fraction(1, 2)) * (1 if v > 0 else -1) for v in products]
    want = np.int16([min(max(v + 7, -30_000), 2**15 - 1) for v in rounded]).reshape(-1, 7)
    operator = Rescale(
        input_zero_point=1, output_zero_point=7, output_type=TensorProto.INT16, min=-30_000
    )
    check(route, operator, [np.tile(x[:, None], 7), multiplier, shift, np.int32([3])], [want])


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_vector_of_the_wrong_length_fails_when_run(route, channels):
    arrays = [np.ones((4, channels), np.int32), *vectors([1, 2])]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        compute(route, Rescale(), *arrays, symbolic=True)


@pytest.mark.parametrize(
    ("attributes", "arrays", "message"),
    [
        ({"axis": 2}, vectors(), "axis 2 is out of range"),
        ({"axis": 0}, vectors(shift=[1, 2, 3]), "shift must hold one entry, or one for each"),
        ({}, vectors(bias=0), "bias must be a vector"),
        ({"min": 5, "max": 4}, vectors(), "min and max must be in order"),
        ({"double_round": 1}, [np.ones(1), *vectors()[1:]], "needs an int32 multiplier"),
        ({"max": 128}, vectors(), "fit int8"),
        ({"output_type": TensorProto.FLOAT}, vectors(), "output_type must be"),
        ({"input_zero_point": 2**31}, vectors(), "input_zero_point must fit int32"),
    ],
)
def test_refusals(attributes, arrays, message):
    with pytest.raises(FerryError, match=message):
        build(Rescale(**attributes), np.zeros((2, 3), np.int32), *arrays)
