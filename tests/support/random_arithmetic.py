"""Seeded random graphs of all that `simplify` and `tabulate` look for, and of its lookalikes.

Within a graph every size is 1 or one other number, so any two values broadcast. Steps that round
differently once they are merged come last, where no comparison can magnify the difference.
"""

import contextlib
import math
import random

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.types.tensor_type import TensorType, element_code
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup

TYPES = [np.dtype(code) for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()]
_USUAL = [np.dtype(code) for code in "i1 u1 i4 f4 f4".split()]
_LARGEST = float(np.finfo(np.float32).max)


class RandomGraph:
    """A `builder` with its outputs set, and `arrays` for its inputs."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.builder = FoldingBuilder("random")
        self.op = self.builder.op
        self.size = rng.choice([0, 2, 3, 3, 3, 4])
        self.specials = [math.nan, math.inf, -math.inf, -0.0] * (rng.random() < 0.4)
        dtype = self.dtype()
        self.arrays = [self.array(dtype, self.shape(3)) for _ in range(2)]
        self.values = [
            self.builder.input(f"x{i}", TensorType(dtype, self.declared(x.shape)))
            for i, x in enumerate(self.arrays)
        ]
        self.flag = self.builder.input("flag", TensorType(np.dtype(bool), ()))
        self.arrays.append(np.array(rng.random() < 0.5))
        last = self.chain(self.values[0], rng.randint(2, 12))
        results = [last, *rng.choices(self.values, k=rng.randint(0, 2))]
        for x in rng.choices(self.values, k=2):
            with contextlib.suppress(FerryError):
                results.append(self.rounding_idiom(self.op.Clip(x.astype(np.float32), -9, 9)))
        for index, value in enumerate(results):
            self.builder.output(f"y{index}", value)

    def chain(self, x, length):
        steps = [self.arithmetic] * 4 + [self.cast, self.bounded, self.moved, self.integer_step] * 2
        steps += [self.flattened, self.reduced, self.sloped, self.branched, self.looped]
        for _ in range(length):
            with contextlib.suppress(FerryError):  # Not for this type or rank.
                x = self.rng.choice(steps)(x if self.rng.random() < 0.85 else self.other(x))
                self.values.append(x)
        return x

    def dtype(self):
        return self.rng.choice(self.rng.choice([TYPES, _USUAL]))

    def shape(self, most):
        return [
            self.rng.choice([1, self.size, self.size]) for _ in range(self.rng.randint(0, most))
        ]

    def declared(self, shape):
        forms = self.rng.choice([[0], [0], [0, 1], [0, 1, 2], [2]])
        return tuple((size, f"n{size}", None)[self.rng.choice(forms)] for size in shape)

    def array(self, dtype, shape):
        numbers = [0, 1, 1, 2, 3, 6]
        if dtype.kind == "f":
            numbers += [-1, -3, 0.5, -0.25, 200, *self.specials]
        elif dtype.kind != "b":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            numbers += [low, high, self.rng.randint(low, high), self.rng.randint(max(low, -99), 99)]
        return np.array(self.rng.choices(numbers, k=math.prod(shape)), dtype).reshape(shape)

    def constant(self, x):
        ones = [1] * self.rng.choice([0, 0, 0, 1, 4])
        return self.array(x.dtype, self.shape(2) if self.rng.random() < 0.2 else ones)

    def other(self, x):
        return self.rng.choice([x, *(y for y in self.values if y.dtype == x.dtype)])

    def arithmetic(self, x):
        rng, op = self.rng, self.op
        if x.dtype == bool:
            y = rng.choice(self.values)
            return rng.choice([~x, x & self.other(x), op.Where(x, y, self.other(y))])
        if rng.random() < 0.2:
            own = "Floor" if x.dtype.kind == "f" else "BitwiseNot"
            return op[rng.choice(["Abs", "Neg", "Identity", own])](x)
        if rng.random() < 0.15:
            return x / np.array(rng.choice([1, 2, 4]), x.dtype)
        pair = rng.sample([x, rng.choice([self.other, self.constant, self.constant])(x)], 2)
        return op[rng.choice("Add Sub Mul Mul Less Equal GreaterOrEqual BitwiseAnd".split())](*pair)

    def cast(self, x):
        for dtype in (self.dtype(), self.rng.choice([x.dtype, self.dtype()])):
            if x.dtype.kind == "f" and dtype.kind in "iu":  # Other numbers have no defined result.
                x = self.op.Where((x >= 0) & (x < 127), x, 5)
            if dtype == np.float16:  # onnxruntime rounds to it only where it has to.
                x = x.astype(bool)
            x = x.astype(dtype)
        return x

    def bounded(self, x):
        rng, op = self.rng, self.op
        for _ in range(rng.randint(1, 2)):
            low, high = np.sort(np.nan_to_num(self.array(x.dtype, [2]), posinf=np.inf))
            nan = rng.choice(["propagate", "propagate", "ignore"]) if x.dtype.kind == "f" else None
            kind = rng.choice(["Clip", "Relu", "Max", "Min"])
            if kind == "Clip":
                x = op.Clip(x, low, high, nan=nan)
            else:
                x = op.Relu(x) if kind == "Relu" else op[kind](x, self.constant(x), nan=nan)
        return x

    def moved(self, x):
        rng, op = self.rng, self.op
        kind = rng.randrange(5)
        if kind == 0 and x.ndim < 5:
            return op.Unsqueeze(x, [rng.randint(0, x.ndim)])
        if kind == 1:  # Of unknown sizes, this has an unknown rank.
            return op.Squeeze(x)
        if kind == 2 and x.ndim:
            return op.Transpose(x, perm=rng.sample(range(x.ndim), x.ndim))
        return x.reshape(op.Shape(x)) if kind == 3 else op.Expand(x, op.Shape(self.other(x)))

    def flattened(self, x):
        y = self.op.Flatten(x, axis=0)
        y = self.rng.choice([y, y * self.array(x.dtype, [1]), y.astype(np.float64), y + y])
        return y.reshape(self.op.Shape(x))

    def reduced(self, x):
        kind = self.rng.choice(["ReduceMax", "ReduceMin"] if self.size else ["ReduceSum"])
        nan = "propagate" if x.dtype.kind == "f" and self.size else None
        for _ in range(2 if x.ndim and x.dtype != np.uint64 else 0):
            x = self.op[kind](x, [self.rng.randrange(-x.ndim, x.ndim)], nan=nan)
        return x

    def sloped(self, x):
        op, slope = self.op, self.rng.choice([self.constant, self.constant, self.other])(x)
        spellings = [
            lambda: op.Where(x >= 0, x, x * slope),
            lambda: op.Where(x > 0, x, x * slope),
            lambda: op.Where(x < 0, slope * x, x),
            lambda: op.Max(x, x * slope, nan="propagate"),
            lambda: op.Min(x, x * slope, nan="propagate"),
            lambda: op.Relu(x) + op.Relu(-x) * slope,
            lambda: op.Relu(x) + op.Min(x, 0) * slope,
        ]
        return self.rng.choice(spellings)() if x.dtype.kind == "f" else x

    def integer_step(self, x):
        rng = self.rng
        if x.dtype.itemsize == 1 and rng.random() < 0.3:
            return TableLookup()(self.array(self.dtype(), [256]), x)[0]
        if x.dtype in (np.int32, np.int64):
            x += rng.choice([self.constant, self.other])(x)
        axis = rng.choice([-1, 0])
        count = x.shape[axis] if x.type.shape and x.shape[axis] == self.size else 1
        multiplier, bias = (self.array(np.dtype("i4"), [rng.choice([1, count])]) for _ in range(2))
        rescale = Rescale(
            axis=axis,
            input_zero_point=rng.randint(-5, 5),
            output_zero_point=rng.randint(-5, 5),
            output_type=element_code(np.dtype(rng.choice("i1 i1 u1 i2 i4".split()))),
            double_round=rng.randint(0, 1),
        )
        y = rescale(x, multiplier, np.int8([rng.choice([1, 2, 31, 33])]), bias)[0]
        return rng.choice([y, y.astype(np.int32), y.astype(np.int32) - 7, self.op.Clip(y, 1, 99)])

    def body(self, x):
        """A few steps that keep the type, and whose values stay inside."""
        outer = [*self.values]
        y = self.chain(x, self.rng.randint(0, 3))
        self.values = outer
        return y if y.dtype == x.dtype else y.astype(bool).astype(x.dtype)

    def branched(self, x):
        branches = (lambda: self.body(x), lambda: self.body(self.other(x)))
        return control_flow.cond(self.builder, self.flag, *branches)[0]

    def looped(self, x):
        def step(_, state):
            self.rng.setstate(start)  # It may be traced again.
            return self.body(state)

        count, start = self.rng.randint(1, 2), self.rng.getstate()
        return control_flow.loop(self.builder, step, [x], count)[0]

    def rounding_idiom(self, x):
        rng, op = self.rng, self.op

        def number(value):
            return np.full([1] * rng.choice([0, 0, 0, 0, 1, 4]), value, np.float32)

        def axes():
            return [rng.choice([-1, -1, -1, 0, x.ndim - 1])]

        def softmax():
            powers = op.Exp(x - op.ReduceMax(x, axes(), nan="propagate"))
            return powers * op.Reciprocal(op.ReduceSum(powers, axes()))

        def normalized():
            centred = x - op.ReduceMean(x, axes())
            root = op.Sqrt(op.ReduceMean(centred * centred, axes()) + number(0.5))
            scale, bias = (np.nan_to_num(self.constant(x), posinf=1, neginf=2) for _ in range(2))
            return centred / root * np.clip(scale, -3, 3) + bias

        spellings = [
            lambda: op.Clip(x + number(3), 0, 6) / number(6),
            lambda: x * op.Clip(x + number(3), 0, 6) * number(1 / 6),
            lambda: x * number(0.5) * (op.Erf(x / number(math.sqrt(2))) + number(1)),
            lambda: op.Clip(x, 0, _LARGEST) + op.Clip(x, -_LARGEST, 0) * self.constant(x),
        ]
        if x.ndim and self.size:
            spellings += [softmax, normalized, lambda: op.ReduceSum(x, axes()) / number(self.size)]
        return rng.choice(spellings)()
