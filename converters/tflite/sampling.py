"""Rules that draw random numbers, from the runtime's own generator: Philox 4x32 with 10 rounds.

It turns a count into four words. `state` gives each node with seeds a variable for that count.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.operands import Int, dim_of, entries, size_of
from onnx_ferry.converters.common.shaping import stack
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], np.uint64)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)


@RULES.add("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random_floats(context: Context, shape: Value, count: Value | None = None) -> Sequence[Value]:
    op, sizes = context.op, entries(shape, "shape")
    size = context.builder.value(math.prod(sizes))
    blocks = (size + 3) / 4
    y = op.Mod(_words(context, count, blocks), 2**23).astype(np.float32) * 2**-23
    if context.node.op == "RANDOM_STANDARD_NORMAL":  # By Box and Muller's method.
        pairs = y.reshape([-1, 2])
        radius, angle = op.Sqrt(-2 * op.Log(op.Max(pairs[:, :1], 1e-7))), pairs[:, 1] * math.tau
        y = stack([op.Sin(angle), op.Cos(angle)], 1) * radius
    y = y.reshape([-1])[:size].reshape(sizes)
    return [y] if count is None else [y, count + blocks]


@RULES.add("MULTINOMIAL")
def random_classes(
    context: Context, logits: Value, samples: Value, count: Value | None = None
) -> Sequence[Value]:
    """A class whose logit isn't finite is never drawn."""
    if logits.ndim != 2:
        raise FerryError(f"the logits must be a matrix, got {logits.type}")
    op, value = context.op, context.builder.value
    rows, (columns,) = size_of(logits, 0), entries(samples, "num_samples", 1)
    lowest = float(np.finfo(np.float32).min)
    logits = op.Where(op.Abs(logits) < np.inf, logits, -np.inf).astype(np.float64)
    totals = op.CumSum(op.Exp(logits - op.Max(op.ReduceMax(logits, [1]), lowest)), 1)
    size = value(rows * columns)
    pairs = _words(context, count, (size + 1) / 2).reshape([-1, 2])[:size]
    shares = (op.Mod(pairs[:, 0], 2**20) * 2**32 + pairs[:, 1]).astype(np.float64) * 2**-52
    wanted = shares.reshape([rows, columns, 1]) * totals[:, None, -1:]
    y = op.ReduceSum((totals[:, None] <= wanted).astype(np.int32), [2], keepdims=0)
    y = context.builder.refine(y.astype(context.output_dtype()), (dim_of(rows), dim_of(columns)))
    return [y] if count is None else [y, count + (value(columns) + 3) / 4 * 2048 * rows]


def _words(context: Context, count: Value | None, blocks: Int) -> Value:
    """[blocks, 4] random words of 32 bits, in int64. A node without seeds starts anywhere."""
    op, options = context.op, context.node.attributes
    key, stream = np.array([options["seed"], options["seed2"]], "<i8").view("<u4").reshape(2, 2)
    if count is None:
        anywhere = op.RandomUniform(shape=[2], high=float(2**24)).astype(np.int64)
        count = (anywhere[0] * 2**24 + anywhere[1]) * 2**14
    counts = (op.Range(0, blocks, 1) + count).astype(np.uint64)
    high, low = _halves(counts)
    words = [low, high, *(op.Expand(word, op.Shape(counts)) for word in stream)]
    for _ in range(10):
        first, second = (_halves(words[2 * i].astype(np.uint64) * _MULTIPLIERS[i]) for i in (0, 1))
        mixed = [
            op.BitwiseXor(op.BitwiseXor(upper, word), part)
            for upper, word, part in zip((second[0], first[0]), words[1::2], key, strict=True)
        ]
        words, key = [mixed[0], second[1], mixed[1], first[1]], key + _KEY_STEPS
    return stack([word.astype(np.int64) for word in words], 1)


def _halves(x: Value) -> tuple[Value, Value]:
    return x.builder.op.BitShift(x, 32, direction="RIGHT").astype(np.uint32), x.astype(np.uint32)
