"""Seeded random graphs, rich in transposes and in the nodes that they move through."""

import random

import numpy as np

import onnx_ferry as ferry
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.tensor_type import TensorType


def random_graph(seed):
    """A builder with its outputs set, and arrays for its inputs. All values are small integers."""
    rng, builder = random.Random(seed), Builder("random")
    op = builder.op
    rank = rng.randint(2, 4)
    sizes = [rng.choice([1, 2, 3, 3]) for _ in range(rank)]
    favorite = rng.sample(range(rank), rank)

    def array(shape):
        return np.float32([rng.randint(-3, 3) for _ in range(int(np.prod(shape)))]).reshape(shape)

    def declared(shape):
        return tuple(f"n{size}" if size > 1 and seed % 3 == 0 else size for size in shape)

    def transpose(x, perm):
        return ferry.permute(x, perm) if rng.random() < 0.2 else op.Transpose(x, perm=perm)

    def order(x):
        usual = x.ndim == rank and rng.random() < 0.8
        return favorite if usual else rng.sample(range(x.ndim), x.ndim)

    def axis(x):
        return rng.randrange(-x.ndim, x.ndim)

    def wrapped(x):
        perm = order(x)
        return transpose(op.CumSum(transpose(x, perm), np.int64(0)), np.argsort(perm).tolist())

    def like(x):
        """An earlier value that is sure to broadcast against `x`."""
        return rng.choice([y for y in values if _fits(y.shape, x.shape)])

    def constant(x):
        dims = [dim if isinstance(dim, int) else 1 for dim in x.shape]
        return array(dims[rng.randrange(x.ndim + 1) :])

    steps = [
        wrapped,
        wrapped,
        wrapped,
        lambda x: transpose(x, order(x)),
        lambda x: op.Clip(x, -5, 5),
        lambda x: x + like(x),
        lambda x: op.Max(like(x), x, like(x)),
        lambda x: op.Where(like(x) > 0, constant(x), x),
        lambda x: x - constant(x),
        lambda x: op.Concat(x, op.Abs(x), axis=axis(x)),
        lambda x: rng.choice(op.Split(op.Pad(x, [1] * 2 * x.ndim), axis=axis(x), num_outputs=2)),
        lambda x: op.Pad(x, [rng.randint(0, 1) for _ in range(2 * x.ndim)]),
        lambda x: op.Slice(x, [-1], [-3], [axis(x)], [-1]),
        lambda x: op.ReduceSum(x, [axis(x)], keepdims=rng.randint(0, 1)),
        lambda x: op.ArgMax(x, axis=axis(x), keepdims=rng.randint(0, 1)).astype(np.float32),
        lambda x: op.Unsqueeze(x, [axis(x)]) if x.ndim < 5 else x,
        lambda x: op.Squeeze(x, [x.shape.index(1)]) if 1 in x.shape else x,
        lambda x: op.Hardmax(x, axis=axis(x)),
        lambda x: op.Gather(array([7]), op.Mod(x.astype(np.int32), 7)),
        lambda x: x + op.Gather(op.Shape(x, start=axis(x)), 0).astype(np.float32),
    ]
    arrays = [array(sizes), array(sizes[rng.randrange(rank) :])]
    values = [
        builder.input(f"x{i}", TensorType(x.dtype, declared(x.shape))) for i, x in enumerate(arrays)
    ]
    values.reverse()
    for _ in range(rng.randint(3, 20)):
        result = rng.choice(steps)(rng.choice(values[-3:]))
        if result.type.shape:
            values.append(result)
    for index, value in enumerate([values[-1], *rng.choices(values[2:] or values, k=2)]):
        builder.output(f"y{index}", value)
    return builder, arrays


def _fits(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return shape is target or (
        len(shape) <= len(target) and all(a == 1 or (a == b and a is not None) for a, b in pairs)
    )
