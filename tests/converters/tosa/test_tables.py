"""Element-wise chains on int8 tensors, which become one step, against NumPy step by step."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from onnx_ferry.graphs.operator import operator_name
from tests.support.running import SESSION_ROUTES, assert_identical, run
from tests.support.tosa_files import Block, Const, convert, integers, one, shape, single

EVERY_INT8 = np.random.default_rng(0).permutation(256).astype(np.int8).reshape(16, 16)


class Tensor(NamedTuple):
    block: Block
    name: str
    array: np.ndarray

    @classmethod
    def input(cls, array, block=None):
        block = block or Block()
        return cls(block, block.input(array), array)

    def then(self, op, result, *operands, **attributes):
        operands = [x.name if isinstance(x, Tensor) else x for x in operands]
        name = self.block.add(op, self.name, *operands, out=result, **attributes)
        return Tensor(self.block, name, result)

    def rescale(self, dtype, multiplier, shift, zero=0, twice=False):
        """`zero` is that of the int8 side, or of both."""
        before, after = zero * (self.array.dtype == np.int8), zero * (dtype == np.int8)
        v, limits = self.array.astype(np.int64) - before, np.iinfo(dtype)
        nudge = np.where(v < 0, -(2**30), 2**30) * (twice and shift > 31)
        y = (((v * multiplier + 2 ** (shift - 1) + nudge) >> shift) + after).clip(
            limits.min, limits.max
        )
        operands = [one(multiplier, np.int32), one(shift, np.int8)]
        operands += [one(before, self.array.dtype), one(after, dtype)]
        mode = "DOUBLE_ROUND" if twice else "SINGLE_ROUND"
        return self.then("RESCALE", y.astype(dtype), *operands, scale32=True, rounding_mode=mode)

    def table(self, entries):
        return self.then("TABLE", entries[self.array.astype(int) + 128], Const(entries))

    def reshape(self, *sizes):
        return self.then("RESHAPE", self.array.reshape(sizes), shape(*sizes))

    def cast(self, dtype):
        return self.then("CAST", self.array.astype(dtype))

    def binary(self, op, other):
        result = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[op](
            self.array, other.array
        )
        return self.then(op, result, other, *[one(0, np.int8)] * (op == "MUL"))


def check(inputs, outputs, route="direct"):
    """Returns how many nodes of each type the model has, but for those that unpack weights."""
    model = convert(outputs[0].block.returning(*(y.name for y in outputs)))
    assert_identical(
        run(model, *(x.array for x in inputs), route=route), [y.array for y in outputs]
    )
    return Counter(operator_name(x.op_type) for x in model.graph.node if "unpack" not in x.name)


def random_step(rng, x, earlier):
    zero, twice = int(rng.integers(-128, 128)), bool(rng.integers(2))
    multiplier = int(rng.choice([2**30, rng.integers(2**30, 2**31)]))
    if rng.random() < 0.15:
        return x.reshape(*[(16, 16), (256, 1), (1, 256)][rng.integers(3)])
    if x.array.dtype == np.int8:
        return [
            lambda: x.table(rng.integers(-128, 128, 256, np.int8)),
            lambda: x.rescale(np.int32, multiplier, 30, zero),
            lambda: x.rescale(np.int8, multiplier, int(rng.integers(29, 34)), zero, twice),
            lambda: x.cast(np.int32),
        ][rng.integers(4)]()
    size = int(np.abs(x.array).max()).bit_length()
    if size > 12 or rng.random() < 0.4:
        return x.rescale(np.int8, multiplier, max(size + 24, 20), zero, twice)
    alike = [y for y in earlier if (y.array.dtype, y.array.shape) == (np.int32, x.array.shape)]
    others = [Const(np.int32([[zero]])), *(y for y in alike if np.abs(y.array).max() < 2**12)]
    return x.binary(rng.choice(["ADD", "SUB", "MUL"]), others[rng.integers(len(others))])


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    rng, first = np.random.default_rng(seed), Tensor.input(EVERY_INT8)
    tensors = [first, Tensor.input(EVERY_INT8.T.copy(), first.block)]
    for _ in range(14):
        x = tensors[-1 if rng.random() < 0.7 else rng.integers(len(tensors))]
        tensors.append(random_step(rng, x, tensors))
    outputs = [y for y in tensors[2:-1] if rng.random() < 0.25] + tensors[-1:]
    check(tensors[:2], outputs, SESSION_ROUTES[seed % 2])


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_a_chain_is_one_lookup(route):
    x = Tensor.input(EVERY_INT8)
    wide = x.rescale(np.int32, 2**30, 30, zero=5).reshape(4, 64)
    y = wide.binary("MUL", wide).rescale(np.int8, 1234567890, 37, zero=-128).cast(np.float32)
    assert check([x], [y], route) == {"TableLookup": 1, "Reshape": 1}


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_widening_a_rescaled_tensor_joins_the_rescale(route):
    x = Tensor.input(EVERY_INT8.astype(np.int32) * 3)
    y = x.rescale(np.int8, 2**30, 30, zero=7).rescale(np.int32, 2**30, 30, zero=-20)
    assert check([x], [y], route) == {"Rescale": 1}


def test_broadcasting_a_tensor_against_itself_is_no_table():
    x = Tensor.input(EVERY_INT8)
    wide = x.cast(np.int32)
    assert check([x], [wide.reshape(256, 1).binary("SUB", wide.reshape(1, 256))])["Sub"] == 1


def test_packed_weights_are_left_for_onnxruntime_to_widen():
    x, w = integers(np.int8, 1, 1, 1, 300), integers(np.int8, 300, 1, 1, 300, seed=1)
    y = np.int32(x) @ (np.int32(w[:, 0, 0].T) - 3)
    operands = [x, Const(w), one(0, np.int32), one(0, np.int8), one(3, np.int8)]
    attributes = {"out_pad": [0] * 4, "stride": [1, 1], "acc_type": "INT32"}
    model = convert(single("TRANSPOSE_CONV2D", *operands, out=y, **attributes))
    assert not [node for node in model.graph.node if node.op_type == "TableLookup"]
    assert_identical(run(model, x), [y])


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("flag", [True, False])
def test_a_chain_inside_a_branch(flag, route):
    entries = integers(np.int8, 256)
    first, second = (Tensor.input(EVERY_INT8, Block(name)) for name in "ab")
    results = [first.table(entries).table(entries), second.table(entries)]
    branches = [y.block.returning(y.name) for y in results]
    main = single(
        "COND_IF", np.array(flag), EVERY_INT8, out=EVERY_INT8, then_graph="a", else_graph="b"
    )
    got = run(convert(main, *branches), np.array(flag), EVERY_INT8, route=route)
    assert_identical(got, [results[not flag].array])
