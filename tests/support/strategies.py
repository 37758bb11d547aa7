"""Hypothesis strategies for tensors of every type, full of the values that break kernels."""

import numpy as np
from hypothesis import strategies as st

from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.ops.base import ELEMENT_TYPES

dtypes = st.sampled_from(ELEMENT_TYPES)


def shapes(min_rank=0, max_rank=4):
    sizes = st.sampled_from([0, 1, 1, 2, 2, 3, 3, 4, 5, 9])
    return st.lists(sizes, min_size=min_rank, max_size=max_rank).map(tuple)


def axes(rank):
    return st.integers(-rank, rank - 1)


def awkward_values(dtype):
    if dtype.kind == "O":
        return np.array(["", "a", "ab", "b", "é", "z", "日本"], object)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in FLOATS:
        return np.array([np.nan, -0.0, 0.0, -np.nan, 1, -1, 2.5, np.inf, -np.inf]).astype(dtype)
    info = np.iinfo(dtype)
    return np.array([0, info.max, info.min, 1, info.max - 1, info.min + 1, info.max // 2], dtype)


@st.composite
def tensors(draw, shape_strategy, dtype_strategy=dtypes):
    pool = awkward_values(np.dtype(draw(dtype_strategy)))
    pool = pool[: draw(st.sampled_from([len(pool), 3, 2]))]
    shape = draw(shape_strategy)
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    return pool[rng.integers(len(pool), size=int(np.prod(shape)))].reshape(shape)
