"""Every route, and shape inference, against the oracles."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_ferry as ferry
from tests.ops.routes import ROUTES, check, check_inference, compute
from tests.support import oracles
from tests.support.strategies import axes, shapes, tensors


@st.composite
def unique_cases(draw):
    x = draw(tensors(shapes()))
    attributes = {
        "axis": draw(st.none() | axes(x.ndim)) if x.ndim else None,
        "sorted": draw(st.booleans()),
        "equal_nan": draw(st.booleans()),
        "index_type": draw(st.sampled_from([np.int32, np.int64])),
    }
    index, counts = draw(st.booleans()), draw(st.booleans())
    results = oracles.unique(x, **attributes)
    expected = results[:2] + results[2:3] * index + results[3:] * counts
    return (
        partial(ferry.unique, **attributes, return_index=index, return_counts=counts),
        [x],
        expected,
    )


@st.composite
def gather_cases(draw):
    """`expected` is None where the case holds a bad index."""
    values = draw(tensors(shapes(min_rank=1)))
    axis = draw(axes(values.ndim))
    batch_dims = draw(st.integers(0, axis % values.ndim))
    shape = values.shape[:batch_dims] + draw(shapes(max_rank=2))
    if len(shape) > batch_dims and draw(st.booleans()):
        batch_dims -= len(shape)
    size, dtype = values.shape[axis], draw(st.sampled_from([np.int8, np.int16, np.int32, np.int64]))
    pool = list(range(size)) or [0]
    if draw(st.booleans()):
        wild = [-1, -size, -size - 1, size, np.iinfo(dtype).min, np.iinfo(dtype).max]
        pool += draw(st.lists(st.sampled_from(wild), min_size=1, max_size=2))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    indices = np.asarray(rng.choice(np.array(pool, dtype), shape))
    attributes = {
        "axis": axis,
        "batch_dims": batch_dims,
        "wrap_negative": draw(st.booleans()),
        "out_of_range": draw(st.sampled_from(["error", "zero"])),
    }
    try:
        expected = [oracles.gather(values, indices, **attributes)]
    except IndexError:
        expected = None
    return partial(ferry.gather, **attributes), [values, indices], expected


@st.composite
def permute_cases(draw):
    x = draw(tensors(shapes(max_rank=6)))
    perm = draw(st.none() | st.permutations(range(x.ndim)))
    if perm and draw(st.booleans()):
        perm[0] -= x.ndim
    return partial(ferry.permute, perm=perm), [x], [x.transpose(perm)]


@st.composite
def unstack_cases(draw):
    shape = draw(shapes(max_rank=3))
    axis = draw(axes(len(shape) + 1))
    count, position = draw(st.integers(1, 9)), axis % (len(shape) + 1)
    x = draw(tensors(st.just((*shape[:position], count, *shape[position:]))))
    return partial(ferry.unstack, axis=axis, count=count), [x], oracles.unstack(x, axis)


each_operator = pytest.mark.parametrize(
    "cases", [unique_cases, gather_cases, permute_cases, unstack_cases], ids=lambda f: f.__name__
)


@each_operator
@pytest.mark.parametrize("route", ROUTES)
@given(data=st.data())
def test_route_matches_oracle(cases, route, data):
    function, arrays, expected = data.draw(cases())
    symbolic = data.draw(st.booleans())
    if expected is not None:
        check(route, function, arrays, expected, symbolic)
        return
    with pytest.raises(Exception, match=r"out of range|Reshape"):
        compute(route, function, *arrays, symbolic=symbolic)


@each_operator
@given(data=st.data())
def test_shape_inference_matches_oracle(cases, data):
    check_inference(*data.draw(cases().filter(lambda case: case[2] is not None)))
