"""Random graphs of short nodes give the bits that plain onnxruntime gives."""

import math

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup
from tests.support.fusing import SEEDS, assert_as_plain, unfused_types, whole_range

SIZES = (1, 2, 3, 5, 8, 17, 40)


class RandomGraph:
    def __init__(self, seed):
        self.random, self.graph = np.random.default_rng(seed), ferry.Graph()
        self.op, self.inputs = self.graph.op, []
        shape = [self.pick(SIZES) for _ in range(self.pick((1, 2, 3, 3, 4)))]
        if seed % 2:
            shape = [self.pick((size, f"n{axis}")) for axis, size in enumerate(shape)]
        values = [self.input(self.pick(("int32", "float32", "int8")), shape)]
        for _ in range(16):
            x = values[-1] if self.random.random() < 0.7 else self.pick(values)
            values.append(self.step(x, values))
        for index, value in enumerate(values[1:]):
            if index == len(values) - 2 or self.random.random() < 0.25:
                self.graph.output(f"y{index}", value)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def input(self, dtype, shape):
        self.inputs.append((dtype, shape))
        return self.graph.input(f"x{len(self.inputs)}", dtype, shape)

    def feed(self):
        sizes = {f"n{axis}": self.pick(SIZES) for axis in range(4)}
        return [
            whole_range(self.random, dtype, [sizes.get(size, size) for size in shape])
            for dtype, shape in self.inputs
        ]

    def partner(self, x, values):
        """Something that broadcasts to `x`."""
        shape = x.type.shape
        earlier = [y for y in values if y.dtype == x.dtype and y is not x and _fits(y, shape)]
        if earlier and self.random.random() < 0.6:
            return self.pick(earlier)
        part = [self.pick((size, size, 1)) for size in shape[self.pick((0, 0, 1, 2)) :]]
        if self.random.random() < 0.5:
            return self.input(x.dtype, part)
        sizes = [size if isinstance(size, int) else 1 for size in part]
        return self.graph.constant(self.random.integers(1, 50, sizes).astype(x.dtype))

    def step(self, x, values):
        op, shape, chance = self.op, x.type.shape, self.random.random()
        if chance < 0.12 and x.type.size:
            first = self.pick([n for n in range(1, 41) if x.type.size % n == 0])
            return x.reshape([first, x.type.size // first])
        if chance < 0.16 and len(shape) < 4:
            return op.Unsqueeze(x, [self.pick(range(len(shape) + 1))])
        if chance < 0.2 and shape:
            return Permute(perm=tuple(self.random.permutation(len(shape)).tolist()))(x)[0]
        if x.dtype == np.int8:
            table = whole_range(self.random, self.pick(("int8", "int32")), 256)
            return self.pick((TableLookup()(table, x)[0], x.astype(np.int32)))
        if chance < 0.35 and shape:
            axes = self.random.permutation(len(shape))[: self.pick((1, 1, 2))]
            whole = op.Clip(x.astype(np.int32), -99, 99)  # Floats then add up in any order.
            reduce = op[self.pick(("ReduceSum", "ReduceMax", "ReduceMin"))]
            return reduce(whole.astype(x.dtype), axes, keepdims=self.pick((0, 1, 1)))
        if chance < 0.45:
            if x.dtype == np.float32:
                return op.Round(x).astype(np.int32)
            scale = np.int32([self.random.integers(2**30, 2**31)]), np.int8([self.pick((30, 40))])
            return self.pick((Rescale()(x, *scale, np.int32([0]))[0], x.astype(np.float32)))
        y = self.partner(x, values)
        if chance < 0.55:
            return op.Where(x < y, x + 1, y + 1)
        return op[self.pick(("Add", "Sub", "Mul"))](x, y)


def _fits(x, shape):
    pairs = zip(reversed(x.type.shape), reversed(shape), strict=False)
    return len(x.type.shape) <= len(shape) and all(a in (1, b) for a, b in pairs)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_random_graph(seed):
    drawn = RandomGraph(seed)
    model = drawn.graph.model()
    assert len(unfused_types(model)) < math.ceil(len(model.graph.node) * 0.75)
    assert_as_plain(model, *(drawn.feed() for _ in range(6)), threads=2)
