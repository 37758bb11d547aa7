"""The operators' meaning in plain Python and NumPy, sharing nothing with the product."""

import math

import numpy as np


def unique(x, axis=None, sorted=False, equal_nan=True, index_type=np.int32):
    """values, inverse, first_index and counts."""
    slices = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    if rows.dtype.kind not in "biuO":
        rows = rows.astype(np.float64)
    groups = {}
    for position, row in enumerate(rows.tolist()):
        key = tuple((1, 0) if item != item else (0, item) for item in row)
        alone = not equal_nan and (1, 0) in key
        groups.setdefault((key, position if alone else -1), []).append(position)
    keys = list(groups)
    if sorted:
        keys.sort()
    inverse = np.empty(len(rows), index_type)
    for number, key in enumerate(keys):
        inverse[groups[key]] = number
    first = np.array([groups[key][0] for key in keys], index_type)
    counts = np.array([len(groups[key]) for key in keys], index_type)
    if axis is None:
        return [slices[first], inverse.reshape(x.shape), first, counts]
    return [x.take(first, axis), inverse, first, counts]


def gather(values, indices, axis=1, batch_dims=1, wrap_negative=False, out_of_range="error"):
    axis %= values.ndim
    batch_dims += indices.ndim if batch_dims < 0 else 0
    size = values.shape[axis]
    shape = values.shape[:axis] + indices.shape[batch_dims:] + values.shape[axis + 1 :]
    y = np.full(shape, "" if values.dtype.kind == "O" else 0, values.dtype)
    between = (slice(None),) * (axis - batch_dims)
    for where in np.ndindex(indices.shape):
        index, batch = int(indices[where]), where[:batch_dims]
        if (-size if wrap_negative else 0) <= index < size:
            y[batch + between + where[batch_dims:]] = values[batch + between + (index,)]
        elif out_of_range == "error":
            raise IndexError(index)
    return y


def unstack(x, axis=0):
    slices = np.moveaxis(x, axis, 0)
    return [slices[index, ...] for index in range(len(slices))]
