"""Arrays that cover an element type's whole range."""

import numpy as np


def edges(dtype):
    """The numbers at which code tends to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.min + 1, 0, 1, 2, limits.max - 1, limits.max], dtype)
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 1, 2, limits.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def anything(rng, dtype, shape):
    """Edges, which make ties, among random bits. Every NaN is NumPy's own."""
    dtype, size = np.dtype(dtype), int(np.prod(shape))
    x = rng.choice(edges(dtype), size)
    if dtype.kind != "b":
        bits = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
        x = np.where((rng.random(size) < 0.6) & (bits == bits), bits, x)
    return x.reshape(shape)
